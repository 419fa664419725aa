"""Runs library calls that release the GIL on TensorFlow's share of the cores."""

import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator

import tensorflow as tf
import threadpoolctl


def num_threads() -> int:
    """TensorFlow's setting for the threads of one op, or else one for each CPU."""
    setting = tf.config.threading.get_intra_op_parallelism_threads()
    setting = setting or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
    return max(setting or len(os.sched_getaffinity(0)), 1)


def threaded_map[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    pool = concurrent.futures.ThreadPoolExecutor(num_threads())
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


@functools.cache
def _pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


def one_blas_thread() -> contextlib.AbstractContextManager:
    """On small matrices, NumPy's and SciPy's pools take far longer contending than computing."""
    return _pools().limit(limits=1, user_api="blas")
