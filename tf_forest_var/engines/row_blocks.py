"""Bounds the memory of stock-op computations that hold many values for each row."""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

X = TypeVar("X")
T = TypeVar("T")


def map_row_blocks[X, T](work: Callable[[X], T], x: X, block_rows: int) -> T:
    """Applies `work` to blocks of rows, and joins its results. All tensors have the rows first."""
    inputs = tf.nest.flatten(x)

    def block(start: int | tf.Tensor, size: int | tf.Tensor = block_rows) -> list[tf.Tensor]:
        return [tensor[start : start + size] for tensor in inputs]

    def of_flat(*tensors: tf.Tensor) -> T:
        return work(tf.nest.pack_sequence_as(x, tensors))

    if tf.executing_eagerly():
        parts = [of_flat(*block(i)) for i in range(0, max(len(inputs[0]), 1), block_rows)]
        return tf.nest.map_structure(lambda *blocks: tf.concat(blocks, 0), *parts)

    specs = [tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in inputs]
    traced = tf.function(of_flat, autograph=False).get_concrete_function(*specs)
    examples, rows = tf.nest.flatten(traced.structured_outputs), tf.shape(inputs[0])[0]

    # Not inlined, since each op of a branch takes time even when the other branch is taken.
    @tf.function(autograph=False, experimental_attributes={"_noinline": True})
    def in_a_loop() -> list[tf.Tensor]:
        # Blocks run side by side, so there are at least two, and of one size.
        blocks = tf.maximum((rows + block_rows - 1) // block_rows, 2)
        size = (rows + blocks - 1) // blocks

        def step(index: tf.Tensor, arrays: list) -> tuple:
            results = tf.nest.flatten(traced(*block(index * size, size)))
            return index + 1, [a.write(index, r) for a, r in zip(arrays, results, strict=True)]

        empty = [tf.TensorArray(e.dtype, blocks, infer_shape=False) for e in examples]
        _, full = tf.while_loop(lambda index, _: index < blocks, step, (0, empty))
        return [array.concat() for array in full]

    # Most calls have few rows, for which the loop's own ops would be much of the time.
    results = tf.cond(rows <= block_rows // 4, lambda: tf.nest.flatten(traced(*inputs)), in_a_loop)
    for result, example in zip(results, examples, strict=True):
        result.set_shape(example.shape)
    return tf.nest.pack_sequence_as(traced.structured_outputs, results)
