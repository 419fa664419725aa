"""Bounds the memory of stock-op computations that hold a rows x trees matrix."""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

T = TypeVar("T")


def map_row_blocks(work: Callable[[tf.Tensor], T], x: tf.Tensor, block_rows: int) -> T:
    """Applies `work` to blocks of rows, and joins its tensors, which have the rows first."""
    if tf.executing_eagerly():
        parts = [work(x[i : i + block_rows]) for i in range(0, max(len(x), 1), block_rows)]
        return tf.nest.map_structure(lambda *blocks: tf.concat(blocks, 0), *parts)

    traced = tf.function(work, autograph=False).get_concrete_function(
        tf.TensorSpec([None, *x.shape[1:]], x.dtype)
    )
    examples = tf.nest.flatten(traced.structured_outputs)
    blocks = tf.maximum((tf.shape(x)[0] + block_rows - 1) // block_rows, 1)

    def step(index: tf.Tensor, arrays: list) -> tuple:
        results = tf.nest.flatten(traced(x[index * block_rows : (index + 1) * block_rows]))
        return index + 1, [a.write(index, r) for a, r in zip(arrays, results, strict=True)]

    empty = [
        tf.TensorArray(e.dtype, blocks, infer_shape=False, element_shape=[None, *e.shape[1:]])
        for e in examples
    ]
    _, full = tf.while_loop(lambda index, _: index < blocks, step, (0, empty))
    return tf.nest.pack_sequence_as(traced.structured_outputs, [array.concat() for array in full])
