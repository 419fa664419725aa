"""Combines the shards of several workers under MultiWorkerMirroredStrategy."""

import io
import zlib
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from forest_var.model.leaf_statistics import RowRecord
from forest_var.model.moments import Moments
from tf_forest_var.fitting.shard import Shard

type Workers = tf.distribute.MultiWorkerMirroredStrategy


def current_workers() -> Workers | None:
    """The strategy in force, if it has several workers."""
    strategy = tf.distribute.get_strategy()
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return None
    has_others = strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)
    return strategy if has_others else None


def refuse(strategy: Workers | None, what: str) -> None:
    if strategy is not None:
        raise ValueError(
            f"{what} needs all the rows in one process, so it cannot run on several workers. Run "
            "it on a layer that was made outside the strategy's scope."
        )


def _exchange(strategy: Workers, arrays: Mapping[str, object]) -> list[dict[str, np.ndarray]]:
    """Returns every worker's arrays, in the same order on all of them."""
    archive = io.BytesIO()
    np.savez(archive, **arrays)  # type: ignore[arg-type]
    size = archive.tell()
    words = np.append(size, np.frombuffer(archive.getvalue() + bytes(-size % 8), np.int64))
    devices = len(strategy.extended.worker_devices)

    def on_first_device(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        # The others send an empty message.
        is_first = context.replica_id_in_sync_group % devices == 0
        return tf.constant(words if is_first else np.zeros(1, np.int64))

    try:
        sent = strategy.experimental_distribute_values_from_function(on_first_device)
        received = strategy.gather(sent, axis=0).numpy()
    except tf.errors.OpError as error:
        raise RuntimeError(
            f"Lost another worker, so nothing was changed: {error.message}"
        ) from error
    messages = []
    while len(received):
        size, received = received[0], received[1:]
        message, received = np.split(received, [-(-size // 8)])
        if size:
            messages.append(dict(np.load(io.BytesIO(message.tobytes()[:size]))))
    return messages


def combine(strategy: Workers, fingerprint: int, read: Callable[[], Shard]) -> Shard:
    """Reads this worker's shard, and returns the same merged result on every worker."""
    try:
        own = read()
    except Exception as error:
        _exchange(strategy, {"error": str(error)})  # The others are waiting.
        raise
    sent = {"forest": fingerprint, "sketch": own.sketch, "record": own.record}
    sent |= {} if own.extremes is None else {"extremes": own.extremes}
    messages = _exchange(strategy, sent | (vars(own.moments) if own.moments else {}))

    whole, seen = Shard(), set()
    for worker, message in enumerate(messages):
        if "error" in message:
            raise RuntimeError(
                f"Worker {worker} failed, so nothing was changed: {message['error']}"
            )
        if message["forest"] != fingerprint:
            raise ValueError(
                f"Worker {worker} has another forest. Load the same model on every worker."
            )
        if "count" in message:
            moments = Moments(message["count"], message["mean"], message["deviations"])
            record = RowRecord(*message["record"].tolist())
            shard = Shard(moments, message["sketch"], record, message.get("extremes"))
            # A sketch of discrete rows can be all one hash, so the leaves must agree too.
            rows = shard.sketch.tobytes(), *(zlib.crc32(a.data) for a in vars(moments).values())
            if moments.count.any() and rows in seen:
                raise ValueError(
                    f"Worker {worker} read the same rows as another, which would count them twice. "
                    "Give each its own part of x, with dataset.shard for example."
                )
            seen.add(rows)
            whole = whole.merged(shard)
    return whole
