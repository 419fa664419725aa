"""The values that a target can take, and the rounding of quantiles to them.

The curves give a continuous value. A value inside a cell becomes that cell's own, which makes a
point mass: a floor, a cap, a value that many rows share, or each of a few distinct values.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.core.target_transform import FAR
from tf_forest_var.util import randomness
from tf_forest_var.util.types import Array

CELLS = 64


def _is_common(counts: np.ndarray) -> np.ndarray:
    return counts > max(4, 0.01 * counts.sum())


def usual_limits(y: np.ndarray, is_open: tuple[bool, bool]) -> tuple[float, float]:
    """An extreme that many rows share, or else a floor of 0 if no y is negative.

    On a side that `is_open`, a trend is still moving the extreme, so only a shared 0 is a limit.
    """
    values, counts = np.unique(y, return_counts=True)
    is_limit = _is_common(counts)[[0, -1]] & (~np.array(is_open) | (values[[0, -1]] == 0))
    low = values[0] if is_limit[0] else 0 if values[0] >= 0 and not is_open[0] else -FAR
    return low, values[-1] if is_limit[1] else FAR


class Support(NamedTuple):
    starts: Array  # [CELLS], in rising order. The first cell is the floor, and the last the cap.
    ends: Array
    values: Array
    is_whole: Array  # [1]: whether values outside the cells are rounded to whole numbers.

    @classmethod
    def of_cells(cls, cells: list[tuple[float, float, float]], is_whole: bool) -> "Support":
        padded = np.array(cells + cells[-1:] * (CELLS - len(cells)))
        return cls._make([*padded.clip(-FAR, FAR).T.copy(), np.array([float(is_whole)])])

    @classmethod
    def unbounded(cls) -> "Support":
        return cls.of_cells([(-FAR, -FAR, -FAR), (FAR, FAR, FAR)], False)

    @classmethod
    def found_in(cls, y: np.ndarray, limits: tuple[float, float]) -> "Support":
        values, counts = np.unique(y, return_counts=True)
        is_whole = bool(np.all(values == values.round()))
        is_common, (low, high) = _is_common(counts), limits
        low, high = (np.ceil(low), np.floor(high)) if is_whole else (low, high)

        # The share of values that were seen only once is about that of the unseen ones.
        are_few = 1 < len(values) <= CELLS - 2 and np.sum(counts == 1) <= 0.01 * len(y)
        if are_few and (not is_whole or np.any(np.diff(values[is_common]) > 1)):
            atoms, gaps = values, np.pad(np.diff(values) / 2, 1, "edge")
            starts = np.append(values[0] - gaps[0], values[:-1] + gaps[1:-1])
            ends = np.append(starts[1:], values[-1] + gaps[-1])
        else:
            is_atom = (counts > max(4, 0.05 * len(y))) & (low < values) & (values < high)
            atoms = values[is_atom & (len(values) > 1) & (not is_whole)]
            reach = np.array([np.quantile(abs(y[y != atom] - atom), 0.02) / 2 for atom in atoms])
            starts, ends = atoms - reach, atoms + reach
        cells = [(-FAR, low, low)]
        for start, end, atom in zip(starts, ends, atoms, strict=True):
            cells.append((max(start, cells[-1][1]), min(end, high), atom))
        return cls.of_cells([*cells, (high, FAR, high)], is_whole)

    @property
    def low(self) -> Array:
        return self.values[0]

    @property
    def high(self) -> Array:
        return self.values[-1]

    def is_discrete(self, y: np.ndarray) -> bool:
        return bool((self.is_whole[0] or np.isin(y, self.values).all()) and np.ptp(y) > 0)

    def rounded(self, continuous: tf.Tensor) -> tf.Tensor:
        clipped = tf.clip_by_value(continuous, self.low, self.high)
        values = tf.where(tf.cast(self.is_whole, tf.bool), tf.math.rint(clipped), clipped)

        def to_inner_cells() -> tf.Tensor:
            cell = tf.reshape(
                tf.searchsorted(self.ends, tf.reshape(clipped, [-1])), tf.shape(clipped)
            )
            return tf.where(
                clipped >= tf.gather(self.starts, cell), tf.gather(self.values, cell), values
            )

        # Most targets have none, and the search would take as long as all the curves.
        return tf.cond(tf.less(self.starts[1], self.high), to_inner_cells, lambda: values)

    def greatest_at_most(self, thresholds: tf.Tensor) -> tf.Tensor:
        """The greatest continuous value that is rounded to each threshold or less."""
        flat = tf.clip_by_value(tf.reshape(thresholds, [-1]), -FAR, FAR)
        flat_or_half = tf.where(tf.cast(self.is_whole, tf.bool), tf.floor(flat) + 0.5, flat)
        # It lies between the last cell whose value is at most the threshold, and the next.
        after = tf.searchsorted(self.values, flat, side="right")
        least = tf.gather(tf.pad(self.ends, [[1, 0]], constant_values=-FAR), after)
        most = tf.gather(tf.pad(self.starts, [[0, 1]], constant_values=FAR), after)
        return tf.reshape(tf.maximum(least, tf.minimum(flat_or_half, most)), tf.shape(thresholds))

    def spread_out(self, y: np.ndarray) -> np.ndarray:
        """A discrete y, each moved at random among the values that round to it."""
        below = above = np.full(len(y), 0.5)
        if np.isin(y, self.values).all():
            # Halfway to the neighbours, and at each end as far outward as inward.
            values, place = np.unique(y, return_inverse=True)
            gaps = np.pad(np.diff(values) / 2, 1, "edge") if len(values) > 1 else np.zeros(2)
            below, above = gaps[place], gaps[place + 1]
        return y + randomness.generator().uniform(-below, above)

    def cells_of(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least continuous value that rounds to y or more, and the greatest to y or less."""
        mirrored = Support(-self.ends[::-1], -self.starts[::-1], -self.values[::-1], self.is_whole)
        return -mirrored.greatest_at_most(-y).numpy(), self.greatest_at_most(y).numpy()
