"""One worker of test_distribute.py. Prints what each scenario gave, as JSON."""

import json
import os
import sys
import time

import samples
import tensorflow as tf

import tf_forest_var as tfv

strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker = strategy.cluster_resolver.task_id
model, (x, y) = samples.numbers_model(), samples.numbers()
with strategy.scope():
    layer = tfv.ForestVariance(model)


def shard(cut):
    part = slice(cut, None) if worker else slice(cut)
    return tf.data.Dataset.from_tensor_slices((x[part], y[part])).batch(16)


def report(name, action):
    start, error = time.monotonic(), None
    try:
        action()
    except Exception as raised:
        error = str(raised)
    result = {"error": error, "seconds": time.monotonic() - start}
    print(
        json.dumps({name: result | {"variance": layer(x)["variance"].numpy().tolist()}}), flush=True
    )


def die_midway():
    def rows():
        yield x, y
        os._exit(1)

    specs = tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.float64)
    layer.adapt(tf.data.Dataset.from_generator(rows, output_signature=specs))


def distributed():
    with strategy.scope():
        layer.adapt(strategy.distribute_datasets_from_function(lambda _: shard(130)))


def on_another_forest():
    with strategy.scope():
        tfv.ForestVariance(samples.sklearn_forest(x, y, random_state=worker)).adapt(shard(200))


report("uneven", lambda: layer.adapt(shard(37)))
report("empty", lambda: layer.adapt(shard(0)))
report("distributed dataset", distributed)
report(
    "update",
    lambda: (
        layer.adapt(x[: 9 * worker], y[: 9 * worker]),
        layer.update(x[9:][worker::2], y[9:][worker::2]),
    ),
)
report("bad batch", lambda: layer.adapt(x, y * (float("nan") if worker else 2)))
report("same rows", lambda: layer.adapt(x, 2 * y))
report("another forest", on_another_forest)
report("two trees", lambda: layer.adapt(x, y, two_tree=True))
report("death", die_midway if worker == int(sys.argv[1]) else lambda: layer.adapt(x, 2 * y))
os._exit(0)  # An orderly exit would wait for the dead worker.
