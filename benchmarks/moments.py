"""leaf_moments on 1M rows x 100 trees, against other ways to the same three sums."""

import numba
import numpy as np
import tensorflow as tf
from timing import duration, header, options, race, ratios, row

import tf_forest_var as tfv

ROWS, TREES = 1_000_000, 100


def by_bincount(ids, y, leaves, w=None):
    powers = (None, y, y * y) if w is None else (w, w * y, w * y * y)
    columns = (np.ascontiguousarray(column, np.intp) for column in ids.T)
    return np.array([[np.bincount(c, power, leaves) for power in powers] for c in columns])


def by_segments(ids, y, leaves):
    segments = ids + tf.range(ids.shape[1]) * leaves
    powers = (tf.broadcast_to(p[:, None], ids.shape) for p in (tf.ones_like(y), y, y * y))
    sums = [tf.math.unsorted_segment_sum(p, segments, ids.shape[1] * leaves) for p in powers]
    return tf.stack([tf.reshape(total, [-1, leaves]) for total in sums], axis=1)


@numba.njit(parallel=True)
def by_numba(ids, y, leaves, threads):
    trees = ids.shape[1]
    sums = np.zeros((trees, leaves, 3))
    for thread in numba.prange(threads):
        for i in range(len(y)):
            for tree in range(trees * thread // threads, trees * (thread + 1) // threads):
                sums[tree, ids[i, tree], 0] += 1
                sums[tree, ids[i, tree], 1] += y[i]
                sums[tree, ids[i, tree], 2] += y[i] * y[i]
    return sums.transpose(0, 2, 1)


@numba.njit(parallel=True)
def weighted_by_numba(ids, y, leaves, w, threads):
    trees = ids.shape[1]
    sums = np.zeros((trees, leaves, 3))
    for thread in numba.prange(threads):
        for i in range(len(y)):
            for tree in range(trees * thread // threads, trees * (thread + 1) // threads):
                sums[tree, ids[i, tree], 0] += w[i]
                sums[tree, ids[i, tree], 1] += w[i] * y[i]
                sums[tree, ids[i, tree], 2] += w[i] * y[i] * y[i]
    return sums.transpose(0, 2, 1)


def run(leaves, is_weighted, threads):
    rng = np.random.default_rng(0)
    ids, y = rng.integers(0, leaves, (ROWS, TREES), np.int32), rng.normal(3, 1, ROWS)
    tensors = tf.constant(ids), tf.constant(y), leaves
    plain, compiled = tf.function(by_segments), tf.function(by_segments, jit_compile=True)
    others = {
        "unsorted_segment_sum": lambda: plain(*tensors),
        "with XLA": lambda: compiled(*tensors),
        "bincount": lambda: by_bincount(ids, y, leaves),
        "Numba": lambda: by_numba(ids, y, leaves, threads),
    }
    names = list(others)
    if is_weighted:
        tensors += (tf.constant(w := rng.exponential(size=ROWS)),)
        others = {
            "bincount": lambda: by_bincount(ids, y, leaves, w),
            "Numba": lambda: weighted_by_numba(ids, y, leaves, w, threads),
        }
    ours = tfv.ops.leaf_moments(*tensors)
    for other in others.values():
        np.testing.assert_allclose(np.stack([ours.count, ours.sum, ours.sum_squares], 1), other())
    times = race({"ours": lambda: tfv.ops.leaf_moments(*tensors)} | others, rounds=3)
    row(f"{leaves:,}" + ", weighted" * is_weighted, duration(times["ours"]), *ratios(times, names))


if __name__ == "__main__":
    given = options(__doc__)
    numba.set_num_threads(given.threads)
    header("Leaves", "Ours", "unsorted_segment_sum", "with XLA", "bincount", "Numba")
    for leaves in (256, 1500, 4096):
        for is_weighted in (False, True):
            run(leaves, is_weighted, given.threads)
