"""Honest residuals, with what the model knew about each row without having seen it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from forest_var.model.moments import ratio
from forest_var.model.noise_trees import TERMS
from forest_var.model.spread import Signals, Spread
from tf_forest_var.data.repeats import membership
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.util import randomness

type Columns = dict[str, np.ndarray]  # Those of a `Spread`, each `[leaves, targets]`.
ROWS_TO_FIT = 1 << 15  # Some seventy coefficients for each level gain nothing from more.


class Evidence(NamedTuple):
    """Rows' targets and signals, as `[rows, targets]` arrays."""

    y: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    bias: np.ndarray
    group: np.ndarray  # Rows that must be left out together share a number.
    row: np.ndarray  # Its place among the rows of the call.
    # What the want of some trees adds to the variances of `mean` and `bias`, and to their
    # covariance, on a last axis.
    excess: np.ndarray
    noise: np.ndarray | None = None  # `[rows, TERMS]`, once there are noise trees for one target.

    @classmethod
    def of(cls, rows: Rows, signals: Signals) -> "Evidence":
        places = np.broadcast_to(rows.places[:, None], rows.y.shape)
        return cls(rows.y, *signals[:3], places, places, np.zeros((*rows.y.shape, 3)))

    @classmethod
    def walked(
        cls, engine: Walker, rows: Rows, kind: Spread, exact: np.ndarray, columns: Columns
    ) -> "Evidence":
        """For rows that have had no part in these columns. `exact` is a table of `EXACT`."""
        y, table = rows.y, kind.table(exact, **columns)
        sums = engine.summarise(rows.x, table, y.shape[1])
        pair = (kind.columns.column(sums.extra_means, n, y.shape[1]) for n in kind.columns.names)
        signals = kind.signals(
            sums.mean.reshape(y.shape), sums.between_variance.reshape(y.shape), *pair
        )
        return cls.of(rows, signals)

    @classmethod
    def concatenate(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*map(np.concatenate, zip(*(part[:-1] for part in parts), strict=True)))

    @property
    def residual(self) -> np.ndarray:
        return self.y - self.mean

    @property
    def signals(self) -> Signals:
        return Signals(
            self.mean, self.spread, self.bias, None if self.noise is None else self.noise.T
        )

    @property
    def terms(self) -> np.ndarray:
        """`[TERMS, rows]`, and 0 without noise trees."""
        return np.zeros((TERMS, len(self.y))) if self.noise is None else self.noise.T

    def in_groups(self, groups: np.ndarray) -> "Evidence":
        return self._replace(group=np.broadcast_to(groups[:, None], self.y.shape))

    def effective_rows(self) -> float:
        """How many independent rows these are worth, given how alike a group's errors are."""
        sizes = np.unique(self.group, return_counts=True)[1]
        rows, pairs = len(self.y), np.sum(sizes * (sizes - 1.0))
        if not pairs:
            return rows
        members, alike = membership(self.group), 0.0
        for errors in (self.residual, abs(self.residual)):
            ranks = scipy.stats.rankdata(errors) - (rows + 1) / 2
            products = np.sum((members @ ranks) ** 2) - ranks @ ranks
            alike = max(alike, float(ratio(products / pairs, np.mean(ranks**2))))
        return rows / (1 + min(alike, 1) * pairs / rows)

    @property
    def row_weight(self) -> float:
        return self.effective_rows() / len(self.y)

    def at_most(self, rows: int) -> "Evidence":
        return self.take(np.sort(randomness.generator().permutation(len(self.y))[:rows]))

    def take(self, place: np.ndarray | tuple[slice, int]) -> "Evidence":
        return Evidence._make(None if field is None else field[place] for field in self)


class Residuals(NamedTuple):
    """The result of each way of getting them."""

    to_fit: Evidence
    to_rank: Evidence | None  # Other rows that set the conformal ranks, if any were set aside.
    kind: Spread
    columns: Columns
    rows: int
    # The noise of a prediction from part of the trees, in units of √spread. 0 if it is from all.
    resolution: float = 0.0


def compact(leaf_column: np.ndarray) -> np.ndarray:
    """Keeps about four digits of a fitted column. More would only make files larger."""
    return (leaf_column.view(np.uint64) >> np.uint64(40) << np.uint64(40)).view(np.float64)
