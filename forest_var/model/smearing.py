"""The mean and variance of y, where the trees predict a transform of it (Duan's smearing).

The inverse of a mean is no mean: under a logarithm it is nearer the median. So the inverse is
averaged over the standardised residuals, which a few points with weights stand for.
"""

from typing import Annotated, NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.support import Support
from forest_var.trees.target_transform import FAR, TargetTransform
from forest_var.types import Array

UNLIMITED = 1e6
POINTS = 10


class Smearing(NamedTuple):
    points: Annotated[Array, POINTS]
    weights: Annotated[Array, POINTS]
    reach: Annotated[Array, 2]  # The transformed y's range. Beyond it, some inverses are infinite.
    toward_pole: Annotated[Array, 1]  # How far a point may go, as a share of the way to a pole.

    @classmethod
    def none(cls) -> "Smearing":
        return cls(np.zeros(POINTS), np.zeros(POINTS), np.zeros(2), np.array([UNLIMITED]))

    def moments(
        self, transform: TargetTransform, support: Support, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        xp = namespace_of(mean)
        deviation = xp.sqrt(variance)
        low = xp.minimum(self.reach[0], mean - deviation)
        high = xp.maximum(self.reach[1], mean + deviation)
        pole = transform.forward(np.array([FAR]))
        high = xp.minimum(high, mean + self.toward_pole * abs(pole - mean))
        y = transform.inverse(xp.clip(mean + deviation * self.points[:, None], low, high))
        y = xp.clip(y, support.low, support.high)
        centre = xp.sum(self.weights[:, None] * y, axis=0)
        return centre, xp.sum(self.weights[:, None] * xp.square(y - centre), axis=0)
