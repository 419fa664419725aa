"""The calibrated outputs, quantiles and probabilities of some rows, from the sums of their walk."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of, stacked, unstacked
from forest_var.model.basis import values_of
from forest_var.model.calibration import levels_in
from forest_var.model.curves import Curves, Frame
from forest_var.model.levels import QuantileFunction
from forest_var.model.masses import Stretched
from forest_var.model.noise_trees import RUNS, TERMS, WIDTH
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

    def _ask(
        self, frame: Frame, question: Callable[[QuantileFunction | Stretched], Array]
    ) -> Array:
        (coverage, grid, _), masses = levels_in(self.record), self.curves.masses
        function = QuantileFunction.through(
            grid, self.curves.at_levels(frame), coverage, frame.ends
        )

        def with_masses() -> Array:
            used = masses.in_use()
            curves = values_of(used.curves, frame.products, frame.noise)
            return question(Stretched.of(function, used, curves, coverage))

        xp = namespace_of(frame.mean)
        return xp.choose(masses.used > 0, with_masses, lambda: question(function))

    def quantiles(self, frame: Frame, levels: Array) -> list[Array]:
        continuous = self._ask(frame, lambda function: function.quantile(levels))
        return [self.curves.support.rounded(self.transform.inverse(continuous))]

    def cdf(self, frame: Frame, thresholds: Array) -> list[Array]:
        own = self.curves.support.greatest_at_most(thresholds)
        scaled = namespace_of(own).where(abs(own) < FAR, self.transform.forward(own), own)
        return [self._ask(frame, lambda function: function.cdf(scaled))]


class CalibratedRows(NamedTuple):
    """In the results, several targets add a last axis."""

    targets: Sequence[Target]
    # A `Summary`'s mean, variance between trees and extra means, and any of noise trees.
    sums: Sequence[Array]

    @np.errstate(all="ignore")
    def _map(
        self, work: Callable[[Target, Frame, int, Sequence[Array]], list[Array]], *by_row: Array
    ) -> Sequence[Array]:
        count, xp, of_noise = len(self.targets), namespace_of(self.sums[0]), len(self.sums) - 3

        def of_block(mean: Array, between: Array, extras: Array, *more: Array) -> list[Array]:
            means, betweens, results = unstacked(mean, count), unstacked(between, count), []
            for k, target in enumerate(self.targets):
                pair = extras[:, 2 * k], extras[:, 2 * k + 1]
                terms = slice(first := k * RUNS * WIDTH, first + TERMS)
                noise = xp.transpose(more[0][:, terms]) if of_noise else None
                signals = target.curves.signals(noise, means[k], betweens[k], *pair)
                results.append(work(target, target.curves.frame(signals), k, more[of_noise:]))
            return list(map(stacked, zip(*results, strict=True)))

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
