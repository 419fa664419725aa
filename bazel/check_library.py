"""Loads the op library at the given path in TensorFlow, and runs its ops."""

import sys

import numpy as np
import tensorflow as tf


def main(path: str) -> None:
    ops = tf.load_op_library(path)

    def moments() -> tuple[tf.Tensor, ...]:
        y = np.array([[1.0], [3.0], [7.0]])
        return tuple(ops.tfv_leaf_moments([[0], [0], [1]], [2], y, np.empty((0, 0))))

    # Under tf.function these constants are folded, which runs the kernel outside any session.
    for count, mean, deviations in (moments(), tf.function(moments)()):
        np.testing.assert_array_equal(count, [2, 1])
        np.testing.assert_array_equal(mean, [[2], [7]])
        np.testing.assert_array_equal(deviations, [[2], [0]])

    # So does shape inference, where a shape depends on the result.
    ones = tf.function(lambda: tf.fill(tf.cast(moments()[0], tf.int32), 1))()
    np.testing.assert_array_equal(ones, [[1], [1]])
    print(f"TensorFlow {tf.__version__} ran the ops in {path}")


if __name__ == "__main__":
    main(sys.argv[1])
