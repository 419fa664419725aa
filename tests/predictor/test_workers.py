"""The predictor in threads and forked workers, and in a process without TensorFlow."""

import concurrent.futures
import multiprocessing
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import samples
import tensorflow as tf
from processes import run_python, without

import forest_var
import tf_forest_var as tfv

X, Y = samples.numbers()
MANY = np.tile(X, (20, 1))
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    samples.calibrated(samples.numbers_model(), (X, Y)).save(
        path := tmp_path_factory.mktemp("l") / "l"
    )
    return path


def in_fork(work):
    """Unlike a pool, this hands the child no pickle."""
    receiver, sender = multiprocessing.Pipe()

    def run():
        try:
            sender.send(work())
        except Exception as error:
            sender.send(error)

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    assert receiver.poll(60), "the child hangs"
    return receiver.recv()


def test_it_needs_none_of_the_heavy_libraries(path):
    code = "import forest_var; print(forest_var.load(sys.argv[1]).predict_one([0.5] * 4)['upper'])"
    heavy = without("tensorflow", "tf_forest_var", "keras", "scipy", "sklearn", "pandas")
    assert float(run_python(heavy + code, path)) == tfv.load(path)([[0.5] * 4])["upper"][0]


def test_many_threads_get_the_same_answers_from_the_first_call_on(path):
    predictor, expected = forest_var.load(path, threads=2), forest_var.load(path)(MANY)["lower"]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda rows: predictor(MANY[:rows])["lower"], range(1, 8000, 40)):
            np.testing.assert_array_equal(found, expected[: len(found)])


def test_the_walk_releases_the_gil(path):
    predictor, ticks, is_done = forest_var.load(path, threads=1), [], threading.Event()
    predictor(X)

    def tick():
        while not is_done.wait(1e-4):
            ticks.append(0)

    interval, rows = sys.getswitchinterval(), np.tile(MANY, (100, 1))
    sys.setswitchinterval(1000)  # The other thread now runs only while this one lets go.
    try:
        threading.Thread(target=tick).start()
        before = len(ticks)
        predictor(rows)
        assert len(ticks) > before
    finally:
        is_done.set()
        sys.setswitchinterval(interval)


def test_a_fork_gets_its_own_pool_even_while_the_parents_is_busy(path):
    code = """
import os, signal, threading, numpy as np, forest_var
predictor, x = forest_var.load(sys.argv[1], threads=3), np.random.default_rng(0).random((3000, 4))
expected = predictor(x)["upper"]
def keep_busy():
    while True:
        predictor(x)
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(40):
    if not os.fork():
        signal.alarm(30)
        is_right = np.array_equal(predictor(x)["upper"], expected)
        os._exit(not (is_right and len(os.listdir("/proc/self/task")) == 3))
    assert os.wait()[1] == 0
"""
    run_python(code, path)


def test_a_layer_predicts_in_a_fork_and_says_what_else_cannot_work(path):
    layer, dataset = tfv.load(path), tf.data.Dataset.from_tensors(X)
    tensor = tf.ones([400_000, 4], tf.int64)
    for work in (lambda: layer.predict(MANY), lambda: layer.predictor.predict(MANY)):
        pd.testing.assert_frame_equal(in_fork(work), layer.predict(MANY))
    for work in (
        lambda: layer(X),
        lambda: layer.distribution(X),
        lambda: layer.adapt(X, Y),
        lambda: layer.predict(dataset),
        lambda: layer.predict(tensor),
        lambda: tfv.LeafVariance(3),
        lambda: tfv.ops.leaf_moments([[0]], [1.0], 1),
    ):
        assert "does not survive a fork" in str(in_fork(work))


def test_a_fork_serves_a_checkpoint_that_was_restored_just_before(path, tmp_path):
    saved, other = tfv.load(path), tfv.load(path).adapt(X, 2 * Y)
    tf.train.Checkpoint(layer=other).read(tf.train.Checkpoint(layer=saved).write(f"{tmp_path}/c"))
    pd.testing.assert_frame_equal(in_fork(lambda: other.predict(X)), saved.predict(X))


def test_a_worker_that_was_forked_before_tensorflow_started_works():
    code = """
import os, tf_forest_var as tfv
if os.fork():
    sys.exit(os.wait()[1] > 0)
print(float(tfv.LeafVariance(1).adapt([[0], [0]], [1.0, 3.0])([[0]])["mean"][0]))
"""
    assert run_python(code).strip() == "2.0"
