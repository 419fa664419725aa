"""Adapts one layer on two workers, each of which reads its own half of the rows.

Run as it is, this starts both workers on this machine. In a cluster, run it on each machine
with TF_CONFIG set.
"""

import json
import os
import socket
import subprocess
import sys


def work():
    import numpy as np
    import tensorflow as tf
    from sklearn.ensemble import RandomForestRegressor

    import tf_forest_var as tfv

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    worker = strategy.cluster_resolver.task_id
    workers = strategy.cluster_resolver.cluster_spec().num_tasks("worker")

    # Every worker needs the same forest. Real ones would load it from shared storage.
    rng = np.random.default_rng(0)
    x = rng.random((100_000, 3))
    y = x[:, 0] + x[:, 1] * rng.normal(size=len(x))
    model = RandomForestRegressor(20, min_samples_leaf=50, random_state=0).fit(x[:5000], y[:5000])

    shard = tf.data.Dataset.from_tensor_slices((x, y)).batch(1000).shard(workers, worker)
    with strategy.scope():
        layer = tfv.ForestVariance(model)
        layer.adapt(shard)
    variance = layer([[0.5, 0.9, 0.5]])["variance"][0]
    print(f"worker {worker}: variance {variance:.6f}\n", end="")  # One write, or lines can mix.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def local_cluster(workers):
    """The environment of each worker."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(workers)]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(workers)]
    return [os.environ | {"TF_CONFIG": json.dumps(task)} for task in tasks]


if __name__ == "__main__":
    if "TF_CONFIG" in os.environ:
        work()
    else:
        workers = [
            subprocess.Popen([sys.executable, __file__], env=env) for env in local_cluster(2)
        ]
        statuses = [worker.wait() for worker in workers]
        sys.exit(any(statuses))
