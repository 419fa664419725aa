"""Checks of arguments that several entry points share."""

import math
import numbers

import numpy as np


def finite_number(name: str, value: object, *, at_least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value) or float(value) < at_least:
        bound = f" and at least {at_least:g}" if math.isfinite(at_least) else ""
        raise ValueError(f"{name} must be finite{bound}, got {value!r}.")
    return float(value)


def whole_number(name: str, value: object, *, at_least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    return int(finite_number(name, value, at_least=at_least))


def fraction(name: str, value: object) -> float:
    if not 0 < (number := finite_number(name, value)) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)
