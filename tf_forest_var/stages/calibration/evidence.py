"""Honest residuals, with what the model knew about each row without having seen it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats
import tensorflow as tf

from tf_forest_var.core.leaf_table import EXACT
from tf_forest_var.core.moments import ratio
from tf_forest_var.data.repeats import membership
from tf_forest_var.engines.base import Engine
from tf_forest_var.util.types import Array

# What a calibrated layer walks. `bias` is the mean honest residual of a leaf's rows, and `noise`
# the variance of y among those that its tree was trained on. Where the spread is that of residuals,
# as for boosters, `bias` is a leaf's weight and `noise` its weighted size of residuals.
CALIBRATED = EXACT.then("bias", "noise")
ROWS_TO_FIT = 1 << 15  # Some seventy coefficients for each level gain nothing from more.


class Signals(NamedTuple):
    """All that the calibrated outputs depend on. Each is `[rows]`, for one target."""

    mean: Array
    spread: Array  # Within plus between variance, or else that of residuals nearby.
    bias: Array  # The residuals of other rows in the same leaves, averaged over the trees.

    @classmethod
    def by_target(
        cls,
        mean: tf.Tensor,
        between: tf.Tensor,
        extra_means: tf.Tensor,
        of_residuals: Sequence[Array],
    ) -> list["Signals"]:
        """From the `Summary` of a `CALIBRATED` table, and each target's kind of spread."""
        targets = len(of_residuals)
        means, betweens = (
            [v] if targets == 1 else tf.unstack(v, targets, 1) for v in (mean, between)
        )
        extras = tf.unstack(extra_means, CALIBRATED.extras.width(targets), 1)
        biases, noises = (
            extras[CALIBRATED.extras.place(name, targets)] for name in ("bias", "noise")
        )
        return list(map(cls._of, means, betweens, biases, noises, of_residuals))

    @classmethod
    def _of(cls, mean: Array, between: Array, bias: Array, noise: Array, kind: Array) -> "Signals":
        spread, bias = tf.cond(
            tf.cast(tf.reshape(kind, []), tf.bool),
            lambda: (tf.square(noise / bias), tf.zeros_like(bias)),
            lambda: (between + noise, bias),
        )
        return cls(mean, spread, bias)


class Evidence(NamedTuple):
    """Rows' targets and signals, as `[rows, targets]` arrays."""

    y: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    bias: np.ndarray
    group: np.ndarray  # Rows that must be left out together share a number.

    @classmethod
    def walked(
        cls,
        engine: Engine,
        x: tf.Tensor,
        y: np.ndarray,
        table: np.ndarray,
        of_residuals: bool = False,
    ) -> "Evidence":
        """For rows that have had no part in `table`, which is `CALIBRATED`."""
        summary = engine.summarise(x, table, y.shape[1], tf.float64)
        sums = summary.mean, summary.between_variance, summary.extra_means
        mean, spread, bias = np.stack(
            Signals.by_target(*sums, [np.array(of_residuals)] * y.shape[1]), axis=-1
        )
        return cls(y, mean, spread, bias, y).in_groups(np.arange(len(y)))

    @classmethod
    def concatenate(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def residual(self) -> np.ndarray:
        return self.y - self.mean

    @property
    def signals(self) -> Signals:
        return Signals(self.mean, self.spread, self.bias)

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

    def take(self, place: np.ndarray | tuple[slice, int]) -> "Evidence":
        return Evidence._make(field[place] for field in self)


class Residuals(NamedTuple):
    """The result of each way of getting them."""

    to_fit: Evidence
    to_rank: Evidence | None  # Other rows that set the conformal ranks, if any were set aside.
    bias: np.ndarray  # [leaves, targets]
    noise: np.ndarray
    rows: int
    # The noise of a prediction from part of the trees, in units of √spread. 0 if it is from all.
    resolution: float = 0.0
    of_residuals: bool = False  # The kind of spread.
    in_sample: Evidence | None = None  # The model's own errors on rows that it was trained on.


def compact(leaf_column: np.ndarray) -> np.ndarray:
    """Keeps about four digits of a fitted column. More would only make files larger."""
    return (leaf_column.view(np.uint64) >> np.uint64(40) << np.uint64(40)).view(np.float64)


def calibrated_table(leaf_table: np.ndarray, bias: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.hstack([leaf_table, CALIBRATED.extras.join(bias=bias, noise=noise)])
