"""NumPy's functions for tensors, as far as the served arithmetic calls them."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from forest_var.arrays import Namespace, namespace_of
from tf_forest_var.graphs.row_blocks import map_row_blocks

_RENAMED = {
    "bitwise_xor": tf.bitwise.bitwise_xor,
    "right_shift": tf.bitwise.right_shift,
    "arange": tf.range,
    "asarray": tf.convert_to_tensor,
    "clip": tf.clip_by_value,
    "isnan": tf.math.is_nan,
    "mean": tf.reduce_mean,
    "sum": tf.reduce_sum,
}


def refuse_if(is_bad: tf.Tensor, message: tf.Tensor) -> contextlib.AbstractContextManager:
    """Raises, or in a graph gives a scope whose ops wait for the check."""
    if tf.executing_eagerly() and is_bad:
        raise ValueError(message.numpy().decode())
    return tf.control_dependencies([tf.Assert(~is_bad, [message])])


def formatted(template: str, *values: tf.Tensor) -> tf.Tensor:
    """The values fill each `\\0`."""
    return tf.strings.format(template, values, placeholder="\0")


class _Tensors(Namespace):
    def __getattr__(self, name: str) -> Callable[..., tf.Tensor]:
        return _RENAMED.get(name) or getattr(tf.math, name, None) or getattr(tf, name)

    relu6 = staticmethod(tf.nn.relu6)
    erfc = staticmethod(tf.math.erfc)
    with_shape = staticmethod(tf.ensure_shape)

    def astype(self, values: tf.Tensor, dtype: type) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(values), dtype)

    def take(self, table: tf.Tensor, places: tf.Tensor, axis: int) -> tf.Tensor:
        """Along the first axis. This takes two thirds of the time of tf.gather."""
        return tf.raw_ops.GatherNd(params=table, indices=places[..., None])

    def split(self, values: tf.Tensor, ends: Sequence[int]) -> list[tf.Tensor]:
        return tf.split(values, [*np.diff([0, *ends]), -1])

    def searchsorted(self, rising: tf.Tensor, values: tf.Tensor, side: str = "left") -> tf.Tensor:
        found = tf.searchsorted(rising, tf.reshape(values, [-1]), side)
        return tf.reshape(found, tf.shape(values))

    def count_at_most(self, rising: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        by_row = tf.broadcast_to(values, [tf.shape(rising)[0], tf.shape(values)[1]])
        return tf.searchsorted(rising, by_row, "right")

    def nextafter(self, values: tf.Tensor, toward: tf.Tensor) -> tf.Tensor:
        """TensorFlow's own takes no 16-bit floats."""
        bits = tf.bitcast(values, tf.int32 if values.dtype.size == 4 else tf.int16)
        one = tf.ones([], bits.dtype)
        return tf.bitcast(bits + tf.where((toward > 0) == (bits >= 0), one, -one), values.dtype)

    def choose[T](self, flag: tf.Tensor, if_set: Callable[[], T], otherwise: Callable[[], T]) -> T:
        if not isinstance(flag, tf.Tensor):  # An export's curves are constants.
            return super().choose(flag, if_set, otherwise)
        return tf.cond(tf.reshape(flag, []), if_set, otherwise)

    def checked(self, values: tf.Tensor, is_bad: tf.Tensor, rule: str) -> tf.Tensor:
        flat, first = tf.reshape(values, [-1]), tf.where(tf.reshape(is_bad, [-1]))[:1, 0]
        with refuse_if(tf.size(first) > 0, formatted(f"{rule}, got \0.", tf.gather(flat, first))):
            return tf.identity(values)

    def in_row_blocks(
        self, work: Callable[..., Sequence[tf.Tensor]], arrays: Sequence[tf.Tensor], block_rows: int
    ) -> Sequence[tf.Tensor]:
        if not tf.executing_eagerly():
            return map_row_blocks(work, arrays, block_rows)
        return super().in_row_blocks(
            work, arrays, 64 * block_rows
        )  # Each eager op is slow to start.


_TENSORS = _Tensors()
namespace_of.register(tf.Tensor, lambda _: _TENSORS)
