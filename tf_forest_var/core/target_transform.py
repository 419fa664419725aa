"""The rising function by which y was transformed before a model was trained on it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.util.types import Array

FAR = 1e300  # Stands for infinity, since stored values are finite.


def _powered(logarithm: tf.Tensor, power: float) -> tf.Tensor:
    return tf.math.expm1(power * logarithm) / power if power else logarithm


def _logarithm(powered: tf.Tensor, power: float) -> tf.Tensor:
    """Undoes `_powered`, and is infinite beyond its range."""
    return tf.math.log1p(tf.maximum(power * powered, -1.0)) / power if power else powered


class Step(NamedTuple):
    """z = (f(y − shift) − centre) / scale, where f is none, or Box–Cox or Yeo–Johnson's."""

    family: str = "none"
    power: float = 1.0
    shift: float = 0.0
    centre: float = 0.0
    scale: float = 1.0

    def forward(self, y: tf.Tensor) -> tf.Tensor:
        y -= self.shift
        if self.family == "box-cox":
            y = _powered(tf.math.log(tf.maximum(y, 0.0)), self.power)
        elif self.family == "log1p":
            y = tf.math.log1p(tf.maximum(y, -1.0))
        elif self.family == "yeo-johnson":
            size = tf.math.log1p(abs(y))
            y = tf.where(y >= 0, _powered(size, self.power), -_powered(size, 2 - self.power))
        return (y - self.centre) / self.scale

    def inverse(self, z: tf.Tensor) -> tf.Tensor:
        z = z * self.scale + self.centre
        if self.family == "box-cox":
            z = tf.exp(_logarithm(z, self.power))
        elif self.family == "log1p":
            z = tf.math.expm1(z)
        elif self.family == "yeo-johnson":
            above, below = (
                tf.math.expm1(_logarithm(abs(z), p)) for p in (self.power, 2 - self.power)
            )
            z = tf.where(z >= 0, above, -below)
        return z + self.shift


@dataclasses.dataclass(frozen=True)
class TargetTransform:
    """Takes y to the scale of the trees, by steps in this order."""

    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for step in self.steps:
            is_known = step.family in ("none", "log1p", "box-cox", "yeo-johnson")
            if not (is_known and all(map(math.isfinite, step[1:])) and step.scale > 0):
                raise ValueError(f"the target's transform {step} is not a rising function")

    def __bool__(self) -> bool:
        return bool(self.steps)

    def forward(self, y: Array) -> tf.Tensor:
        """Values outside its domain become those at the domain's end."""
        y = tf.convert_to_tensor(y, tf.float64)
        for step in self.steps:
            y = step.forward(y)
        return tf.clip_by_value(y, -FAR, FAR) if self else y

    def inverse(self, z: Array) -> tf.Tensor:
        z = tf.convert_to_tensor(z, tf.float64)
        for step in reversed(self.steps):
            z = step.inverse(z)
        return tf.clip_by_value(z, -FAR, FAR) if self else z


Transforms = tuple[TargetTransform, ...]  # One for each target, or none at all.


def to_model_scale(transforms: Sequence[TargetTransform], y: np.ndarray, name: str) -> np.ndarray:
    """`y` is `[rows, targets]`."""
    if not transforms:
        return y
    z = np.stack([t.forward(column) for t, column in zip(transforms, y.T, strict=True)], axis=1)
    back = np.asarray(to_own_scale(transforms, z))
    is_outside = (abs(z) == FAR) | (abs(back - y) > 1e-3 * (abs(y) + abs(y).mean(axis=0)))
    if len(y) and is_outside.any():
        raise ValueError(
            f"{name} must lie within the domain of the model's target transform, got "
            f"{y[is_outside][0]}."
        )
    return z


def to_own_scale(transforms: Sequence[TargetTransform], z: Array) -> tf.Tensor:
    """With several targets, they are the last axis."""
    if len(transforms) < 2:
        return transforms[0].inverse(z) if transforms else z
    return tf.stack([transform.inverse(z[..., k]) for k, transform in enumerate(transforms)], -1)
