"""The served part of one target's calibration.

calibrated mean = mean + offset + slope · (mean − origin) + bias_weight · bias
quantile = location + scale · curve of that level, rounded to the target's support

The location is the calibrated mean, and the scale √(spread + floor). For very heavy tails, where
both follow single outliers, the location is a constant anchor, and the scale y's typical distance
from it.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.stages.calibration.basis import FACTORS, SHAPE, Basis, evaluate
from tf_forest_var.stages.calibration.evidence import Signals
from tf_forest_var.stages.calibration.smearing import POINTS, Smearing
from tf_forest_var.stages.calibration.support import CELLS, Support
from tf_forest_var.util.types import Array

CURVE_SIZE = SHAPE[0] * SHAPE[1]
_MAIN_CURVES = 4
_SIZES = (
    1,
    1,
    FACTORS * 4,
    *[CELLS] * 3,
    1,
    POINTS,
    POINTS,
    2,
    *[1] * 8,
    _MAIN_CURVES * CURVE_SIZE,
)


def num_parameters(levels: int) -> int:
    return sum(_SIZES) + levels * CURVE_SIZE


class Frame(NamedTuple):
    """What the curves say of some rows."""

    factors: list[tf.Tensor]
    mean: tf.Tensor
    variance: tf.Tensor
    location: tf.Tensor
    scale: tf.Tensor
    ends: tf.Tensor  # [2, rows]: of the interval, before rounding to the support.


class Curves(NamedTuple):
    basis: Basis
    support: Support  # In y's own units. All else is on the scale of the trees.
    smearing: Smearing
    of_residuals: Array  # [1]: 1 if the spread is that of residuals, 0 if of leaves and trees.
    offset: Array  # [1]
    slope: Array  # [1]
    bias_weight: Array  # [1]
    follows_mean: Array  # [1]: 1 if the location is the calibrated mean, 0 if `anchor`.
    anchor: Array  # [1]
    growth: Array  # [1]: of the scale, for each unit by which the mean lies above the anchor.
    main: Array  # The logarithms of variance and scale, and the interval's two curves.
    of_levels: Array

    def flat(self) -> np.ndarray:
        parts = (*self.basis, *self.support, *self.smearing, *self[3:])
        return np.concatenate([np.ravel(part) for part in parts])

    @classmethod
    def from_flat(cls, flat: Array) -> "Curves":
        floor, origin, ramps, *rest, main, of_levels = tf.split(flat, [*_SIZES, -1])
        basis = Basis(floor, origin, tf.reshape(ramps, [FACTORS, 4]))
        main, of_levels = (tf.reshape(curves, [-1, SHAPE[1]]) for curves in (main, of_levels))
        support, smearing = Support._make(rest[:4]), Smearing._make(rest[4:8])
        return cls._make([basis, support, smearing, *rest[8:], main, of_levels])

    def frame(self, signals: Signals) -> Frame:
        factors = self.basis.factors(signals)
        logarithms, bounds = tf.split(evaluate(self.main, factors), 2)
        variance, scale = tf.unstack(tf.exp(logarithms), 2)
        drift = self.offset + self.slope * (signals.mean - self.basis.origin)
        mean = signals.mean + (drift + self.bias_weight * signals.bias)
        location = tf.where(tf.cast(self.follows_mean, tf.bool), mean, self.anchor)
        scale *= 1 + self.growth * tf.nn.relu(signals.mean - self.anchor)
        first, second = tf.unstack(location + scale * bounds, 2)
        ends = tf.stack([tf.minimum(first, second), tf.maximum(first, second)])
        return Frame(factors, mean, variance, location, scale, ends)

    def at_levels(self, frame: Frame) -> tf.Tensor:
        """`[levels, rows]`, before they are put in order and rounded to the support."""
        return frame.location + frame.scale * evaluate(self.of_levels, frame.factors)
