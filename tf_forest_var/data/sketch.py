"""A small sample of row hashes, by which calibrate knows rows that adapt has seen.

It keeps the lowest hashes, so it is the same for any split and order of the rows.
"""

import numpy as np
import tensorflow as tf

from tf_forest_var.data.rows import Rows

SIZE = 1 << 14
EMPTY = np.empty(0, np.int64)


def _hashes(rows: Rows) -> np.ndarray:
    parts = [tf.fingerprint(rows.x), tf.fingerprint(rows.y.astype(np.float32))]
    of_x, of_y = (np.asarray(part).view(np.int64)[:, 0] for part in parts)
    hashes = of_x ^ of_y
    return hashes if rows.weights is None else hashes[rows.weights > 0]


def merged(sketch: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    both = np.concatenate([sketch, hashes])
    return np.sort(np.partition(both, SIZE)[:SIZE] if len(both) > SIZE else both)


def with_rows(sketch: np.ndarray, rows: Rows) -> np.ndarray:
    return merged(sketch, _hashes(rows))


def overlaps(sketch: np.ndarray, rows: Rows) -> bool:
    """Whether clearly more of the rows are in the sketch than fresh rows would be."""
    hashes = _hashes(rows)
    if len(sketch) == SIZE:
        hashes = hashes[hashes <= sketch[-1]]
    if not len(hashes) or not len(sketch):
        return False
    # Discrete data repeats by chance, about as often as the sketched rows repeat each other.
    repeats = np.unique(sketch, return_counts=True)[1]
    chance = repeats[repeats > 1].sum() / len(sketch)
    noise = np.sqrt(chance * (1 - chance) * (1 / len(hashes) + 2 / len(sketch)))
    return bool(np.isin(hashes, sketch).mean() > chance + 4 * noise + 0.05)
