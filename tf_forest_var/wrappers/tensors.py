"""Lets an array and a tensor share their memory, and wraps stock ops."""

import contextlib
import weakref
from types import TracebackType

import numpy as np
import tensorflow as tf

_OWNERS: dict[int, tf.Tensor] = {}  # By the id of each living array that `shared` has made.


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """Copies, unless the array came from `shared`."""
    return _OWNERS[id(array)] if id(array) in _OWNERS else tf.convert_to_tensor(array)


def shared(array: np.ndarray) -> np.ndarray:
    """The same values, read-only and in memory that ops can read without a copy."""
    if id(array) in _OWNERS:
        return array
    with tf.init_scope(), tf.device("CPU:0"):
        tensor = tf.convert_to_tensor(array)
    _OWNERS[id(view := np.asarray(tensor))] = tensor
    weakref.finalize(view, _OWNERS.pop, id(view))
    return view


def row_hashes(matrix: np.ndarray) -> np.ndarray:
    """One int64 for each row. Some are stored, so they must not change between releases."""
    return np.asarray(tf.fingerprint(matrix)).view(np.int64)[:, 0]


def files_in(folder: str) -> list[str]:
    """Also on the object stores that TensorFlow reads. Empty if it is no folder."""
    return tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []


class value_errors(contextlib.AbstractContextManager):
    """Eager callers get ValueError for bad input, whether Python or a kernel found it."""

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, tf.errors.InvalidArgumentError):
            raise ValueError(error.message) from None
