"""Memory and time on long streams and under many calls."""

import concurrent.futures
import multiprocessing
import resource
import time

import numpy as np
import psutil
import tensorflow as tf
from forests import STANDARD
from predict import adapted
from timing import header, options, row


def stream(rows):
    x, y = STANDARD.rows(10_000, seed=1)
    layer = adapted(STANDARD.sklearn_model(1), x, y)
    expected, start = layer(x)["variance"], time.perf_counter()
    layer.adapt(tf.data.Dataset.from_tensors((x, y)).repeat(rows // len(y)))
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(layer(x)["variance"], expected, rtol=1e-9)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def many_calls():
    layer, batches = adapted(STANDARD.sklearn_model(1), *STANDARD.rows()), STANDARD.rows(800, 1)[0]
    batches = [tf.constant(batch) for batch in np.split(batches, 100)]
    expected = [layer(batch)["variance"].numpy() for batch in batches]
    calls = layer, tf.function(layer).get_concrete_function(batches[0])

    def count_wrong(thread):
        results = (calls[thread % 2](batches[i % 100])["variance"] for i in range(2500))
        return sum(not np.array_equal(r, expected[i % 100]) for i, r in enumerate(results))

    header("Calls from 8 threads", "Wrong answers", "Resident memory")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for done in range(20_000, 100_001, 20_000):
            wrong = sum(pool.map(count_wrong, range(8)))
            row(f"{done:,}", wrong, f"{psutil.Process().memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    options(__doc__)
    header("Streamed rows", "Time per row", "Peak memory of the process")
    for rows in (5_000_000, 50_000_000):
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            seconds, peak = fresh_process.apply(stream, [rows])
        row(f"{rows:,}", f"{seconds / rows * 1e9:.0f} ns", f"{peak / 1e6:.0f} MB")
    many_calls()
