"""Bounds the memory of stock-op computations that hold many values for each row."""

from collections.abc import Callable, Sequence

import tensorflow as tf


def map_row_blocks(
    work: Callable[..., Sequence[tf.Tensor]], inputs: Sequence[tf.Tensor], block_rows: int
) -> list[tf.Tensor]:
    """`Namespace.in_row_blocks` in a graph."""
    specs = [tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in inputs]
    traced = tf.function(lambda *block: list(work(*block)), autograph=False).get_concrete_function(
        *specs
    )
    examples, rows = traced.structured_outputs, tf.shape(inputs[0])[0]

    # Not inlined, since each op of a branch takes time even when the other branch is taken.
    @tf.function(autograph=False, experimental_attributes={"_noinline": True})
    def in_a_loop() -> list[tf.Tensor]:
        # Blocks run side by side, so there are at least two, and of one size.
        blocks = tf.maximum((rows + block_rows - 1) // block_rows, 2)
        size = (rows + blocks - 1) // blocks

        def step(index: tf.Tensor, arrays: list) -> tuple:
            results = traced(*(tensor[index * size : (index + 1) * size] for tensor in inputs))
            return index + 1, [a.write(index, r) for a, r in zip(arrays, results, strict=True)]

        empty = [tf.TensorArray(e.dtype, blocks, infer_shape=False) for e in examples]
        _, full = tf.while_loop(lambda index, _: index < blocks, step, (0, empty))
        return [array.concat() for array in full]

    # Most calls have few rows, for which the loop's own ops would be much of the time.
    results = tf.nest.flatten(tf.cond(rows <= block_rows // 4, lambda: traced(*inputs), in_a_loop))
    for result, example in zip(results, examples, strict=True):
        result.set_shape(example.shape)
    return results
