"""Checks of arguments that several entry points share."""

import contextlib
import math
import numbers
from types import TracebackType

import numpy as np
import tensorflow as tf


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


def refuse_if(
    is_bad: tf.Tensor, template: str, *values: tf.Tensor
) -> contextlib.AbstractContextManager:
    """Raises, or in a graph gives a scope whose ops wait for the check. Values fill each `\\0`."""
    return refuse_with(is_bad, tf.strings.format(template, values, placeholder="\0"))


def refuse_with(is_bad: tf.Tensor, message: tf.Tensor) -> contextlib.AbstractContextManager:
    if tf.executing_eagerly() and is_bad:
        raise ValueError(message.numpy().decode())
    return tf.control_dependencies([tf.Assert(~is_bad, [message])])


class value_errors(contextlib.AbstractContextManager):
    """Eager callers get ValueError for bad input, whether Python or a kernel found it."""

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, tf.errors.InvalidArgumentError):
            raise ValueError(error.message) from None
