"""One forest through each interface and container that users call it with."""

import concurrent.futures
import tempfile

import keras
import numpy as np
import peers
import tensorflow as tf
from forests import SHAPES, STANDARD, as_frame
from predict import adapted
from timing import cycling, duration, header, options, race, ratios, row

import tf_forest_var as tfv


def loaded_signature(save):
    with tempfile.TemporaryDirectory() as folder:
        save(f"{folder}/1")
        loaded = tf.saved_model.load(f"{folder}/1")
    return lambda x: loaded.signatures["serving_default"](inputs=x)


def in_graphs(layer, width):
    spec = tf.TensorSpec([None, width], name="inputs")
    saved = loaded_signature(lambda path: tfv.export(layer, path, native=True))
    return tf.function(layer, input_signature=[spec]), saved


def empty_graphs(keys, width):
    """The least that a call with the same signature can cost."""
    module = tf.Module()
    module.serve = tf.function(
        lambda inputs: dict.fromkeys(keys, tf.cast(inputs[:, 0], tf.float64)),
        input_signature=[tf.TensorSpec([None, width], name="inputs")],
    )
    return module.serve, loaded_signature(
        lambda path: tf.saved_model.save(module, path, module.serve)
    )


def throughput(threads):
    model = STANDARD.sklearn_model(threads)
    layer, onedal = adapted(model, *STANDARD.rows()), peers.onedal(model, threads)
    function, saved = in_graphs(layer, STANDARD.features)
    inputs = keras.Input([STANDARD.features])
    functional = keras.Model(inputs, layer(inputs))
    empty = keras.Model(inputs, keras.layers.Identity()(inputs))
    pool = concurrent.futures.ThreadPoolExecutor(8)

    def contenders(x):
        tensor, frame, rows = tf.constant(x), as_frame(x), len(x)
        dataset = tf.data.Dataset.from_tensors(x).rebatch(4096)
        return {
            "eager, array": lambda: layer(x),
            "eager, DataFrame": lambda: layer(frame),
            "tf.function": lambda: function(tensor),
            "native SavedModel": lambda: saved(tensor),
            "8 concurrent callers, per call": lambda: list(pool.map(function, [tensor] * 8)).pop(),
            "Model.predict, one batch": lambda: functional.predict(x, rows, verbose=0),
            "Model.predict, tf.data": lambda: functional.predict(dataset, verbose=0),
            "Model.predict, batches of 32": lambda: functional.predict(x, verbose=0),
        }

    columns = []
    for rows in (1024, 65_536):
        x = STANDARD.rows(rows, seed=1)[0]
        calls = contenders(x)
        for call in calls.values():
            np.testing.assert_allclose(call()["mean"], model.predict(x), rtol=1e-9)
        calls["Model.predict of an empty model, one batch"] = lambda x=x: empty.predict(
            x, len(x), verbose=0
        )
        times = race(calls | {"oneDAL": lambda x=x: onedal(x)})
        times["8 concurrent callers, per call"] /= 8
        columns.append({n: (duration(times[n]), *ratios(times, ["oneDAL"], n)) for n in calls})
    header("Interface", "1,024 rows", "oneDAL", "65,536 rows", "oneDAL")
    for name in columns[0]:
        row(name, *columns[0][name], *columns[1][name])


def latency(threads):
    header("Forest", "Rows", "tf.function", "Of empty", "SavedModel", "Of empty", "ONNX Runtime")
    for name in ("10 trees", "100 trees, depth 16", "fully grown", "1,000 trees"):
        shape = SHAPES[name]
        model = shape.sklearn_model(threads)
        layer = adapted(model, *shape.rows())
        calls = dict(zip(["function", "saved"], in_graphs(layer, shape.features), strict=True))
        empty = empty_graphs(layer(shape.rows(1)[0]), shape.features)
        calls |= zip(["empty function", "empty saved"], empty, strict=True)
        onnx = peers.onnx_runtime(model, threads)
        for rows in (1, 32):
            # Fresh rows each call, or their paths would stay in the cache.
            batches = np.split(shape.rows(rows * 2000, seed=1)[0], 2000)
            tensors = list(map(tf.constant, batches))
            for call in (calls["function"], calls["saved"]):
                np.testing.assert_allclose(call(tensors[0])["mean"], model.predict(batches[0]))
            contenders = {key: cycling(call, tensors) for key, call in calls.items()}
            times = race(contenders | {"ONNX": cycling(onnx, batches)}, rounds=7)
            cells = [
                (duration(times[key]), *ratios(times, [key], f"empty {key}"))
                for key in ("function", "saved")
            ]
            row(name, rows, *cells[0], *cells[1], duration(times["ONNX"]))


if __name__ == "__main__":
    given = options(__doc__)
    for part in (throughput, latency):
        if given.only in part.__name__:
            part(given.threads)
