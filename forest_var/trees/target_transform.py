"""The rising function by which y was transformed before a model was trained on it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of, stacked, unstacked
from forest_var.types import Array

FAR = 1e300  # Stands for infinity, since stored values are finite.


def _powered(logarithm: Array, power: float) -> Array:
    return namespace_of(logarithm).expm1(power * logarithm) / power if power else logarithm


def _logarithm(powered: Array, power: float) -> Array:
    """Undoes `_powered`, and is infinite beyond its range."""
    xp = namespace_of(powered)
    return xp.log1p(xp.maximum(power * powered, -1.0)) / power if power else powered


class Step(NamedTuple):
    """z = (f(y − shift) − centre) / scale, where f is none, or Box–Cox or Yeo–Johnson's."""

    family: str = "none"
    power: float = 1.0
    shift: float = 0.0
    centre: float = 0.0
    scale: float = 1.0

    def forward(self, y: Array) -> Array:
        xp, y = namespace_of(y), y - self.shift
        if self.family == "box-cox":
            y = _powered(xp.log(xp.maximum(y, 0.0)), self.power)
        elif self.family == "log1p":
            y = xp.log1p(xp.maximum(y, -1.0))
        elif self.family == "yeo-johnson":
            size = xp.log1p(abs(y))
            y = xp.where(y >= 0, _powered(size, self.power), -_powered(size, 2 - self.power))
        return (y - self.centre) / self.scale

    def inverse(self, z: Array) -> Array:
        xp, z = namespace_of(z), z * self.scale + self.centre
        if self.family == "box-cox":
            z = xp.exp(_logarithm(z, self.power))
        elif self.family == "log1p":
            z = xp.expm1(z)
        elif self.family == "yeo-johnson":
            above, below = (xp.expm1(_logarithm(abs(z), p)) for p in (self.power, 2 - self.power))
            z = xp.where(z >= 0, above, -below)
        return z + self.shift


@dataclasses.dataclass(frozen=True)
class TargetTransform:
    """Takes y to the scale of the trees, by steps in this order."""

    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        for step in self.steps:
            is_known = step.family in ("none", "log1p", "box-cox", "yeo-johnson")
            if not (is_known and all(map(math.isfinite, step[1:])) and step.scale > 0):
                raise ValueError(f"the target's transform {step} is not an increasing function")

    def __bool__(self) -> bool:
        return bool(self.steps)

    @np.errstate(all="ignore")
    def forward(self, y: Array) -> Array:
        """Values outside its domain become those at the domain's end."""
        for step in self.steps:
            y = step.forward(y)
        return namespace_of(y).clip(y, -FAR, FAR) if self else y

    @np.errstate(all="ignore")
    def inverse(self, z: Array) -> Array:
        for step in reversed(self.steps):
            z = step.inverse(z)
        return namespace_of(z).clip(z, -FAR, FAR) if self else z


Transforms = tuple[TargetTransform, ...]  # One for each target, or none at all.


def to_model_scale(transforms: Sequence[TargetTransform], y: np.ndarray, name: str) -> np.ndarray:
    """`y` is `[rows, targets]`."""
    if not transforms:
        return y
    z = np.stack([t.forward(column) for t, column in zip(transforms, y.T, strict=True)], axis=1)
    back = to_own_scale(transforms, z)
    is_outside = (abs(z) == FAR) | (abs(back - y) > 1e-3 * (abs(y) + abs(y).mean(axis=0)))
    if len(y) and is_outside.any():
        raise ValueError(
            f"{name} must lie within the domain of the model's target transform, got "
            f"{y[is_outside][0]}."
        )
    return z


def to_own_scale(transforms: Sequence[TargetTransform], z: Array) -> Array:
    """With several targets, they are the last axis."""
    columns = zip(transforms, unstacked(z, len(transforms) or 1), strict=False)
    return (
        stacked([transform.inverse(column) for transform, column in columns]) if transforms else z
    )
