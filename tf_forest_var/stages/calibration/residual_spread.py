"""A row's spread from the honest residuals in its leaves, where the trees show none themselves.

Its root is the mean absolute residual of each leaf, averaged over the trees with the weight
1 / (rows + 5). Small leaves count most, since they say most about where a row lies.
"""

from collections.abc import Sequence

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.stages.calibration.evidence import (
    CALIBRATED,
    Evidence,
    Residuals,
    compact,
)
from tf_forest_var.stages.calibration.folds import DEFAULT_FOLDS, random_folds

_EXTRA_ROWS = 5
_PRIOR_ROWS = 2  # Of the overall size, so that a leaf of one row does not go by that row alone.


def _table(engine: Engine, rows: Rows, sizes: np.ndarray, unseen: int = 0) -> dict[str, np.ndarray]:
    moments = engine.moments(rows.x, sizes, None)
    count = np.maximum(moments.count[:, None] - unseen, 0)
    weight = compact(np.tile(1 / (count + _EXTRA_ROWS), sizes.shape[1]))
    shrunk = (count * moments.mean + _PRIOR_ROWS * sizes.mean(axis=0)) / (count + _PRIOR_ROWS)
    return {"bias": weight, "noise": compact(weight * shrunk)}


def _spread(engine: Engine, columns: dict[str, np.ndarray], rows: Rows) -> np.ndarray:
    none = np.zeros_like(columns["noise"])
    table = CALIBRATED.join(prediction=none, variance=none, **columns)
    return Evidence.walked(engine, rows.x, rows.y, table, of_residuals=True).spread


def residuals(
    engine: Engine,
    rows: Rows,
    predictions: np.ndarray,
    groups: np.ndarray,
    parts: Sequence[tuple[Engine, np.ndarray]],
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
                "Every fold tests the same groups. It takes several, in several folds."
            )
        spread[test] = _spread(model, _table(model, rows[others], sizes[others]), rows[test])
    evidence = Evidence(rows.y, predictions, spread, 0 * spread, rows.y).in_groups(groups)
    # No row above saw itself, so nothing shows how far a leaf's only row can be believed.
    columns = _table(engine, rows, sizes, unseen=1)
    return Residuals(
        evidence, None, columns["bias"], columns["noise"], len(rows), of_residuals=True
    )
