"""Residuals from the user's own out-of-fold predictions."""

import numpy as np
import tensorflow as tf

from tf_forest_var.core.target_transform import to_model_scale
from tf_forest_var.data.rows import Rows, read_targets
from tf_forest_var.engines.base import Engine
from tf_forest_var.stages.calibration import residual_spread
from tf_forest_var.stages.calibration.evidence import Residuals
from tf_forest_var.util.types import Values


def _check(y: np.ndarray, given: np.ndarray, own: np.ndarray) -> None:
    error, own_error = (abs(y - predicted).mean(axis=0) for predicted in (given, own))
    rounding = 1e-5 * abs(y).mean(axis=0)
    if np.all(abs(given - own).mean(axis=0) <= 0.02 * error + rounding) and np.any(
        error > rounding
    ):
        raise ValueError(
            "predictions are the model's own. They must come from models that never saw each row, "
            "as cross_val_predict's do. If this model never saw x, pass held_out=True instead."
        )
    if np.any(error < 0.7 * own_error - rounding):
        raise ValueError(
            f"predictions miss y by {error.mean():.4g} on average, and the model itself by "
            f"{own_error.mean():.4g}. They must be out of fold, and from this model's settings."
        )
    is_shifted = abs((given - own).mean(axis=0)) > 0.5 * y.std(axis=0) + rounding
    if np.any(is_shifted | ((y - given).std(axis=0) > 1.3 * y.std(axis=0) + rounding)):
        raise ValueError(
            f"predictions do not follow y. They run from {given.min():.4g} to {given.max():.4g}, "
            f"and y from {y.min():.4g} to {y.max():.4g}. Pass them in y's units and order."
        )


def residuals(
    engine: Engine, leaf_table: np.ndarray, rows: Rows, groups: np.ndarray | None, given: Values
) -> Residuals:
    predictions = read_targets(given, len(rows), name="predictions")
    if predictions.shape != rows.y.shape:
        raise ValueError(
            f"predictions must have y's shape {rows.y.shape}, got {predictions.shape}."
        )
    predictions = to_model_scale(engine.encoder.transforms, predictions, "predictions")
    kept = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    rows, predictions = rows[kept], predictions[kept]
    own = engine.summarise(rows.x, leaf_table, rows.y.shape[1], tf.float64).mean
    _check(rows.y, predictions, np.reshape(own, rows.y.shape))
    groups = kept if groups is None else groups[kept]
    return residual_spread.residuals(engine, rows, predictions, groups, [(engine, kept)])
