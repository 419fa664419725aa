"""Runs a layer on labelled rows, to score its error bars."""

import numpy as np
import scipy.special
import scipy.stats

from forest_var import Distribution, checks
from forest_var.inputs.columns import group_labels
from forest_var.inputs.containers import dense_pieces
from forest_var.model.levels import interval_levels
from forest_var.model.noise_trees import columns_read
from forest_var.trees.schema import Schema
from forest_var.types import Features, Values
from tf_forest_var.data.rows import read_targets, read_weights
from tf_forest_var.fitting.curves.quantile_fit import pinball_loss
from tf_forest_var.graphs.datasets import Examples, labelled
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.reports import presentation
from tf_forest_var.reports.conditional import Sample
from tf_forest_var.reports.scores import LEVELS, Evaluation, Scored
from tf_forest_var.util import randomness

# The CRPS is twice the pinball loss, averaged over all levels.
_CRPS_LEVELS = (np.arange(100) + 0.5) / 100
_LEVELS_PER_PASS = 25


def _of_distribution(distribution: Distribution, y: np.ndarray) -> list[np.ndarray]:
    rows, targets = y.shape

    def quantiles(levels: np.ndarray) -> np.ndarray:
        return distribution.quantile(levels).reshape(rows, len(levels), targets)

    passes = _CRPS_LEVELS.reshape(-1, _LEVELS_PER_PASS)
    losses = (pinball_loss(y[:, None] - quantiles(p), p[:, None]).sum(axis=1) for p in passes)
    crps, below = 2 * np.sum([*losses], axis=0) / len(_CRPS_LEVELS), np.nextafter(y, -np.inf)
    cdf = distribution.cdf(np.stack([below, y], axis=1)).reshape(rows, 2, targets)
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
    model, dtype = layer.estimator.state.model, layer.output_dtype
    if model.calibration:
        distribution = Distribution(layer.estimator.state.host_outputs(), x, dtype)
        found = *distribution.moments(), *distribution.interval(coverage)
        mean, variance, *bounds = (v.reshape(-1, model.targets).astype(float) for v in found)
    else:
        mean, variance = presentation.outputs_of(layer, x, ("mean", "variance"), dtype)
        bounds = [
            mean + z * np.sqrt(variance) for z in scipy.special.ndtri(interval_levels(coverage))
        ]
    y, row_weights = read_targets(truth, len(mean)), read_weights(weights, len(mean))
    if model.trees.schema.shares_target and y.shape[1] == 1:
        y = np.tile(y, mean.shape[1])
    if y.shape != mean.shape:
        raise ValueError(f"y must have {mean.shape[1]} targets, got {y.shape[1]}.")
    is_whole = model.calibration and model.calibration.has_distribution
    scores = _of_distribution(distribution, y) if is_whole else _of_gaussian(mean, variance, y)
    weight = np.ones(len(y)) if row_weights is None else row_weights
    return Scored(y, weight, mean, variance, *bounds, *scores)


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
        A report that prints as a table, and has the methods `plot`, `plot_fan` and
        `plot_segments`.

    Example:
        >>> report = tfv.evaluate(layer, x_test, y_test, groups=x_test["region"])
        >>> report.coverage, report.crps, report.l1_ert, report.worst_segments, report.by_group
    """
    layer = presentation.check_layer(layer)
    calibration = layer.calibration
    default = calibration.coverage if calibration else 0.9
    level = default if coverage is None else checks.fraction("coverage", coverage)
    outputs, parts = layer.estimator.state.host_outputs(), []
    schema, further = outputs.engine.schema, outputs.model.further or Schema(())
    sample = Sample.empty(columns_read(schema, further)) if outputs.model.ensemble else None
    for features, truth, weights in labelled(x, y, sample_weight).parts(schema):
        parts.append(_score(layer, features, truth, weights, level))
        for piece in dense_pieces(features, schema):
            sample = sample and sample.with_rows(outputs.encoded(piece))
    if not any(part.weight.any() for part in parts):
        raise ValueError("x has no rows with any weight.")
    rows = {name: np.concatenate([p.arrays()[name] for p in parts]) for name in parts[0].arrays()}
    labels = None if groups is None else group_labels(groups, len(rows["y"]))
    return Evaluation(
        **rows,
        nominal_coverage=level,
        is_calibrated=bool(calibration),
        groups=labels,
        sample=sample,
    )
