"""The served part of one target's calibration.

calibrated mean = mean + offset + slope · (mean − origin) + bias_weight · bias
                  + (noise_weights · noise terms) · √(spread + floor)
quantile = location + scale · curve of that level, rounded to the target's support

The location is the calibrated mean, and the scale √(spread + floor) · exp(size), where
size is a term of the noise trees. For very heavy tails, where
both follow single outliers, the location is a constant anchor, and the scale y's typical distance
from it.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple, get_args, get_type_hints

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.basis import WIDTH, Basis, products, values_of
from forest_var.model.masses import Masses
from forest_var.model.noise_trees import TERMS
from forest_var.model.smearing import Smearing
from forest_var.model.spread import OF_LEAVES, OF_RESIDUALS, Signals
from forest_var.model.support import Support
from forest_var.types import Array

UNMEASURED = -1.0


class Frame(NamedTuple):
    """What the curves say of some rows."""

    products: Array
    noise: Array | None
    mean: Array
    variance: Array
    location: Array
    scale: Array
    ends: Array  # [2, rows]: of the interval, before rounding to the support.


class Curves(NamedTuple):
    """Each array is annotated with its shape. They are stored end to end, in this order."""

    basis: Basis
    support: Support  # In y's own units. All else is on the scale of the trees.
    smearing: Smearing
    masses: Masses
    of_residuals: Annotated[Array, 1]  # 1 for the spread `OF_RESIDUALS`, and 0 for `OF_LEAVES`.
    offset: Annotated[Array, 1]
    slope: Annotated[Array, 1]
    bias_weight: Annotated[Array, 1]
    noise_weights: Annotated[Array, 1, TERMS]
    correlation: Annotated[Array, 1]  # Of the normal scores within a group, or `UNMEASURED`.
    follows_mean: Annotated[Array, 1]  # 1 if the location is the calibrated mean, 0 if `anchor`.
    anchor: Annotated[Array, 1]
    growth: Annotated[Array, 1]  # Of the scale, for each unit of the mean above the anchor.
    # Four curves: the logarithms of variance and scale, and the interval's two ends.
    main: Annotated[Array, 4, WIDTH]
    of_levels: Annotated[Array, -1, WIDTH]

    def flat(self) -> np.ndarray:
        parts = (*self.basis, *self.support, *self.smearing, *self.masses, *self[4:])
        return np.concatenate([np.ravel(part) for part in parts])

    @classmethod
    def from_flat(cls, flat: Array) -> "Curves":
        xp, shapes = namespace_of(flat), _SHAPES
        parts = xp.split(flat, list(itertools.accumulate(map(math.prod, shapes[:-1]))))
        pairs = zip(parts, shapes, strict=True)
        arrays = (part if len(shape) == 1 else xp.reshape(part, shape) for part, shape in pairs)
        basis, support = _filled(Basis, arrays), _filled(Support, arrays)
        return cls(basis, support, _filled(Smearing, arrays), _filled(Masses, arrays), *arrays)

    def signals(self, noise: Array | None, mean: Array, *sums: Array) -> Signals:
        """After `noise`, it takes what a `Spread` does."""
        spread, bias = namespace_of(mean).choose(
            self.of_residuals > 0,
            lambda: OF_RESIDUALS.signals(mean, *sums)[1:3],
            lambda: OF_LEAVES.signals(mean, *sums)[1:3],
        )
        return Signals(mean, spread, bias, noise)

    @np.errstate(all="ignore")
    def frame(self, signals: Signals) -> Frame:
        xp, terms = namespace_of(signals.mean), products(self.basis.factors(signals))
        main = values_of(self.main, terms, noise := signals.noise)
        variance, scale = xp.exp(main[0]), xp.exp(main[1])
        drift = self.offset + self.slope * (signals.mean - self.basis.origin)
        if noise is not None:
            deviation = xp.sqrt(signals.spread + self.basis.floor)
            drift = drift + xp.matmul(self.noise_weights, noise)[0] * deviation
        mean = signals.mean + (drift + self.bias_weight * signals.bias)
        location = xp.where(self.follows_mean > 0, mean, self.anchor)
        scale = scale * (1 + self.growth * xp.maximum(signals.mean - self.anchor, 0.0))
        first, second = location + scale * main[2], location + scale * main[3]
        ends = xp.stack([xp.minimum(first, second), xp.maximum(first, second)])
        return Frame(terms, noise, mean, variance, location, scale, ends)

    def at_levels(self, frame: Frame) -> Array:
        """`[levels, rows]`, before they are put in order and rounded to the support."""
        return frame.location + frame.scale * values_of(self.of_levels, *frame[:2])


def _shapes(kind: type) -> list[tuple[int, ...]]:
    hints = get_type_hints(kind, include_extras=True).values()
    return [s for h in hints for s in (_shapes(h) if isinstance(h, type) else [get_args(h)[1:]])]


_SHAPES = _shapes(Curves)


def _filled[T: (Basis, Support, Smearing, Masses)](kind: type[T], arrays: Iterator[Array]) -> T:
    return kind(*itertools.islice(arrays, len(kind._fields)))


def num_parameters(levels: int) -> int:
    return sum(map(math.prod, _SHAPES[:-1])) + levels * WIDTH
