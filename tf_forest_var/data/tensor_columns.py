"""Reads tensors as numbers or category codes, in stock TensorFlow ops."""

import re

import numpy as np
import tensorflow as tf

from tf_forest_var.core.schema import CATEGORY_BASE, Categories
from tf_forest_var.util import checks

# Stands for an absent value of an integer category.
MISSING_INTEGER = np.iinfo(np.int64).min
_INTEGER_WORD = re.compile(rb"0|-?[1-9][0-9]{0,18}")


def _refuse_half_precision(name: str, values: tf.Tensor) -> None:
    if values.dtype in (tf.float16, tf.bfloat16):
        raise TypeError(
            f"{name} is a tensor of {values.dtype.name}, whose rounding sends rows to the wrong "
            "leaves. Under mixed precision, give the layers and models ahead of this one "
            'dtype="float32". If the features really have that type, cast them to float32.'
        )


def as_numbers(name: str, values: tf.Tensor, wanted: str) -> tf.Tensor:
    dtype = values.dtype
    if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        raise TypeError(f"{name} must hold numbers, got a tensor of {dtype.name}.")
    _refuse_half_precision(name, values)
    return tf.cast(values, wanted)


def as_whole_numbers(name: str, values: tf.Tensor) -> tf.Tensor:
    """Casts to int64, with MISSING_INTEGER for NaN."""
    if values.dtype.is_integer:
        return tf.cast(values, tf.int64)
    if not values.dtype.is_floating:
        raise TypeError(f"{name} must hold integers, got a tensor of {values.dtype.name}.")
    _refuse_half_precision(name, values)
    is_missing = tf.math.is_nan(values)
    fractions = tf.boolean_mask(values, ~is_missing & (values != tf.round(values)))
    template = f"{name} must hold whole numbers, got \0."
    with checks.refuse_if(tf.size(fractions) > 0, template, fractions[:1]):
        return tf.where(is_missing, np.int64(MISSING_INTEGER), tf.cast(values, tf.int64))


def _table(codes: dict, key_dtype: tf.DType) -> tf.lookup.StaticHashTable:
    values = np.array(list(codes.values()), np.float32) + CATEGORY_BASE
    initializer = tf.lookup.KeyValueTensorInitializer(tf.constant(list(codes), key_dtype), values)
    return tf.lookup.StaticHashTable(initializer, np.float32(CATEGORY_BASE))


class CategoryTables(tf.Module):
    """One column's vocabulary, keyed by string and by integer."""

    def __init__(self, categories: Categories) -> None:
        super().__init__()
        codes = categories.codes
        spelled = ((int(w), code) for w, code in codes.items() if _INTEGER_WORD.fullmatch(w))
        by_integer = {number: code for number, code in spelled if abs(number) < 2**63}
        self.by_string = _table(codes, tf.string)
        self.by_integer = _table(by_integer | {MISSING_INTEGER: categories.missing_code}, tf.int64)

    def as_codes(self, name: str, column: tf.Tensor) -> tf.Tensor:
        if column.dtype.is_bool:
            column = tf.where(column, "true", "false")
        if column.dtype == tf.string:
            return self.by_string.lookup(column)
        return self.by_integer.lookup(as_whole_numbers(name, column))
