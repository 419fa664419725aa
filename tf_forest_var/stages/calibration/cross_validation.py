"""Residuals from models that the source library trains again, each without one fold."""

import numpy as np

from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.native_ops import NativeEngine
from tf_forest_var.sources.base import Source
from tf_forest_var.stages.calibration.evidence import CALIBRATED, Evidence, Residuals, compact
from tf_forest_var.stages.calibration.folds import Fold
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


def _require_alike(engine: Engine, copy: Engine, train: Rows) -> None:
    """A copy that fits its rows much more closely than the model would flatter it."""
    errors = [
        np.mean(abs(_evidence(each, np.zeros_like(each.trees.leaf_values), train).residual))
        for each in (engine, copy)
    ]
    if errors[0] > 1.2 * errors[1] + 1e-6 * train.y.std():
        raise ValueError(
            "Cross-validation must refit the model, but YDF's default settings give a different "
            "one. Pass learner= to ForestVariance, or calibrate with held_out=True on other rows."
        )


def residuals(
    engine: Engine,
    source: Source,
    rows: Rows,
    groups: np.ndarray | None,
    folds: list[Fold],
    verbose: Verbose,
) -> Residuals | None:
    """Gives None if the model does worse on these rows than its copies that never saw them.

    It was then not trained on them, and its own residuals are the honest ones.
    """
    noise, parts, own = _noise(engine, rows), [], []
    with source.quiet(), progress_bar("Cross-validation", len(folds), "fold", verbose) as bar:
        for train_rows, test_rows in folds:
            if rows.weights is not None:
                test_rows = test_rows[rows.weights[test_rows] > 0]
            train, test = rows[train_rows], rows[test_rows]
            forest = source.refit(train.x.numpy(), train.y, train.weights)
            copy = NativeEngine(Ensemble.of(forest, source.schema, source.aggregation, len(train)))
            group = test_rows if groups is None else groups[test_rows]
            parts.append(_evidence(copy, _noise(copy, train), test).in_groups(group))
            own.append(_evidence(engine, noise, test).residual)
            if not source.knows_settings and len(parts) == 1:
                _require_alike(engine, copy, train)
            bar.update()
    evidence = Evidence.concatenate(parts)
    errors, own_errors = (abs(r).mean(axis=0) for r in (evidence.residual, np.concatenate(own)))
    if np.any(own_errors > 1.02 * errors + 1e-6 * evidence.y.std(axis=0)):
        return None
    # No local bias: every other row's residual comes from a model that saw this row.
    return Residuals(evidence, None, np.zeros_like(noise), noise, len(evidence.y))
