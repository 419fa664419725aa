"""A booster and a forest, through each interface and container that users call them with."""

import concurrent.futures
import functools
import tempfile

import keras
import lightgbm
import numpy as np
import peers
import tensorflow as tf
from forests import STANDARD, as_frame
from predict import adapted
from timing import cycling, duration, header, options, race, ratios, row

import tf_forest_var as tfv


def loaded_signature(save):
    with tempfile.TemporaryDirectory() as folder:
        save(f"{folder}/1")
        loaded = tf.saved_model.load(f"{folder}/1")
    return lambda x: loaded.signatures["serving_default"](inputs=x)


def in_graphs(layer, width, dtype=tf.float32):
    spec = tf.TensorSpec([None, width], dtype, name="inputs")
    saved = loaded_signature(lambda path: tfv.export(layer, path, native=True))
    return tf.function(layer, input_signature=[spec]), saved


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


def ways_to_serve(threads):
    """A calibrated LightGBM model of 300 trees, with all its outputs."""
    model = lightgbm.LGBMRegressor(n_estimators=300, verbose=-1, n_jobs=threads)
    layer = adapted(model.fit(*STANDARD.rows()), *STANDARD.rows())
    layer.calibrate(*STANDARD.rows(8000, seed=2), held_out=True)
    function, native = in_graphs(layer, STANDARD.features, tf.float64)
    portable = loaded_signature(lambda path: tfv.export(layer, path))
    of_arrays = {
        "predictor": layer.predictor,
        "layer, eager": layer,
        "layer.predict": layer.predict,
    }
    of_tensors = {"tf.function": function, "native export": native, "portable export": portable}
    columns = []
    for rows in (1, 32, 1024, 65_536):
        # Fresh rows each call, or their paths would stay in the cache.
        batches = np.split(STANDARD.rows(2 * 65_536, seed=1)[0].astype(float), 2 * 65_536 // rows)[
            :200
        ]
        tensors = list(map(tf.constant, batches))
        calls = {name: cycling(call, batches) for name, call in of_arrays.items()}
        calls |= {name: cycling(call, tensors) for name, call in of_tensors.items()}
        for call in calls.values():
            np.testing.assert_allclose(call()["mean"], model.predict(batches[0]), rtol=1e-9)
        own = functools.partial(model.booster_.predict, num_threads=threads)
        columns.append(race(calls | {"Booster.predict, the mean alone": cycling(own, batches)}))
    header("Way of serving", "1 row", "32 rows", "1,024 rows", "65,536 rows")
    for name in columns[0]:
        row(name, *(duration(times[name]) for times in columns))


if __name__ == "__main__":
    given = options(__doc__)
    for part in (ways_to_serve, throughput):
        if given.only in part.__name__:
            part(given.threads)
