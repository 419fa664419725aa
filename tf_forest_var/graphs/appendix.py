"""Keeps the tables that format 3 has added at the end of the header's variable.

With variables of their own, no earlier checkpoint would match a layer in full. The appendix is a
checksum of the layer's further inputs, where each table ends, and the tables as float64.
"""

import json
import zlib

import numpy as np
import tensorflow as tf

from forest_var.model.fitted import LATER_TABLES, FittedModel

TABLES = {table.name: table for table in LATER_TABLES}
_HEAD = 2 + len(TABLES)


def _checksum(model: FittedModel) -> int:
    return zlib.crc32(json.dumps(model.further.to_json()).encode()) if model.further else -1


def packed(model: FittedModel) -> np.ndarray:
    arrays = model.arrays()
    flat = [np.ravel(arrays.get(name, [])).astype(np.float64).view(np.int64) for name in TABLES]
    return np.concatenate([[_checksum(model)], np.cumsum([_HEAD, *map(len, flat)]), *flat])


def _shape(name: str) -> list[int]:
    return [-1, *TABLES[name].shape[1:]]  # type: ignore[list-item]


def unpacked(words: np.ndarray) -> dict[str, np.ndarray]:
    parts = zip(TABLES.values(), np.split(words.view(np.float64), words[1:_HEAD])[1:], strict=False)
    return {
        table.name: flat.astype(table.dtype).reshape(_shape(table.name)) for table, flat in parts
    }


def read(words: tf.Tensor, name: str) -> tf.Tensor:
    at = 1 + list(TABLES).index(name)
    flat = tf.bitcast(words[words[at] : words[at + 1]], tf.float64)
    return tf.reshape(tf.cast(flat, TABLES[name].dtype), _shape(name))


def is_for(words: tf.Tensor, model: FittedModel) -> tf.Tensor:
    """Whether it has the further inputs of this model."""
    return words[0] == _checksum(model)
