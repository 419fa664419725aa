"""Runs a layer on labelled rows, to score its error bars."""

from collections.abc import Iterator

import numpy as np
import scipy.special
import scipy.stats
import tensorflow as tf

from tf_forest_var.data.containers import as_table
from tf_forest_var.data.repeats import group_labels
from tf_forest_var.data.rows import (
    dataset_elements,
    is_dataset,
    label_column,
    read_targets,
    read_weights,
    weights_for,
)
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.model.distribution import has_distribution
from tf_forest_var.reports import presentation
from tf_forest_var.reports.scores import LEVELS, Evaluation, Scored
from tf_forest_var.stages.calibration.levels import interval_levels
from tf_forest_var.util import checks, randomness
from tf_forest_var.util.types import Examples, Features, Values

# The CRPS is twice the pinball loss, averaged over all levels.
_CRPS_LEVELS = (np.arange(100) + 0.5) / 100
_LEVELS_PER_PASS = 25


def _crps(quantiles: np.ndarray, y: np.ndarray, levels: np.ndarray) -> np.ndarray:
    gap = y[:, None] - quantiles
    return 2 * np.sum(gap * (levels[:, None] - (gap < 0)), axis=1) / len(_CRPS_LEVELS)


def _of_distribution(layer: VarianceLayer, x: Features, y: np.ndarray) -> list[np.ndarray]:
    distribution, (rows, targets) = layer.distribution(x), y.shape

    def quantiles(levels: np.ndarray) -> np.ndarray:
        return distribution.quantile(levels).numpy().reshape(rows, len(levels), targets)

    passes = _CRPS_LEVELS.reshape(-1, _LEVELS_PER_PASS)
    crps = np.sum([_crps(quantiles(levels), y, levels) for levels in passes], axis=0)
    # Just below y, yet not subnormal, which TensorFlow would take for 0.
    below = y - np.maximum(np.spacing(abs(y)), np.finfo(float).tiny)
    cdf = distribution.cdf(np.stack([below, y], axis=1)).numpy().reshape(rows, 2, targets)
    # Within a point mass any level is as right as another.
    pit = cdf[:, 0] + randomness.generator().random(y.shape) * (cdf[:, 1] - cdf[:, 0])
    return [quantiles(LEVELS), crps, pit]


def _of_gaussian(mean: np.ndarray, variance: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    deviation = np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    z = ((y - mean) / deviation).clip(-40, 40)
    pit = scipy.special.ndtr(z)
    crps = (y - mean) * (2 * pit - 1) + deviation * (2 * scipy.stats.norm.pdf(z) - np.pi**-0.5)
    return [mean[:, None] + deviation[:, None] * scipy.special.ndtri(LEVELS)[:, None], crps, pit]


def _score(
    layer: VarianceLayer, x: Features, truth: Values, weights: Values | None, coverage: float
) -> Scored:
    calibration = layer.calibration
    keys = ("calibrated_mean", "calibrated_variance") if calibration else ("mean", "variance")
    served = tf.as_dtype(layer.settings.dtype)
    mean, variance, *bounds = presentation.outputs_of(
        layer, x, (*keys, "lower", "upper") if calibration else keys, served
    )
    y, row_weights = read_targets(truth, len(mean)), read_weights(weights, len(mean))
    if layer.estimator.engine.encoder.shares_target and y.shape[1] == 1:
        y = np.tile(y, mean.shape[1])
    if y.shape != mean.shape:
        raise ValueError(f"y must have {mean.shape[1]} targets, got {y.shape[1]}.")
    if not calibration:
        bounds = [
            mean + z * np.sqrt(variance) for z in scipy.special.ndtri(interval_levels(coverage))
        ]
    elif coverage != calibration.coverage:
        bounds = [
            np.reshape(end, y.shape).astype(float)
            for end in layer.distribution(x).interval(coverage)
        ]
    is_whole = has_distribution(layer.estimator.predictor())
    scores = _of_distribution(layer, x, y) if is_whole else _of_gaussian(mean, variance, y)
    weight = np.ones(len(y)) if row_weights is None else row_weights
    return Scored(y, weight, mean, variance, *bounds, *scores)


def _batches(
    layer: VarianceLayer, x: Examples, y: Values | None, weights: Values | None
) -> Iterator[tuple]:
    encoder = layer.estimator.engine.encoder
    if not is_dataset(x):
        table = as_table(x)
        truth = label_column(encoder, table) if y is None else y
        yield table, truth, weights_for(encoder, table, weights)
    elif y is None and weights is None:
        for features, truth, *weight in dataset_elements(x, encoder):
            yield features, truth, weights_for(encoder, features, (*weight, None)[0])
    else:
        raise ValueError("With a dataset as x, y and sample_weight come from its elements.")


def evaluate(
    layer: VarianceLayer,
    x: Examples,
    y: Values | None = None,
    *,
    coverage: float | None = None,
    sample_weight: Values | None = None,
    groups: Values | None = None,
) -> Evaluation:
    """Scores what the layer serves: its calibrated outputs, or else a Gaussian from `variance`.

    Args:
        layer: An adapted layer.
        x: Rows that nothing was fitted on, or a `tf.data.Dataset` of `(x, y[, weight])`.
        y: Their true values.
        coverage: Of the intervals. By default the calibrated one, or else 0.9.
        sample_weight: How much each row counts in the figures.
        groups: A label for each row. The report then has figures for each segment too.

    Returns:
        A report that prints as a table, and has the methods `plot` and `plot_fan`.

    Example:
        >>> report = tfv.evaluate(layer, x_test, y_test, groups=x_test["region"])
        >>> report.coverage, report.crps, report.by_group
    """
    layer = presentation.check_layer(layer)
    calibration = layer.calibration
    default = calibration.coverage if calibration else 0.9
    level = default if coverage is None else checks.fraction("coverage", coverage)
    batches = _batches(layer, x, y, sample_weight)
    parts = [_score(layer, features, truth, weights, level) for features, truth, weights in batches]
    if not any(part.weight.any() for part in parts):
        raise ValueError("x has no rows with any weight.")
    rows = {name: np.concatenate([p.arrays()[name] for p in parts]) for name in parts[0].arrays()}
    labels = None if groups is None else group_labels(groups, len(rows["y"]))
    return Evaluation(
        **rows, nominal_coverage=level, is_calibrated=bool(calibration), groups=labels
    )
