"""Residuals from models that the source library trains again, each without one fold."""

import numpy as np

from forest_var.model.leaf_table import EXACT
from forest_var.model.spread import OF_LEAVES
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.refits import Refitter
from tf_forest_var.fitting.residuals import residual_spread
from tf_forest_var.fitting.residuals.evidence import Columns, Evidence, Residuals, compact
from tf_forest_var.fitting.residuals.folds import Fold
from tf_forest_var.fitting.residuals.likeness import Likeness
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.util.progress import Verbose, progress_bar


def _columns(engine: Walker, rows: Rows) -> Columns:
    """They have no local bias: every other row's residual comes from a model that saw this row."""
    moments = engine.moments(rows.x, rows.y, rows.weights)
    noise = compact(moments.variance(engine.leaf_offsets, ddof=0, shrinkage=0))
    return {"bias": np.zeros_like(noise), "noise": noise}


def _evidence(engine: Walker, train: Rows, test: Rows) -> Evidence:
    values = engine.ensemble.leaf_values
    exact = EXACT.join(prediction=values, variance=np.zeros_like(values))
    return Evidence.walked(engine, test, OF_LEAVES, exact, _columns(engine, train))


def residuals(
    context: Context,
    refit: Refitter,
    groups: np.ndarray | None,
    folds: list[Fold],
    verbose: Verbose,
) -> Residuals:
    engine, rows = context.engine, refit.rows
    groups = np.arange(len(rows)) if groups is None else groups
    folds = [(train, rows.counted_among(test)) for train, test in folds]
    folds = [(train, test) for train, test in folds if len(test)]
    likeness, copies, parts = Likeness(refit, folds), [], []
    with progress_bar("Cross-validation", len(folds), "fit", verbose) as bar:
        for number, (train, test) in enumerate(folds):
            likeness.note(number, copy := refit(train))
            if not engine.is_one_forest:
                copies.append(copy)
            else:
                evidence = _evidence(copy, rows[train], rows[test])
                parts.append(evidence.in_groups(groups[test]))
            bar.update()
    tests = [test for _, test in folds]
    order = np.concatenate(tests)
    if not engine.is_one_forest:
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
        found = Residuals(
            Evidence.concatenate(parts), None, OF_LEAVES, _columns(engine, rows), len(order)
        )
    if not context.is_training_set:
        likeness.require(context, found.to_fit.residual)
    return found
