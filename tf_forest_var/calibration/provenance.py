"""Tells training rows from held-out ones where the bags do not settle it.

Residuals of training rows are too small, and would give intervals that do not cover.
"""

import numpy as np

from tf_forest_var.routing import Routing
from tf_forest_var.rows import Rows

_TREES_TO_EXAMINE = 64


def grew_the_forest(routing: Routing, rows: Rows) -> bool:
    """Whether the rows include the whole training set, in whatever order."""
    if routing.leaf_values is None:
        return False
    # Every leaf was grown from a training row. One tree mostly settles it, and cheaply.
    for trees in (range(1), range(min(routing.num_trees, _TREES_TO_EXAMINE))):
        moments = routing.moments(rows.x, rows.y, None, trees)
        if not (count := moments.count).all():
            return False
    # Fresh rows that leave so many leaves with one row would also leave some with none.
    if np.count_nonzero(count == 1) >= 100:
        return True
    if len(rows) != routing.training_rows:
        return False
    # In standard errors squared, leaf means lie about 1 from the leaves' values if only the
    # bootstrap separates them, and 2 or more if the rows are fresh.
    misfit = count @ (moments.mean - routing.leaf_values[routing.leaves_of(trees)]) ** 2
    noise = np.sum(moments.deviations / np.maximum(count - 1, 1)[:, None], axis=0)
    return bool(np.all(misfit < 1.5 * noise))
