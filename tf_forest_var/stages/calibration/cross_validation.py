"""Residuals from models that the source library trains again, each without one fold."""

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.stages.base import Context
from tf_forest_var.stages.calibration import residual_spread
from tf_forest_var.stages.calibration.evidence import CALIBRATED, Evidence, Residuals, compact
from tf_forest_var.stages.calibration.folds import Fold
from tf_forest_var.stages.calibration.likeness import Likeness
from tf_forest_var.stages.refits import Refitter
from tf_forest_var.util.progress import progress_bar
from tf_forest_var.util.types import Verbose


def _noise(engine: Engine, rows: Rows) -> np.ndarray:
    moments = engine.moments(rows.x, rows.y, rows.weights)
    return compact(moments.variance(engine.leaf_offsets, ddof=0, shrinkage=0))


def _evidence(engine: Engine, noise: np.ndarray, rows: Rows) -> Evidence:
    none = np.zeros_like(noise)
    table = CALIBRATED.join(
        prediction=engine.trees.leaf_values, variance=none, bias=none, noise=noise
    )
    return Evidence.walked(engine, rows.x, rows.y, table)


def residuals(
    context: Context,
    refit: Refitter,
    groups: np.ndarray | None,
    folds: list[Fold],
    verbose: Verbose,
) -> Residuals:
    engine, rows = context.engine, refit.rows
    groups = np.arange(len(rows)) if groups is None else groups
    folds = [(train, np.intersect1d(test, rows.counted)) for train, test in folds]
    folds = [(train, test) for train, test in folds if len(test)]
    likeness, copies, parts = Likeness(refit, folds), [], []
    with progress_bar("Cross-validation", len(folds), "fit", verbose) as bar:
        for number, (train, test) in enumerate(folds):
            likeness.note(number, copy := refit(train))
            if engine.is_sum:
                copies.append(copy)
            else:
                evidence = _evidence(copy, _noise(copy, rows[train]), rows[test])
                parts.append(evidence.in_groups(groups[test]))
            bar.update()
    tests = [test for _, test in folds]
    order = np.concatenate(tests)
    if engine.is_sum:
        predictions = [each.predict(rows[test].x) for each, test in zip(copies, tests, strict=True)]
        places = np.split(
            np.arange(len(order)), np.cumsum([len(test) for test in tests[:-1]], dtype=int)
        )
        found = residual_spread.residuals(
            engine,
            rows[order],
            np.concatenate(predictions),
            groups[order],
            list(zip(copies, places, strict=True)),
        )
    else:
        # No local bias: every other row's residual comes from a model that saw this row.
        noise = _noise(engine, rows)
        found = Residuals(
            Evidence.concatenate(parts), None, np.zeros_like(noise), noise, len(order)
        )
    if not context.is_training_set:
        likeness.require(context, found.to_fit.residual)
    return found
