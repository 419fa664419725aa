"""Scores a layer's error bars against the truth."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import scipy.stats

from tf_forest_var.data.rows import dataset_elements, is_dataset, read_targets
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.reports import presentation
from tf_forest_var.reports.presentation import PerTarget, per_target
from tf_forest_var.stages import calibration
from tf_forest_var.util import checks
from tf_forest_var.util.types import Examples, Values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BINS = 5


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation(presentation.Report):
    """Arrays are `[rows, targets]`, and figures are per target."""

    y: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    nominal_coverage: float
    is_calibrated: bool

    @property
    def rmse(self) -> PerTarget:
        return per_target(np.sqrt(np.mean((self.y - self.mean) ** 2, axis=0)))

    @property
    def nll(self) -> PerTarget:
        """The mean Gaussian negative log-likelihood: infinite if a variance of 0 was wrong."""
        deviation = np.sqrt(np.maximum(self.variance, np.finfo(float).tiny))
        with np.errstate(over="ignore"):
            return per_target(-scipy.stats.norm.logpdf(self.y, self.mean, deviation).mean(axis=0))

    @property
    def _covered(self) -> np.ndarray:
        return (self.lower <= self.y) & (self.y <= self.upper)

    @property
    def coverage(self) -> PerTarget:
        return per_target(self._covered.mean(axis=0))

    def _coverage_by(self, values: np.ndarray) -> np.ndarray:
        ordered = np.take_along_axis(self._covered, values.argsort(axis=0, kind="stable"), axis=0)
        bins = np.array([b.mean(axis=0) for b in np.array_split(ordered, min(_BINS, len(ordered)))])
        return bins[:, 0] if bins.shape[1] == 1 else bins

    @property
    def coverage_by_variance(self) -> np.ndarray:
        """In each fifth of the predicted variance, from low to high."""
        return self._coverage_by(self.variance)

    @property
    def coverage_by_mean(self) -> np.ndarray:
        return self._coverage_by(self.mean)

    @property
    def width(self) -> PerTarget:
        return per_target(np.mean(self.upper - self.lower, axis=0))

    @property
    def interval_score(self) -> PerTarget:
        """The width, plus 2 / (1 − coverage) times the distance by which y is missed."""
        miss = np.abs(self.y - np.clip(self.y, self.lower, self.upper)).mean(axis=0)
        return self.width + per_target(2 / (1 - self.nominal_coverage) * miss)

    def __str__(self) -> str:
        rows = [
            ("RMSE", self.rmse),
            ("NLL", self.nll),
            ("coverage", self.coverage, ".1%"),
            ("width", self.width),
            ("interval score", self.interval_score),
        ]
        targets = self.y.shape[1]
        for name, bins in (
            ("variance", self.coverage_by_variance),
            ("mean", self.coverage_by_mean),
        ):
            for target, shares in enumerate(bins.reshape(-1, targets).T):
                suffix = f", target {target}" if targets > 1 else ""
                rows.append((f"coverage by fifth of {name}{suffix}", shares, ".1%"))
        kind = "Calibrated" if self.is_calibrated else "Uncalibrated Gaussian"
        title = f"{kind} {self.nominal_coverage * 100:g}% intervals, on {len(self.y):,} rows"
        return presentation.table(title, rows)

    def plot(self, target: int = 0) -> "Figure":
        """Draws a reliability diagram and the intervals, and returns the Matplotlib figure."""
        presentation.check_target(target, self.y.shape[1])
        arrays = (self.y, self.mean, self.variance, self.lower, self.upper, self._covered)
        y, mean, variance, lower, upper, covered = (array[:, target] for array in arrays)
        figure, (reliability, intervals) = presentation.figure(2)

        levels = np.linspace(0.02, 0.98, 49)
        reach = scipy.stats.norm.ppf((1 + levels) / 2)
        observed = [np.mean(np.abs(y - mean) <= z * np.sqrt(variance)) for z in reach]
        reliability.plot([0, 1], [0, 1], color="black", linewidth=1, label="ideal")
        reliability.plot(levels, observed, label="Gaussian, from the variance")
        reliability.plot(self.nominal_coverage, covered.mean(), "o", label="the interval")
        reliability.set(title="Reliability", xlabel="nominal coverage", ylabel="observed coverage")
        reliability.legend()

        shown = presentation.some_rows(len(y), 150)
        shown = shown[np.argsort(mean[shown])]
        places = np.arange(len(shown))
        intervals.vlines(places, lower[shown], upper[shown], alpha=0.5, label="interval")
        for which, colour, label in ((covered, "black", "covered"), (~covered, "red", "missed")):
            at = which[shown]
            intervals.scatter(places[at], y[shown][at], s=8, color=colour, label=label, zorder=3)
        intervals.set(title="Intervals", xlabel="rows, by predicted mean", ylabel="y")
        intervals.legend()
        return figure


def evaluate(
    layer: VarianceLayer, x: Examples, y: Values | None = None, *, coverage: float | None = None
) -> Evaluation:
    """Scores the calibrated outputs, or else Gaussian intervals from `mean` and `variance`.

    Args:
        layer: An adapted layer.
        x: Rows that nothing was fitted on, or a `tf.data.Dataset` of `(x, y)`.
        y: Their true values.
        coverage: Of an uncalibrated layer's intervals, 0.9 by default.
    """
    layer = presentation.check_layer(layer)
    statistics = layer.estimator.state.current()
    is_calibrated = calibration.STAGE in statistics.stages
    level = float(statistics["coverage"][0]) if is_calibrated else 0.9
    if coverage is not None and checks.fraction("coverage", coverage) != level:
        if is_calibrated:
            raise ValueError(f"coverage is {coverage}, but the layer was calibrated for {level}.")
        level = coverage

    if is_dataset(x) == (y is not None):
        raise ValueError("y must be given, unless x is a dataset of (x, y).")
    batches = dataset_elements(x, layer.estimator.engine.encoder) if is_dataset(x) else [(x, y)]
    parts = []
    for features, truth, *_ in batches:
        keys = calibration.STAGE.outputs if is_calibrated else ("mean", "variance")
        outputs = presentation.outputs_of(layer, features, keys)
        parts.append([read_targets(truth, len(outputs[0])), *outputs])
    if not sum(len(part[0]) for part in parts):
        raise ValueError("x has no rows.")
    truth, mean, variance, *bounds = map(np.concatenate, zip(*parts, strict=True))
    if truth.shape != mean.shape:
        raise ValueError(f"y must have {mean.shape[1]} targets, got {truth.shape[1]}.")
    reach = scipy.stats.norm.ppf((1 + level) / 2) * np.sqrt(variance)
    lower, upper = bounds or (mean - reach, mean + reach)
    return Evaluation(truth, mean, variance, lower, upper, level, is_calibrated)
