"""Runs library calls that release the GIL on TensorFlow's share of the cores."""

import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import tensorflow as tf

T = TypeVar("T")
R = TypeVar("R")


def threaded_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or len(os.sched_getaffinity(0))
    pool = concurrent.futures.ThreadPoolExecutor(max(threads, 1))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
