"""The mean and variance of y, where the trees predict a transform of it (Duan's smearing).

The inverse of a mean is no mean: under a logarithm it is nearer the median. So the inverse is
averaged over the standardised residuals, which a few points with weights stand for.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import tensorflow as tf

from tf_forest_var.core.moments import ratio
from tf_forest_var.core.target_transform import FAR, TargetTransform
from tf_forest_var.stages.calibration.support import Support
from tf_forest_var.util.types import Array

_EDGES = np.array([0.003, 0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98, 0.997])
UNLIMITED = 1e6
POINTS = len(_EDGES) + 1


class Smearing(NamedTuple):
    points: Array  # [POINTS]
    weights: Array  # [POINTS]
    reach: Array  # [2]: the transformed y's range. Beyond it, some inverses are infinite.
    toward_pole: Array  # [1]: how far a point may go, as a share of the way to a pole above it.

    @classmethod
    def none(cls) -> "Smearing":
        return cls(np.zeros(POINTS), np.zeros(POINTS), np.zeros(2), np.array([UNLIMITED]))

    @classmethod
    def of(cls, standardised: np.ndarray, z: np.ndarray) -> "Smearing":
        parts = np.split(np.sort(standardised), (_EDGES * len(z)).round().astype(int))
        weights = np.array([len(part) for part in parts]) / len(z)
        centred = (
            ratio(np.array([part.sum() for part in parts]), weights * len(z)) - standardised.mean()
        )
        stretch = ratio(standardised.std(), np.sqrt(weights @ centred**2))
        points, reach = standardised.mean() + stretch * centred, np.array([z.min(), z.max()])
        return cls(points, weights, reach, np.array([UNLIMITED]))

    def short_of_pole(
        self, transform: TargetTransform, support: Support, mean: Array, variance: Array, z: Array
    ) -> "Smearing":
        """A negative power's inverse has a pole, which real residuals stay short of, and those of
        other rows do not. So the points stop where the means of y come out right on average.
        """
        wanted = np.mean(transform.inverse(z))

        def excess(share: float) -> float:
            limited = self._replace(toward_pole=np.array([share]))
            return float(np.mean(limited.moments(transform, support, mean, variance)[0]) - wanted)

        if not excess(0) < 0 < excess(1):
            return self
        return self._replace(toward_pole=np.array([scipy.optimize.brentq(excess, 0, 1, xtol=1e-3)]))

    def moments(
        self, transform: TargetTransform, support: Support, mean: tf.Tensor, variance: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        deviation = tf.sqrt(variance)
        low = tf.minimum(self.reach[0], mean - deviation)
        high = tf.maximum(self.reach[1], mean + deviation)
        pole = transform.forward(np.float64(FAR))
        high = tf.minimum(high, mean + self.toward_pole * abs(pole - mean))
        y = transform.inverse(tf.clip_by_value(mean + deviation * self.points[:, None], low, high))
        y = tf.clip_by_value(y, support.low, support.high)
        centre = tf.reduce_sum(self.weights[:, None] * y, axis=0)
        return centre, tf.reduce_sum(self.weights[:, None] * tf.square(y - centre), axis=0)
