"""The result of a bias–variance decomposition."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from forest_var import checks
from tf_forest_var.reports import presentation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False)
class Decomposition(presentation.Report):
    """Averages over test rows and targets. `error` is the sum of the terms that are known."""

    error: float  # The measured mean squared error.
    variance: float
    bias_squared_plus_noise: float
    bias_squared: float | None  # This and the noise need the true function.
    noise: float | None
    fits: int
    tree_variance: float | None = None  # v
    tree_correlation: float | None = None  # ρ
    num_trees: int | None = None

    def _ensemble(self) -> tuple[float, float]:
        if self.tree_variance is None or self.tree_correlation is None:
            raise ValueError(
                "The fitted models were not forests of two trees or more. For figures about trees, "
                "have fit return a forest or a list of models."
            )
        return self.tree_variance, self.tree_correlation

    def variance_with(self, trees: ArrayLike) -> np.ndarray:
        """The variance that a forest of so many trees would have: ρv + (1 − ρ)v / B."""
        v, rho = self._ensemble()
        return rho * v + (1 - rho) * v / np.asarray(trees)

    def trees_worth_having(self, tolerance: float = 0.01) -> int:
        """The fewest trees whose error is within this share of an endless forest's."""
        v, rho = self._ensemble()
        removable, least = (1 - rho) * v, self.bias_squared_plus_noise + rho * v
        allowed = checks.fraction("tolerance", tolerance) * max(least, 1e-12 * v)
        return max(1, math.ceil(removable / allowed)) if removable > 0 else 1

    def _terms(self) -> list[tuple]:
        if self.bias_squared is None:
            return [("bias² + noise", self.bias_squared_plus_noise), ("variance", self.variance)]
        return [("bias²", self.bias_squared), ("variance", self.variance), ("noise", self.noise)]

    def __str__(self) -> str:
        rows = [*self._terms(), ("mean squared error", self.error)]
        if self.num_trees:
            rows += [
                ("one tree's variance v", self.tree_variance),
                ("correlation between trees ρ", self.tree_correlation, ".3f"),
                ("trees", self.num_trees, ","),
                ("trees worth having (error within 1%)", self.trees_worth_having(), ","),
            ]
        return presentation.table(f"Expected squared error, from {self.fits:,} fits", rows)

    def plot(self) -> "Figure":
        """Draws the terms, and a forest's variance by its size. Returns the Matplotlib figure."""
        figure, axes = presentation.figure(2 if self.num_trees else 1)
        terms = axes[0]
        terms.bar_label(terms.bar(*zip(*self._terms(), strict=True)), fmt="%.3g")
        terms.set(title=f"Mean squared error: {self.error:.3g}")
        if self.num_trees:
            worth = self.trees_worth_having()
            trees = np.geomspace(1, 10 * max(self.num_trees, worth), 200)
            curve = axes[1]
            curve.semilogx(trees, self.variance_with(trees), label="ρv + (1 − ρ)v / B")
            curve.axhline(float(self.variance_with(np.inf)), color="black", linewidth=1, label="ρv")
            curve.axvline(worth, color="grey", linestyle=":", label=f"worth having: {worth}")
            curve.plot(self.num_trees, self.variance, "o", label="this forest")
            curve.set(title="Variance of the prediction", xlabel="trees B", ylim=(0, None))
            curve.legend()
        return figure
