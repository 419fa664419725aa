"""TensorFlow's threads do not survive a fork, so an op in a forked process would wait forever."""

import os

import tensorflow as tf

_is_stranded = False


def _note_fork() -> None:
    """TensorFlow refuses another number of threads exactly when it has started them."""
    global _is_stranded
    threading = tf.config.threading
    count = threading.get_inter_op_parallelism_threads()
    try:
        threading.set_inter_op_parallelism_threads(count + 1)
        threading.set_inter_op_parallelism_threads(count)
    except RuntimeError:
        _is_stranded = True


os.register_at_fork(after_in_child=_note_fork)


def is_stranded() -> bool:
    return _is_stranded


def require_tensorflow() -> None:
    if _is_stranded:
        raise RuntimeError(
            "This process was forked after TensorFlow had started, and TensorFlow does not survive "
            "a fork. layer.predict, layer.predictor and forest_var.load work here. For anything "
            'else, start workers with multiprocessing\'s "spawn" method.'
        )
