"""Creates the variables and tables that graphs read."""

import concurrent.futures
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_forest_var.wrappers import forks, native
from tf_forest_var.wrappers.tensors import as_tensor


def outside_any_scope[T](work: Callable[[], T]) -> T:
    """Runs eagerly and outside any distribution strategy, whose scopes are per thread.

    A strategy would mirror our variables, which needs their shapes to be fixed.
    """
    forks.require_tensorflow()
    if tf.executing_eagerly() and not tf.distribute.has_strategy():
        return work()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def kernel_device() -> str:
    """Where TensorFlow runs the ops unless told otherwise."""
    return "GPU:0" if native.has_gpu_kernels and tf.config.list_logical_devices("GPU") else "CPU:0"


def new_variable(name: str, array: np.ndarray) -> tf.Variable:
    """A variable of any length, kept beside the kernels that read it."""
    with tf.device("CPU:0"):
        value = as_tensor(array)
    # The kernels read forests and float64 tables. The rest, such as a header, is for the host.
    with tf.device(kernel_device() if value.dtype in (tf.uint32, tf.float64) else "CPU:0"):
        return tf.Variable(value, trainable=False, name=name, shape=[None] * value.shape.rank)
