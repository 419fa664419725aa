"""The served part of a calibration: a few curves in a row's mean and spread.

With u = log(1 + spread / floor), the basis is 1, u, and ramps between knots of u and of the
mean. Three sets of coefficients on it give the log of the variance, and the lower and upper
bounds in standard deviations. Knots and floor come from the data, so all of it follows a shift
or scale of the target.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

RAMPS = 5  # For each of the two axes.
BASIS_SIZE = 2 + 2 * RAMPS
NUM_PARAMETERS = 1 + 4 * RAMPS + 3 * BASIS_SIZE


class Curves(NamedTuple):
    """One target's parameters."""

    floor: Any
    starts: Any  # [2, RAMPS]: where the ramps of u and of the mean begin
    slopes: Any  # [2, RAMPS]
    coefficients: Any  # [3, BASIS_SIZE]: log variance, lower, upper

    def flat(self) -> np.ndarray:
        return np.concatenate([np.ravel(field) for field in self])

    @classmethod
    def from_flat(cls, flat: tf.Tensor) -> "Curves":
        floor, starts, slopes, coefficients = tf.split(flat, [1, 2 * RAMPS, 2 * RAMPS, -1])
        knots = (tf.reshape(field, [2, RAMPS]) for field in (starts, slopes))
        return cls._make([floor, *knots, tf.reshape(coefficients, [3, BASIS_SIZE])])

    def basis(self, mean: tf.Tensor, spread: tf.Tensor) -> tf.Tensor:
        """`[BASIS_SIZE, rows]`"""
        u = tf.math.log(1 + spread / self.floor)
        axes = tf.stack([u, mean])[:, None]
        ramps = (axes - tf.expand_dims(self.starts, 2)) * tf.expand_dims(self.slopes, 2)
        ramps = tf.reshape(tf.clip_by_value(ramps, 0, 1), [2 * RAMPS, -1])
        return tf.concat([tf.stack([tf.ones_like(u), u]), ramps], axis=0)

    def outputs(self, mean: tf.Tensor, spread: tf.Tensor, bias: tf.Tensor) -> list[tf.Tensor]:
        """Calibrated mean and variance, lower and upper."""
        log_variance, low, high = tf.unstack(self.coefficients @ self.basis(mean, spread), num=3)
        centre, deviation = mean + bias, tf.exp(log_variance / 2)
        bounds = (centre + deviation * side(low, high) for side in (tf.minimum, tf.maximum))
        return [centre, tf.square(deviation), *bounds]


def place_knots(mean: np.ndarray, spread: np.ndarray, floor: float) -> Curves:
    axes = np.stack([np.log1p(spread / floor), mean])
    knots = np.quantile(axes, np.linspace(0.01, 0.99, RAMPS + 1), axis=1).T
    widths = np.diff(knots)
    is_real = widths > 1e-6 * widths.sum(axis=1, keepdims=True)
    return Curves(floor, knots[:, :-1], 1 / np.where(is_real, widths, np.inf), None)
