"""Compares the two-tree approximation with the exact variance."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import scipy.stats

from forest_var.model.second_trees import Tally
from forest_var.types import Features
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.reports import presentation
from tf_forest_var.reports.presentation import PerTarget, per_target

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _rank_correlation(a: np.ndarray, b: np.ndarray) -> float:
    return scipy.stats.spearmanr(a, b).statistic if np.ptp(a) and np.ptp(b) else np.nan


def _median_relative_error(approx: np.ndarray, exact: np.ndarray) -> float:
    known = exact > 0
    return np.median(np.abs(approx - exact)[known] / exact[known]) if known.any() else np.nan


@dataclasses.dataclass(frozen=True, repr=False)
class Agreement:
    """How one approximate output agrees with its exact twin. Figures are per target."""

    exact: np.ndarray  # [rows, targets]
    approx: np.ndarray

    def _each(self, measure: Callable[[np.ndarray, np.ndarray], float | np.floating]) -> PerTarget:
        return per_target(np.array(list(map(measure, self.approx.T, self.exact.T))))

    @property
    def mean_absolute_error(self) -> PerTarget:
        return self._each(lambda approx, exact: np.mean(np.abs(approx - exact)))

    @property
    def median_relative_error(self) -> PerTarget:
        """Over the rows whose exact value is above 0."""
        return self._each(_median_relative_error)

    @property
    def bias(self) -> PerTarget:
        return self._each(lambda approx, exact: np.mean(approx - exact))

    @property
    def rank_correlation(self) -> PerTarget:
        return self._each(_rank_correlation)

    @property
    def negative_share(self) -> PerTarget:
        return self._each(lambda approx, _: np.mean(approx < 0))

    def table(self, title: str) -> str:
        rows = [
            ("mean exact value", self.exact.mean(axis=0)),
            ("mean absolute error", self.mean_absolute_error),
            ("median relative error", self.median_relative_error),
            ("bias", self.bias),
            ("rank correlation", self.rank_correlation, ".3f"),
            ("negative values", self.negative_share, ".1%"),
        ]
        return presentation.table(title, rows)


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(presentation.Report):
    """The result of `tfv.compare`: `within` and `total` each hold one output's figures."""

    within: Agreement
    total: Agreement
    rows_left_out: int  # Summed over the trees.
    structure_match: float  # The share of adapted rows whose two leaves hold the same rows.
    exact_bytes: int  # What each method adds to the forest.
    approx_bytes: int

    def __str__(self) -> str:
        second_trees = [
            ("rows left out, over all trees", self.rows_left_out, ","),
            ("rows in identical leaves", self.structure_match, ".1%"),
            ("size of the exact variances", f"{self.exact_bytes:,} bytes"),
            ("size of the approximation", f"{self.approx_bytes:,} bytes"),
        ]
        tables = [
            self.within.table(f"approx_within_variance, on {len(self.within.exact):,} rows"),
            self.total.table("approx_variance"),
            presentation.table("Second trees", second_trees),
        ]
        return "\n".join(tables)

    def plot(self, target: int = 0) -> "Figure":
        """Draws exact against approximate values, and returns the Matplotlib figure."""
        presentation.check_target(target, self.within.exact.shape[1])
        figure, axes = presentation.figure(2)
        shown = presentation.some_rows(len(self.within.exact), 3000)
        panels = (("within_variance", self.within), ("variance", self.total))
        for axis, (name, agreement) in zip(axes, panels, strict=True):
            exact, approx = agreement.exact[shown, target], agreement.approx[shown, target]
            axis.scatter(exact, approx, s=6, alpha=0.35, linewidths=0)
            line = np.sort(exact)
            axis.plot(line, line, color="black", linewidth=1, label="approximate = exact")
            if exact.min() > 0:
                axis.set_xscale("log")
                if approx.min() > 0:
                    axis.set_yscale("log")
                else:
                    linear = 10 ** np.floor(np.log10(exact.min()))
                    axis.set_yscale("symlog", linthresh=linear)
                    axis.set_yticks([t for t in axis.get_yticks() if t == 0 or abs(t) >= linear])
            axis.set(title=name, xlabel="exact", ylabel="two-tree approximation")
            axis.legend(loc="upper left")
        return figure


def compare(layer: VarianceLayer, x: Features) -> Comparison:
    """Compares the two-tree approximation with the exact variance.

    Args:
        layer: A layer that was adapted with `two_tree=True`.
        x: The rows to compare on.

    Returns:
        A report that prints as a table, and has a `plot` method.

    Example:
        >>> tfv.compare(layer, x_test).within.rank_correlation
    """
    layer = presentation.check_layer(layer)
    keys = ("within_variance", "approx_within_variance", "variance", "approx_variance")
    outputs = presentation.outputs_of(layer, x, keys)
    if not len(outputs[0]):
        raise ValueError("x has no rows.")
    model = layer.estimator.state.model
    second = model.second_trees
    assert second is not None
    tally = Tally(*second.tally.tolist())
    return Comparison(
        within=Agreement(*outputs[:2]),
        total=Agreement(*outputs[2:]),
        rows_left_out=tally.left_out,
        structure_match=tally.in_matching_leaves / tally.pairs,
        exact_bytes=model.statistics.deviations.nbytes,
        approx_bytes=second.words.nbytes + second.h.nbytes + second.mu.nbytes,
    )
