"""Encodes features that are tensors, in stock TensorFlow ops."""

import re

import numpy as np
import pandas as pd
import tensorflow as tf

from forest_var.arrays import namespace_of, stacked
from forest_var.inputs.containers import with_width
from forest_var.inputs.encoding import Encoder
from forest_var.trees.ensemble import Trees
from forest_var.trees.schema import CATEGORY_BASE, Categories, Schema
from forest_var.types import Array, Features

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


def is_tensor(values: object) -> bool:
    """TensorFlow's own test takes as long for one array as encoding a thousand of its cells."""
    return not isinstance(values, np.ndarray | pd.Series) and tf.is_tensor(values)


def _as_whole_numbers(name: str, values: tf.Tensor) -> tf.Tensor:
    """Casts to int64, with MISSING_INTEGER for NaN."""
    if values.dtype.is_integer:
        return tf.cast(values, tf.int64)
    if not values.dtype.is_floating:
        raise TypeError(f"{name} must hold integers, got a tensor of {values.dtype.name}.")
    _refuse_half_precision(name, values)
    is_missing = tf.math.is_nan(values)
    is_fraction = ~is_missing & (values != tf.round(values))
    values = namespace_of(values).checked(values, is_fraction, f"{name} must hold whole numbers")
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
        return self.by_integer.lookup(_as_whole_numbers(name, column))


class TensorEncoder(Encoder):
    """Gives a tensor if any feature is one. Other data does not touch TensorFlow."""

    def __init__(self, trees: Trees | Schema) -> None:
        super().__init__(trees)
        vocabularies = dict.fromkeys(filter(None, self.schema.column_categories))
        self.tables = {categories: CategoryTables(categories) for categories in vocabularies}
        # By position, since hashing a vocabulary takes a pass over it.
        self._tables_of = [[self.tables[c] for c in f.categories] for f in self.schema.features]

    def _matrix(self, name: str, values: Features, width: int) -> Array:
        if not is_tensor(values):
            return super()._matrix(name, values, width)
        if isinstance(values, tf.SparseTensor):
            # Absent entries are zeros to scikit-learn, but missing values to TF-DF.
            raise TypeError(
                f"{name} is a SparseTensor. Fill its gaps with tf.sparse.to_dense first."
            )
        if isinstance(values, tf.RaggedTensor):
            raise TypeError(f"{name} is ragged, but the forest takes rows of equal length.")
        tensor = values if isinstance(values, tf.Tensor) else tf.convert_to_tensor(values)
        if (shape := tensor.shape).rank is None:
            return tf.ensure_shape(tf.reshape(tensor, [tf.shape(tensor)[0], -1]), [None, width])
        if shape.rank == 2 and shape[1] is None:
            return tf.ensure_shape(tensor, [None, width])
        return with_width(name, tensor, width)

    def _numbers(self, name: str, values: Array) -> Array:
        if not is_tensor(values):
            return super()._numbers(name, values)
        dtype = tf.as_dtype(values.dtype)
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            raise TypeError(f"{name} must hold numbers, got a tensor of {dtype.name}.")
        _refuse_half_precision(name, values)
        return values if dtype.name == self.schema.dtype else tf.cast(values, self.schema.dtype)

    def _codes(self, name: str, index: int, values: Array) -> Array:
        if not is_tensor(values):
            return super()._codes(name, index, values)
        columns = [values] if len(values.shape) == 1 else tf.unstack(values, axis=1)
        codes = [t.as_codes(name, c) for t, c in zip(self._tables_of[index], columns, strict=True)]
        return tf.cast(stacked(codes), self.schema.dtype)

    def _whole_numbers(self, name: str, values: Array) -> Array:
        if not is_tensor(values):
            return super()._whole_numbers(name, values)
        return values if values.dtype == tf.int32 else _as_whole_numbers(name, values)

    def side_by_side(self, parts: list[Array]) -> Array:
        if not any(map(is_tensor, parts)):
            return super().side_by_side(parts)
        if all(len(part.shape) == 1 for part in parts):
            return tf.transpose(tf.stack(parts))
        return tf.concat([tf.expand_dims(p, 1) if len(p.shape) == 1 else p for p in parts], 1)
