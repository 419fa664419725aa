"""The predictive distribution of some rows."""

import math
import secrets
from collections.abc import Callable

import numpy as np

from forest_var import checks
from forest_var.arrays import Namespace, namespace_of
from forest_var.inputs.columns import as_numbers, group_labels
from forest_var.inputs.lazy_pandas import pandas
from forest_var.model.curves import UNMEASURED
from forest_var.model.levels import interval_levels
from forest_var.served.calibrated import CalibratedRows, Target, rounded_outward
from forest_var.served.outputs import Outputs
from forest_var.types import Array, Features, Values

# Those of Steele, Lea and Flood's SplitMix64.
_STRIDE, _MIXERS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_UNMEASURED = (
    "sample(groups=) needs the correlation within a group, which was never measured. Call "
    "calibrate(x, y, groups=...) with groups of the same kind, such as each row's day."
)


def _uniform(xp: Namespace, key: Array, count: Array) -> Array:
    """From a counter, so that a seed gives the same numbers in every array library."""
    bits = key + xp.astype(xp.arange(xp.astype(count, np.int64)), np.uint64) * np.uint64(_STRIDE)
    for shift, factor in _MIXERS:
        bits = xp.bitwise_xor(bits, xp.right_shift(bits, np.uint64(shift))) * np.uint64(factor)
    return (xp.astype(xp.right_shift(bits, np.uint64(12)), np.float64) + 0.5) / 2**52


class Distribution:
    """The predictive distribution of y in each row, from `distribution(x)`.

    The trees are walked once, however many questions follow. A predictor's results are NumPy
    arrays. A layer's are tensors, and it works in graphs too. Several targets add a last axis.

    Example:
        >>> d = layer.distribution(x_new)
        >>> d.quantile([0.1, 0.5, 0.9]), d.interval(0.8), 1 - d.cdf(15.0), d.sample(100, seed=0)
    """

    def __init__(self, outputs: Outputs, x: Features, dtype: np.dtype) -> None:
        self._calibration, self._dtype = outputs.calibration, dtype
        self._walked, self._targets = outputs.calibrated_rows(x), outputs.model.targets

    @property
    def _xp(self) -> Namespace:
        return namespace_of(self._rows.sums[0])

    @property
    def _count(self) -> Array:
        return self._xp.asarray(self._xp.shape(self._rows.sums[0])[0])

    @property
    def _rows(self) -> CalibratedRows:
        return self._walked

    def _numbers(self, name: str, given: float | Values) -> Array:
        cells = [given] if np.isscalar(given) else given
        return self._xp.asarray(as_numbers(name, cells, np.float64).reshape(np.shape(given)))

    def _group_numbers(self, groups: Values) -> Array:
        """From 0, in the order in which the groups first appear."""
        labels = group_labels(groups, len(groups) if np.ndim(groups) else 1)
        return self._xp.asarray(pandas().factorize(labels)[0].astype(np.int32))

    def _random_key(self) -> Array:
        return np.array([secrets.randbits(64)], np.uint64)

    def _result(self, values: Array) -> Array:
        return values

    def _ask(self, question: Callable, name: str, points: Array) -> Array:
        xp, rank = self._xp, len(points.shape)
        if not self._calibration.has_distribution:
            raise RuntimeError(
                "The layer's stored calibration holds only its "
                f"{self._calibration.record.coverage:.0%} interval. For other quantiles and "
                "probabilities, call calibrate again, with held-out rows and held_out=True."
            )
        if rank > 2 and (rank != 3 or points.shape[2] != self._targets):
            raise ValueError(
                f"{name} must be a number, [k], [rows, k] or [rows, k, targets], got shape "
                f"{points.shape}."
            )
        if rank >= 2:
            rows = xp.asarray(xp.shape(points)[0])
            rows = xp.checked(
                rows, rows != self._count, f"{name} must have a row for each row of x"
            )
            points = xp.take(points[:rows], xp.arange(self._count), axis=0)  # Waits for the check.
        points = points if rank else points[None]
        shape = [None, points.shape[min(rank, 2) - 1], *[self._targets] * (self._targets > 1)]
        values = xp.with_shape(self._rows.at(question, points), shape)
        return values if rank else values[:, 0]

    def quantile(self, levels: float | Values) -> Array:
        """The value that y stays at or below with each probability. Quantiles never cross.

        Args:
            levels: Strictly between 0 and 1: a number, `[k]`, or `[rows, k]`.

        Returns:
            Float64 `[rows]` for a number, and otherwise `[rows, k]`.
        """
        points, rule = self._numbers("levels", levels), "levels must lie strictly between 0 and 1"
        points = self._xp.checked(points, ~((points > 0) & (points < 1)), rule)
        return self._result(self._ask(Target.quantiles, "levels", points))

    def cdf(self, thresholds: float | Values) -> Array:
        """P(y ≤ threshold), which includes any point mass at the threshold.

        Args:
            thresholds: A number, `[k]`, or `[rows, k]`. With several targets, `[rows, k, targets]`
                gives each its own.

        Returns:
            Float64 `[rows]` for a number, and otherwise `[rows, k]`.
        """
        points = self._numbers("thresholds", thresholds)
        points = self._xp.checked(points, self._xp.isnan(points), "thresholds must be numbers")
        return self._result(self._ask(Target.cdf, "thresholds", points))

    def moments(self) -> tuple[Array, Array]:
        """The outputs `calibrated_mean` and `calibrated_variance`, in the layer's dtype."""
        mean, variance = self._rows.outputs(self._dtype)[:2]
        return self._result(mean), self._result(variance)

    def interval(self, coverage: float) -> tuple[Array, Array]:
        """The closed prediction interval that misses y equally often on each side.

        Args:
            coverage: Strictly between 0 and 1. The calibrated one gives `lower` and `upper`.

        Returns:
            The lower and the upper bounds, each `[rows]`, in the layer's dtype.
        """
        coverage = checks.fraction("coverage", coverage)
        if coverage == self._calibration.record.coverage:
            lower, upper = self._rows.outputs(self._dtype)[2:]
        else:
            ends = self._ask(Target.quantiles, "coverage", interval_levels(coverage))
            lower, upper = (rounded_outward(ends[:, k], 2.0 * k - 1, self._dtype) for k in (0, 1))
        return self._result(lower), self._result(upper)

    def sample(self, n: int, seed: int | None = None, groups: Values | None = None) -> Array:
        """Draws values of y, independently for each target, and for each row or group of rows.

        Args:
            n: How many for each row.
            seed: The same seed gives the same draws. By default they differ from call to call.
            groups: A label for each row. The rows of a group are drawn together, with the
                correlation that `calibrate(groups=)` measured, so their sums are its totals.

        Returns:
            Float64 `[rows, n]`.
        """
        xp, shape = self._xp, [checks.whole_number("n", n, at_least=0), self._targets]
        if seed is None:
            key = self._random_key()
        else:
            seeds = np.random.SeedSequence(checks.whole_number("seed", seed, at_least=0))
            key = seeds.generate_state(1, np.uint64)
        sets = 1 if groups is None else 2
        levels = _uniform(xp, key, xp.astype(self._count, np.int64) * (sets * math.prod(shape)))
        levels = xp.reshape(levels, [sets, self._count, *shape])
        levels = levels[0] if groups is None else self._together(levels, groups)
        return self._result(self._ask(Target.quantiles, "levels", levels))

    def _together(self, uniform: Array, groups: Values) -> Array:
        """Levels from a Gaussian copula, given two independent ones for each."""
        xp, numbers = self._xp, self._group_numbers(groups)
        if any(curves.correlation == UNMEASURED for curves in self._calibration.curves):
            raise RuntimeError(_UNMEASURED)
        alike = xp.concat([target.curves.correlation for target in self._rows.targets], axis=0)
        alike = xp.checked(alike, alike == UNMEASURED, f"{_UNMEASURED} It must be at least 0")
        rows = xp.asarray(xp.shape(numbers)[0])
        rows = xp.checked(rows, rows != self._count, "groups must have a label for each row of x")
        # Box and Muller's two independent normal variables.
        radius, angle = xp.sqrt(-2 * xp.log(uniform[0])), 2 * np.pi * uniform[1]
        shared = xp.take(radius * xp.sin(angle), numbers[:rows], axis=0)
        scores = xp.sqrt(alike) * shared + xp.sqrt(1 - alike) * radius * xp.cos(angle)
        return xp.clip(xp.erfc(-scores / np.sqrt(2)) / 2, 2.0**-53, 1 - 2.0**-53)
