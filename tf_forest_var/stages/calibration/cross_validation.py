"""Residuals from models that the source library trains again, each without one fold."""

import numpy as np

from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.moments import ratio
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


def _prediction(engine: Engine, rows: Rows) -> np.ndarray:
    return _evidence(engine, np.zeros_like(engine.trees.leaf_values), rows).mean


def _line(prediction: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Each target's least-squares line of y on the prediction, at other predictions."""
    centre = prediction.mean(axis=0)
    shifted = prediction - centre
    slope = ratio(np.mean(shifted * (y - y.mean(axis=0)), axis=0), np.mean(shifted**2, axis=0))
    return y.mean(axis=0) + slope * (at - centre)


def _size(errors: np.ndarray) -> np.ndarray:
    return abs(errors).mean(axis=0)


def _require_alike(
    engine: Engine, copy: Engine, source: Source, train: Rows, error: np.ndarray
) -> None:
    """Copies stand in for the model only if it predicts their training rows as they do."""
    own, theirs = _prediction(engine, train), _prediction(copy, train)
    line, rounding = _line(own, train.y, own), 1e-6 * abs(train.y).max(axis=0)
    if np.any(
        np.minimum(_size(line - own), _size(line - _line(theirs, train.y, own)))
        > 0.3 * error + rounding
    ):
        raise ValueError(
            "Cross-validation refits the model on y, but y is shifted or scaled from what the "
            "model was trained on. Pass its own training set, or other rows with held_out=True."
        )
    is_looser = _size(train.y - own) > 1.2 * _size(train.y - theirs) + rounding
    if not source.knows_settings and is_looser.any():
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

    Its own residuals cannot flatter it then, and those of the copies would.
    """
    parts, own = [], []
    with source.quiet(), progress_bar("Cross-validation", len(folds), "fold", verbose) as bar:
        for train_rows, test_rows in folds:
            if rows.weights is not None:
                test_rows = test_rows[rows.weights[test_rows] > 0]
            train, test = rows[train_rows], rows[test_rows]
            forest = source.refit(train.x.numpy(), train.y, train.weights)
            copy = NativeEngine(Ensemble.of(forest, source.schema, source.aggregation, len(train)))
            group = test_rows if groups is None else groups[test_rows]
            parts.append(_evidence(copy, _noise(copy, train), test).in_groups(group))
            own.append(_prediction(engine, test))
            bar.update()
    evidence, prediction = Evidence.concatenate(parts), np.concatenate(own)
    error = _size(evidence.residual)
    # Net of any shift or scale of y, which makes a model look bad on its own training rows too.
    net = [
        np.std(evidence.y - _line(p, evidence.y, p), axis=0) for p in (prediction, evidence.mean)
    ]
    if np.all(net[0] > 1.02 * net[1] + 1e-6 * abs(evidence.y).max(axis=0)):
        return None
    _require_alike(
        engine,
        copy,
        source,
        train if train.weights is None else train[np.flatnonzero(train.weights)],
        error,
    )
    # No local bias: every other row's residual comes from a model that saw this row.
    noise = _noise(engine, rows)
    return Residuals(evidence, None, np.zeros_like(noise), noise, len(evidence.y))
