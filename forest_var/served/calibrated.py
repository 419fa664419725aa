"""The calibrated outputs, quantiles and probabilities of some rows, from the sums of their walk."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of, stacked, unstacked
from forest_var.model.calibration import levels_in
from forest_var.model.curves import Curves, Frame
from forest_var.model.levels import QuantileFunction
from forest_var.trees.target_transform import FAR, TargetTransform
from forest_var.types import Array

_BLOCK_ROWS = 4096  # Keeps the intermediate values in the cache.


def rounded_outward(values: Array, outward: Array | float, dtype: np.dtype) -> Array:
    """Casts bounds up where `outward` is 1 and down where −1, so an interval keeps its ties."""
    if dtype == np.float64:
        return values
    xp = namespace_of(values)
    nearest, far = xp.astype(values, dtype), xp.astype(xp.asarray(outward * np.inf), dtype)
    is_inward = (xp.astype(nearest, np.float64) - values) * outward < 0
    return xp.where(is_inward, xp.nextafter(nearest, far), nearest)


class Target(NamedTuple):
    """One target's calibration."""

    curves: Curves
    transform: TargetTransform
    record: Array

    def moments_and_ends(self, frame: Frame, dtype: np.dtype) -> list[Array]:
        xp, support = namespace_of(frame.mean), self.curves.support
        mean, variance = frame.mean, frame.variance
        if self.transform:
            mean, variance = self.curves.smearing.moments(self.transform, support, mean, variance)
        mean = xp.clip(mean, support.low, support.high)
        ends = support.rounded(self.transform.inverse(frame.ends))
        ends = rounded_outward(ends, np.array([[-1.0], [1.0]]), dtype)
        return [xp.astype(mean, dtype), xp.astype(variance, dtype), ends[0], ends[1]]

    def _function(self, frame: Frame) -> QuantileFunction:
        coverage, grid, _ = levels_in(self.record)
        return QuantileFunction.through(grid, self.curves.at_levels(frame), coverage, frame.ends)

    def quantiles(self, frame: Frame, levels: Array) -> list[Array]:
        continuous = self._function(frame).quantile(levels)
        return [self.curves.support.rounded(self.transform.inverse(continuous))]

    def cdf(self, frame: Frame, thresholds: Array) -> list[Array]:
        own = self.curves.support.greatest_at_most(thresholds)
        scaled = namespace_of(own).where(abs(own) < FAR, self.transform.forward(own), own)
        return [self._function(frame).cdf(scaled)]


class CalibratedRows(NamedTuple):
    """In the results, several targets add a last axis."""

    targets: Sequence[Target]
    sums: Sequence[Array]  # A `Summary`'s mean, variance between trees, and extra means.

    @np.errstate(all="ignore")
    def _map(
        self, work: Callable[[Target, Frame, int, Sequence[Array]], list[Array]], *by_row: Array
    ) -> Sequence[Array]:
        count = len(self.targets)

        def of_block(mean: Array, between: Array, extras: Array, *more: Array) -> list[Array]:
            means, betweens, results = unstacked(mean, count), unstacked(between, count), []
            for k, target in enumerate(self.targets):
                pair = extras[:, 2 * k], extras[:, 2 * k + 1]
                frame = target.curves.frame(target.curves.signals(means[k], betweens[k], *pair))
                results.append(work(target, frame, k, more))
            return list(map(stacked, zip(*results, strict=True)))

        xp = namespace_of(self.sums[0])
        return xp.in_row_blocks(of_block, [*self.sums, *by_row], _BLOCK_ROWS)

    def outputs(self, dtype: np.dtype) -> Sequence[Array]:
        """The calibrated mean and variance, `lower` and `upper`."""
        return self._map(lambda target, frame, *_: target.moments_and_ends(frame, dtype))

    def at(self, question: Callable[[Target, Frame, Array], list[Array]], points: Array) -> Array:
        """Asks `Target.quantiles` or `Target.cdf`.

        The points are `[k]` for all rows, `[rows, k]`, or `[rows, k, targets]`.
        """
        rank = len(points.shape)

        def work(target: Target, frame: Frame, k: int, block: Sequence[Array]) -> list[Array]:
            own = points[None] if rank == 1 else block[0] if rank == 2 else block[0][:, :, k]
            return question(target, frame, own)

        return self._map(work, *[points] * (rank > 1))[0]
