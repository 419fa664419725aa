import concurrent.futures

import numpy as np
import samples
import tensorflow as tf
from processes import TESTS, run_python
from samples import adapted, numbers


def test_calls_during_updates_see_one_whole_set_of_statistics():
    model, (x, y) = samples.numbers_model(), numbers()
    layer, twin = adapted(model, x, y), adapted(model, x, y)
    valid = {twin(x)["variance"].numpy().tobytes()}
    for step in range(40):
        twin.update(x, y + step)
        valid.add(twin(x)["variance"].numpy().tobytes())

    def updates():
        for step in range(40):
            layer.update(x, y + step)

    def calls(call):
        seen = set()
        while not updating.done():
            seen.add(call(x)["variance"].numpy().tobytes())
        return seen

    traced = tf.function(layer)
    traced(x)
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        updating = pool.submit(updates)
        seen = set().union(*pool.map(calls, [layer, traced] * 2))
    updating.result()
    assert len(seen) > 1 and seen <= valid


def test_concurrent_updates_lose_no_rows():
    model, (x, y) = samples.numbers_model(), numbers()
    layer = adapted(model, x[:10], y[:10])
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: layer.update(x[i : i + 10], y[i : i + 10]), range(10, 400, 10)))
    np.testing.assert_allclose(layer(x)["variance"], adapted(model, x, y)(x)["variance"], rtol=1e-9)


def test_follows_the_intra_op_setting_and_gives_the_same_bits():
    code = f"""
import os, sys, zlib; sys.path.insert(0, {str(TESTS)!r})
import tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
import samples, tf_forest_var as tfv
x, y = samples.numbers(30000)
layer = tfv.ForestVariance(samples.numbers_model())
before = len(os.listdir("/proc/self/task"))
layer.adapt(x, y)
outputs = layer(x)
print(len(os.listdir("/proc/self/task")) - before, zlib.crc32(outputs["variance"].numpy()))
"""
    one, five = (list(map(int, run_python(code, threads).split()[-2:])) for threads in (1, 5))
    assert five[0] - one[0] == 2 * 4  # The ops and the C API each keep a pool.
    assert five[1] == one[1]
