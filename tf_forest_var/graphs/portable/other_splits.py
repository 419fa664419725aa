"""Splits on sets of categories and on projections, in stock TensorFlow ops."""

import tensorflow as tf

from forest_var.trees.packed_forest import TERM_WORDS
from tf_forest_var.graphs.portable.keys import look_up, ordered_keys

_CATEGORY_MASK = 0x7FFFFF
_and, _shift_right = tf.bitwise.bitwise_and, tf.bitwise.right_shift


def is_in_set(pool: tf.Tensor, is_set: tf.Tensor, start: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """1 or 0. `is_set` is 1 where the flags begin at the pool's word `start`, and otherwise 0."""
    place = tf.minimum(
        (start + _shift_right(_and(key, _CATEGORY_MASK), 5)) * is_set, tf.size(pool, tf.int64) - 1
    )
    word = tf.cast(look_up(pool[:, None], place), tf.int64)
    return _and(_shift_right(word, _and(key, 31)), 1)


def projects(
    pool: tf.Tensor,
    values: tf.Tensor,
    head: tf.Tensor,
    row_start: tf.Tensor,
    missing_is_positive: tf.Tensor,
) -> tf.Tensor:
    """Adds the terms one at a time, since a reduction could round differently."""
    terms = tf.gather(pool, head + 1)

    def add_term(term: tf.Tensor, total: tf.Tensor, lacks_value: tf.Tensor) -> tuple:
        is_real = term < terms
        at = tf.where(is_real, head + 2 + term * TERM_WORDS, 0)
        slot, weight, replacement = (tf.gather(pool, at + word) for word in range(TERM_WORDS))
        value = tf.gather(values, row_start + tf.where(is_real, slot, 0))
        value = tf.where(tf.math.is_nan(value), tf.bitcast(replacement, tf.float32), value)
        total += tf.where(is_real, tf.bitcast(weight, tf.float32) * value, 0.0)
        return term + 1, total, lacks_value | (is_real & tf.math.is_nan(value))

    most = tf.reduce_max(terms)
    start = (0, tf.zeros_like(head, tf.float32), tf.zeros_like(head, tf.bool))
    _, total, lacks_value = tf.while_loop(lambda term, *_: term < most, add_term, start)
    passes = ordered_keys(total, tf.int32.min) > tf.cast(
        tf.bitwise.bitwise_xor(tf.gather(pool, head), tf.int32.min), tf.int64
    )
    return tf.where(lacks_value, missing_is_positive, passes)
