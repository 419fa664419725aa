"""The functions of a row's signals of which every fitted curve is a weighted sum.

There are three axes: the mean, u = log(1 + spread / floor), and the local bias in units of
√(spread + floor). Each has ramps between knots at its quantiles. A curve is piecewise linear along
u and along the bias, and changes its shape with the mean. Knots and floor come from the data, so
all of it follows a shift or scale of the target.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.stages.calibration.evidence import Signals
from tf_forest_var.util.types import Array

RAMPS = 5
# A curve has a coefficient for each product of a factor in the mean (1, and its ramps) and a
# factor in the other axes (1, u, the ramps of u, and those of the bias).
SHAPE = (1 + RAMPS, 2 + 2 * RAMPS)
FACTORS = sum(SHAPE)
# Leaving a row out moves its signals a little, against its own residual. Where many rows share the
# same leaves, a narrow ramp would learn just that. The first is in local standard deviations.
_LEAST_WIDTHS = (0.3, 0.2, 0.15)
_LARGEST_U = 1536.0  # No two float64 differ by more. It makes u itself one long ramp.


def coefficients(of_u: np.ndarray, of_mean: np.ndarray | float = 0) -> np.ndarray:
    """The curve that has `of_u` for 1, u and perhaps u's ramps, and `of_mean` for the mean's."""
    curve = np.zeros(SHAPE)
    curve[0, : len(of_u)], curve[1:, 0] = of_u, of_mean
    return curve


class Basis(NamedTuple):
    floor: Array  # [1]. All trees can agree and still be wrong, so a spread of 0 is not believed.
    origin: Array  # [1]: a typical mean.
    ramps: Array  # [FACTORS, 4]: each factor before clipping, as a linear function of the axes.

    @classmethod
    def of_knots(
        cls, floor: float, origin: float, starts: np.ndarray, slopes: np.ndarray
    ) -> "Basis":
        """`starts` and `slopes` are `[3, RAMPS]`: for the mean less `origin`, u and the bias."""

        def of_axis(axis: int, start: np.ndarray, slope: np.ndarray) -> np.ndarray:
            rows = np.zeros((len(start), 4))
            rows[:, 0], rows[:, 1 + axis] = -(start + (axis == 1) * np.log(floor)) * slope, slope
            return rows

        one, u = [[1, 0, 0, 0]], of_axis(1, np.zeros(1), np.array([1 / _LARGEST_U]))
        mean, *others = map(of_axis, range(3), starts, slopes)
        # Scaled by 6, because relu6 clips in one op.
        return cls(
            np.array([floor]), np.array([origin]), 6 * np.vstack([one, mean, one, u, *others])
        )

    @classmethod
    def placed_in(cls, signals: Signals, least_floor: float) -> "Basis":
        mean, spread, bias = map(np.asarray, signals)
        floor = 0.3 * np.median(spread) + 1e-3 * np.mean(spread) + least_floor
        origin = float(np.median(mean))
        axes = np.stack([mean - origin, np.log1p(spread / floor), bias / np.sqrt(spread + floor)])
        knots = np.quantile(axes, np.linspace(0.01, 0.99, RAMPS + 1), axis=1).T
        widths, deviation = np.diff(knots), np.sqrt(spread + floor)
        least = np.outer(_LEAST_WIDTHS, np.ones(RAMPS))
        by_mean = np.array_split(deviation[np.argsort(mean)], RAMPS)
        least[0] *= [np.median(part if len(part) else deviation) for part in by_mean]
        added = np.maximum(least - widths, 0)
        return cls.of_knots(floor, origin, knots[:, :-1] - added / 2, 1 / (widths + added))

    def factors(self, signals: Signals) -> list[tf.Tensor]:
        """`[SHAPE[0], rows]` and `[SHAPE[1], rows]`, in the units of `served`."""
        spread = tf.add(signals.spread, self.floor)
        axes = [signals.mean - self.origin, tf.math.log(spread), signals.bias / tf.sqrt(spread)]
        clipped = tf.nn.relu6(tf.matmul(self.ramps, tf.stack([tf.ones_like(spread), *axes])))
        return tf.split(clipped, SHAPE)

    def plain_factors(self, signals: Signals) -> tuple[np.ndarray, np.ndarray]:
        """The same with 1, u and ramps from 0 to 1, as `coefficients` has them."""
        of_mean, others = (factor.numpy() / 6 for factor in self.factors(signals))
        others[1] *= _LARGEST_U
        return of_mean, others


def served(curves: np.ndarray) -> np.ndarray:
    """Turns `[curves, *SHAPE]` coefficients of the plain factors into what `evaluate` takes."""
    units = np.full(SHAPE[1], 1 / 36)
    units[1] *= _LARGEST_U
    return (curves * units).reshape(-1, SHAPE[1])


def evaluate(curves: Array, factors: list[tf.Tensor]) -> tf.Tensor:
    """`[curves, rows]`"""
    of_mean, others = factors
    shape = [tf.shape(curves)[0] // SHAPE[0], SHAPE[0], tf.shape(others)[1]]
    return tf.reduce_sum(tf.reshape(tf.matmul(curves, others), shape) * of_mean, axis=1)
