"""The result of `evaluate`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.stats

from tf_forest_var.fitting.curves.quantile_fit import pinball_loss
from tf_forest_var.reports import conditional, presentation, score_plots
from tf_forest_var.reports.presentation import PerTarget, per_target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
_FIFTHS, _PIT_BINS = 5, 10
_SEGMENTS_TO_PRINT, _SEGMENTS_TO_PLOT = 3, 12


@dataclasses.dataclass(frozen=True, repr=False)
class Scored:
    """Rows with their predictions. Arrays are `[rows, targets]` unless marked."""

    y: np.ndarray
    weight: np.ndarray  # [rows]
    mean: np.ndarray
    variance: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    quantiles: np.ndarray  # [rows, LEVELS, targets]
    row_crps: np.ndarray
    pit: np.ndarray  # The probability integral transform: P(Y ≤ y), at random within a tie.

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Scored)}


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation(Scored, presentation.Report):
    """Figures are weighted means over the rows: floats, or arrays for several targets."""

    nominal_coverage: float
    is_calibrated: bool
    groups: np.ndarray | None
    sample: conditional.Sample | None  # Of the features, which LeafVariance does not have.

    def _mean(self, values: np.ndarray) -> np.ndarray:
        counts = self.weight > 0
        return np.average(values[counts], axis=0, weights=self.weight[counts])

    @property
    def rmse(self) -> PerTarget:
        """The root mean squared error of the mean."""
        return per_target(np.sqrt(self._mean((self.y - self.mean) ** 2)))

    @property
    def nll(self) -> PerTarget:
        """The Gaussian negative log-likelihood: infinite if a variance of 0 was wrong."""
        deviation = np.sqrt(np.maximum(self.variance, np.finfo(float).tiny))
        with np.errstate(over="ignore"):
            return per_target(self._mean(-scipy.stats.norm.logpdf(self.y, self.mean, deviation)))

    @property
    def crps(self) -> PerTarget:
        """The continuous ranked probability score of the whole distribution, in y's units."""
        return per_target(self._mean(self.row_crps))

    @property
    def pinball_loss(self) -> dict[float, PerTarget]:
        """By level, from 0.01 to 0.99."""
        losses = self._mean(pinball_loss(self.y[:, None] - self.quantiles, LEVELS[:, None]))
        return dict(zip(LEVELS.tolist(), map(per_target, losses), strict=True))

    @property
    def pit_histogram(self) -> np.ndarray:
        """The share of y in each tenth of its distribution. All are 0.1 if that is right."""
        tenth = np.minimum(self.pit * _PIT_BINS, _PIT_BINS - 1).astype(int)
        shares = np.array([self._mean(tenth == k) for k in range(_PIT_BINS)])
        return shares[:, 0] if shares.shape[1] == 1 else shares

    @property
    def covered(self) -> np.ndarray:
        """Whether each y lies in its interval."""
        return (self.lower <= self.y) & (self.y <= self.upper)

    @property
    def coverage(self) -> PerTarget:
        """The share of y that lies in its interval."""
        return per_target(self._mean(self.covered))

    def _coverage_by(self, values: np.ndarray) -> np.ndarray:
        counted, shares = np.flatnonzero(self.weight), []
        for value, covered in zip(values.T, self.covered.T, strict=True):
            order = counted[value[counted].argsort(kind="stable")]
            parts = np.array_split(order, min(_FIFTHS, len(order)))
            shares.append([np.average(covered[p], weights=self.weight[p]) for p in parts])
        return np.array(shares[0]) if len(shares) == 1 else np.transpose(shares)

    @property
    def coverage_by_variance(self) -> np.ndarray:
        """In each fifth of the predicted variance, from low to high."""
        return self._coverage_by(self.variance)

    @property
    def coverage_by_mean(self) -> np.ndarray:
        """In each fifth of the predicted mean, from low to high."""
        return self._coverage_by(self.mean)

    def _given_features[T](self, measure: Callable[..., T]) -> list[T]:
        if self.sample is None:
            raise ValueError("Coverage by feature needs features, which LeafVariance lacks.")
        return [measure(self.sample, c, self.weight, self.nominal_coverage) for c in self.covered.T]

    @functools.cached_property
    def l1_ert(self) -> PerTarget:
        """How far a row's own coverage lies from the nominal one, on average and at least.

        A classifier is cross-validated to tell from the features which rows are covered. It is
        about 0 if that cannot be done, and NaN for fewer than 60 rows.
        """
        return per_target(np.array(self._given_features(conditional.l1_ert)))

    @functools.cached_property
    def _segments(self) -> list[pd.DataFrame]:
        return self._given_features(conditional.segments)

    @property
    def worst_segments(self) -> pd.DataFrame:
        """The coverage in each value or fifth of each feature, with the clearest shortfall first.

        Some are low by chance. `beyond_chance` marks those that are lower than that explains.
        Several targets add a level to the index.
        """
        tables = dict(enumerate(self._segments))
        return tables[0].copy() if len(tables) == 1 else pd.concat(tables, names=["target", None])

    @property
    def width(self) -> PerTarget:
        """Of the intervals."""
        return per_target(self._mean(self.upper - self.lower))

    @property
    def interval_score(self) -> PerTarget:
        """The width, plus 2 / (1 − coverage) times the distance by which y is missed."""
        miss = self._mean(np.abs(self.y - np.clip(self.y, self.lower, self.upper)))
        return self.width + per_target(2 / (1 - self.nominal_coverage) * miss)

    @property
    def by_group(self) -> pd.DataFrame:
        """The main figures for each of `groups`."""
        if self.groups is None:
            raise ValueError("by_group needs evaluate(..., groups=).")
        counted, figures = np.flatnonzero(self.weight), {}
        for label, rows in pd.Series(counted).groupby(self.groups[counted]):
            fields = {name: array[rows] for name, array in self.arrays().items()}
            part = dataclasses.replace(self, **fields)
            names = ("rmse", "coverage", "width", "interval_score", "crps")
            figures[label] = {"rows": len(rows)} | {name: getattr(part, name) for name in names}
        return pd.DataFrame.from_dict(figures, orient="index")

    def __str__(self) -> str:
        rows = [
            ("RMSE", self.rmse),
            ("Gaussian NLL", self.nll),
            ("CRPS", self.crps),
            *((f"pinball loss at {p:.0%}", self.pinball_loss[p]) for p in (0.05, 0.5, 0.95)),
            ("coverage", self.coverage, ".1%"),
            *([("L1-ERT", self.l1_ert, ".1%")] if self.sample else []),
            ("width", self.width),
            ("interval score", self.interval_score),
        ]
        targets = self.y.shape[1]
        for name, bins, style in (
            ("coverage by fifth of variance", self.coverage_by_variance, ".1%"),
            ("coverage by fifth of mean", self.coverage_by_mean, ".1%"),
            ("PIT histogram", self.pit_histogram, ".0%"),
        ):
            for target, shares in enumerate(bins.reshape(-1, targets).T):
                rows.append((name + (f", target {target}" if targets > 1 else ""), shares, style))
        kind = "Calibrated" if self.is_calibrated else "Uncalibrated Gaussian"
        title = f"{kind} {self.nominal_coverage * 100:g}% intervals, on {len(self.y):,} rows"
        text = presentation.table(title, rows)
        for target, table in enumerate(self._segments if self.sample else ()):
            worst = [
                (
                    f"{s.column}: {s.segment}",
                    f"{s.coverage:.1%} of {s.rows:,} rows"
                    + ", within chance" * (not s.beyond_chance),
                )
                for s in table.head(_SEGMENTS_TO_PRINT).itertuples()
            ]
            title = "Worst-covered segments" + f", target {target}" * (targets > 1)
            text += f"\n{presentation.table(title, worst)}" if worst else ""
        if self.groups is None:
            return text
        segments = self.by_group.to_string(float_format="{:.4g}".format, max_rows=40)
        return f"{text}\nBy group\n{segments}"

    def plot(self, target: int = 0) -> "Figure":
        """Draws a reliability diagram, the PIT histogram and some intervals, for one target."""
        presentation.check_target(target, self.y.shape[1])
        arrays = (self.y, self.mean, self.lower, self.upper, self.covered, self.pit)
        of_target = [array[:, target] for array in arrays]
        return score_plots.overview(of_target, self.weight, self.nominal_coverage)

    def plot_fan(self, target: int = 0) -> "Figure":
        """Draws a fan chart: the 50%, 80%, 90% and 98% intervals of rows, with their true y."""
        presentation.check_target(target, self.y.shape[1])
        return score_plots.fan(self.y[:, target], self.quantiles[:, :, target], LEVELS)

    def plot_segments(self, target: int = 0) -> "Figure":
        """Draws the coverage of the worst-covered segments, with its 95% confidence interval."""
        presentation.check_target(target, self.y.shape[1])
        worst = self._segments[target].head(_SEGMENTS_TO_PLOT)
        return score_plots.segments(worst, self.nominal_coverage)
