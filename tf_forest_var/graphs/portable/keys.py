"""What the stock-op walks share."""

import tensorflow as tf


def ordered_keys(values: tf.Tensor, missing: int) -> tf.Tensor:
    """int64 in the order of the floats, which no FPU mode can compare otherwise."""
    bits = tf.bitcast(values, tf.int32 if values.dtype == tf.float32 else tf.int64)
    sign = tf.bitwise.right_shift(bits, 8 * bits.dtype.size - 1)
    keys = tf.cast(
        tf.bitwise.bitwise_xor(bits, tf.bitwise.bitwise_and(sign, bits.dtype.max)), tf.int64
    )
    return tf.where(tf.math.is_nan(values), tf.constant(missing, tf.int64), keys)


def look_up(table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`indices` has a last axis of 1. This takes two thirds of the time of tf.gather."""
    return tf.raw_ops.GatherNd(params=table, indices=indices)
