"""Runs library calls that release the GIL on TensorFlow's share of the cores."""

import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator

import tensorflow as tf
import threadpoolctl


def threaded_map[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or len(os.sched_getaffinity(0))
    pool = concurrent.futures.ThreadPoolExecutor(max(threads, 1))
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
