"""Tells training rows from held-out ones where the bags do not settle it.

Residuals of training rows are too small, and would give intervals that do not cover.
"""

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine

_TREES_TO_EXAMINE = 64
_ROWS_TO_EXAMINE = 4096


def grew_the_forest(engine: Engine, rows: Rows) -> bool:
    values = engine.ensemble and engine.ensemble.leaf_values
    if values is None:
        return False
    return _are_memorised(engine, values, rows) or _fill_the_leaves(engine, values, rows)


def _are_memorised(engine: Engine, values: np.ndarray, rows: Rows) -> bool:
    """Whether many rows find their very own y in their leaves, as in fully grown trees."""
    # A y that repeats, such as a count, could be there by chance.
    _, first, repeats = np.unique(rows.y[:, 0], return_index=True, return_counts=True)
    lone = rows[np.sort(first[repeats == 1])[:_ROWS_TO_EXAMINE]]
    if len(lone) < 10:
        return False
    trees = range(min(engine.num_trees, _TREES_TO_EXAMINE))
    found = values[engine.leaves(lone.x, trees).numpy() + engine.leaf_offsets[: len(trees)], 0]
    y = lone.y[:, :1]
    with np.errstate(over="ignore"):
        is_own = np.isclose(found, y, rtol=1e-14, atol=0) | (found == y.astype(np.float32))
    return bool(np.mean(is_own.mean(axis=1) > 0.4) > 0.25)


def _fill_the_leaves(engine: Engine, values: np.ndarray, rows: Rows) -> bool:
    """Whether the rows include the whole training set, in whatever order."""
    # Every leaf was grown from a training row. One tree mostly settles it, and cheaply.
    for trees in (range(1), range(min(engine.num_trees, _TREES_TO_EXAMINE))):
        moments = engine.moments(rows.x, rows.y, None, trees)
        if not (count := moments.count).all():
            return False
    # Fresh rows that leave so many leaves with one row would also leave some with none.
    if np.count_nonzero(count == 1) >= 100:
        return True
    if len(rows) != engine.trees.training_rows:
        return False
    # In standard errors squared, leaf means lie about 1 from the leaves' values if only the
    # bootstrap separates them, and 2 or more if the rows are fresh.
    misfit = count @ (moments.mean - values[engine.leaves_of(trees)]) ** 2
    noise = np.sum(moments.deviations / np.maximum(count - 1, 1)[:, None], axis=0)
    return bool(np.all(misfit < 1.5 * noise))
