"""Draws an `Evaluation`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.stats

from tf_forest_var.reports import presentation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def overview(arrays: list[np.ndarray], weight: np.ndarray, nominal_coverage: float) -> "Figure":
    y, mean, lower, upper, covered, pit = arrays
    figure, (reliability, histogram, intervals) = presentation.figure(3)

    levels = np.linspace(0.02, 0.98, 49)
    observed = [np.average(abs(2 * pit - 1) <= level, weights=weight) for level in levels]
    reliability.plot([0, 1], [0, 1], color="black", linewidth=1, label="ideal")
    reliability.plot(levels, observed, label="the distribution")
    share = np.average(covered, weights=weight)
    reliability.plot(nominal_coverage, share, "o", label="the interval, with its ties")
    reliability.set(title="Reliability", xlabel="nominal coverage", ylabel="observed coverage")
    reliability.legend()

    histogram.hist(pit, 20, range=(0, 1), density=True, weights=weight, edgecolor="white")
    histogram.axhline(1, color="black", linewidth=1)
    histogram.set(
        title="PIT histogram (flat is right)", xlabel="predicted P(Y ≤ y)", ylabel="density"
    )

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


def fan(y: np.ndarray, quantiles: np.ndarray, levels: np.ndarray) -> "Figure":
    figure, (axes,) = presentation.figure(1)
    figure.set_figwidth(9)
    shown, middle = presentation.some_rows(len(y), 150), len(levels) // 2
    shown = shown[np.lexsort((quantiles[shown, -2], quantiles[shown, middle]))]
    places = np.arange(len(shown))
    for band in range(middle):
        low, high = quantiles[shown, band], quantiles[shown, -1 - band]
        shade, label = 0.85 - 0.17 * band, f"{1 - 2 * levels[band]:.0%}"
        colour = (shade, 0.25 + 0.78 * shade, 0.7 + 0.35 * shade)
        axes.fill_between(places, low, high, step="mid", color=colour, linewidth=0, label=label)
    axes.step(places, quantiles[shown, middle], where="mid", color="navy", label="median")
    axes.scatter(places, y[shown], s=8, color="black", label="true y", zorder=3)
    axes.set(title="Prediction intervals", xlabel="rows, by predicted median", ylabel="y")
    axes.legend(loc="upper left")
    return figure


def segments(worst: pd.DataFrame, nominal_coverage: float) -> "Figure":
    figure, (axes,) = presentation.figure(1)
    figure.set_figwidth(8)
    places, rows, coverage = np.arange(len(worst)), worst["rows"], worst["coverage"]
    hits = (rows * coverage).to_numpy(float)
    ends = (scipy.stats.beta.ppf(p, hits + 0.5, rows - hits + 0.5) for p in (0.025, 0.975))
    axes.hlines(places, *(100 * end for end in ends), color="grey")
    for is_clear, colour, label in (
        (True, "red", "beyond chance"),
        (False, "black", "within chance"),
    ):
        if (at := (worst["beyond_chance"] == is_clear).to_numpy()).any():
            axes.scatter(100 * coverage[at], places[at], color=colour, label=label, zorder=3)
    axes.axvline(100 * nominal_coverage, linestyle="--", linewidth=1, label="nominal")
    labels = [f"{s.column[:30]}: {s.segment[:30]} ({s.rows:,} rows)" for s in worst.itertuples()]
    axes.set_yticks(places, labels, parse_math=False)
    axes.invert_yaxis()
    axes.set(title="Worst-covered segments", xlabel="coverage, %")
    axes.legend(loc="lower left")
    return figure
