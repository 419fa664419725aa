"""Lets an array and a tensor share their memory, and wraps stock ops."""

import contextlib
from types import TracebackType

import numpy as np
import tensorflow as tf


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """Copies, unless the array is what `np.asarray` made of a tensor."""
    owner: tf.Tensor = getattr(array.base, "obj", None)
    is_same = (
        isinstance(owner, tf.Tensor) and array.flags.c_contiguous and owner.shape == array.shape
    )
    return owner if is_same and owner.dtype == array.dtype else tf.convert_to_tensor(array)


def shared(array: np.ndarray) -> np.ndarray:
    """The same values, in memory that ops can read without a copy."""
    with tf.device("CPU:0"):
        return np.asarray(as_tensor(array))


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
