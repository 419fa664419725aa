"""A row's spread from the honest residuals in its leaves, where the trees show none themselves.

Its root is the mean absolute residual of each leaf, averaged over the trees with the weight
1 / (rows + 5). Small leaves count most, since they say most about where a row lies.
"""

from collections.abc import Sequence

import numpy as np

from forest_var.model.spread import OF_RESIDUALS, Signals
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.residuals.evidence import Columns, Evidence, Residuals, compact
from tf_forest_var.fitting.residuals.folds import DEFAULT_FOLDS, random_folds
from tf_forest_var.fitting.walker import Walker

_EXTRA_ROWS = 5
_PRIOR_ROWS = 2  # Of the overall size, so that a leaf of one row does not go by that row alone.


def _table(engine: Walker, rows: Rows, sizes: np.ndarray, unseen: int = 0) -> Columns:
    moments = engine.moments(rows.x, sizes, None)
    count = np.maximum(moments.count[:, None] - unseen, 0)
    weight = compact(np.tile(1 / (count + _EXTRA_ROWS), sizes.shape[1]))
    shrunk = (count * moments.mean + _PRIOR_ROWS * sizes.mean(axis=0)) / (count + _PRIOR_ROWS)
    return {"weight": weight, "weighted_size": compact(weight * shrunk)}


def residuals(
    engine: Walker,
    rows: Rows,
    predictions: np.ndarray,
    groups: np.ndarray,
    parts: Sequence[tuple[Walker, np.ndarray]],
) -> Residuals:
    """`parts` has the rows that each model predicted.

    A model that has seen a row gives it a leaf of its own if it is an outlier. So a row's spread is
    read from the model that predicted it, and from the residuals of other groups.
    """
    if len(parts) == 1:
        parts = [(parts[0][0], test) for _, test in random_folds(DEFAULT_FOLDS, len(rows), groups)]
    sizes, spread = abs(rows.y - predictions), np.empty_like(rows.y)
    for model, test in parts:
        others = np.flatnonzero(~np.isin(groups, groups[test]))
        if not len(others):
            raise ValueError(
                "Every fold tests the same groups. Pass groups= with several groups, and a cv= "
                "that tests different groups in different folds."
            )
        columns = _table(model, rows[others], sizes[others])
        none = np.zeros((len(columns["weight"]), 2 * sizes.shape[1]))
        spread[test] = Evidence.walked(model, rows[test], OF_RESIDUALS, none, columns).spread
    evidence = Evidence.of(rows, Signals(predictions, spread, 0 * spread)).in_groups(groups)
    # No row above saw itself, so nothing shows how far a leaf's only row can be believed.
    return Residuals(evidence, None, OF_RESIDUALS, _table(engine, rows, sizes, unseen=1), len(rows))
