"""The size of a calibrated layer, and the time and memory of storing it."""

import ctypes
import multiprocessing
import pickle
import re
import tempfile
import time
from pathlib import Path

import keras
from forests import SHAPES, Shape
from quantile_forest import RandomForestQuantileRegressor
from timing import duration, header, options, row

import tf_forest_var as tfv

FORESTS = {
    "100 trees, depth 16": SHAPES["100 trees, depth 16"],
    "fully grown, 100,000 rows": Shape(depth=None, training_rows=100_000),
    "12 such trees, 100,000 rows": Shape(12, None, training_rows=100_000),
    "12 such trees, 1,000,000 rows": Shape(12, None, training_rows=1_000_000),
}


def size_of(path):
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return sum(file.stat().st_size for file in files)


def pickled_size(model):
    class Counter:
        size = 0

        def write(self, data):
            self.size += memoryview(data).nbytes

    pickle.dump(model, counter := Counter(), protocol=5)
    return counter.size


def measured(work):
    """The result, the seconds, and how far the resident memory rose at its peak."""

    def memory(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = memory("VmRSS"), time.perf_counter()
    result = work()
    return result, time.perf_counter() - start, memory("VmHWM") - before


def loading(file):
    return measured(lambda: keras.models.load_model(file))[1:]


def run(name, threads, folder):
    shape, file = FORESTS[name], folder / "model.keras"
    (x, y), model = shape.rows(), shape.sklearn_estimator(threads)
    pickled = pickled_size(model.fit(x, y))
    layer, *importing = measured(lambda: tfv.ForestVariance(model))
    steps = [importing, measured(lambda: layer.adapt(x, y))[1:]]
    steps.append(measured(lambda: layer.calibrate(x, y))[1:])
    inputs = keras.Input([shape.features])
    steps.append(measured(lambda: keras.Model(inputs, layer(inputs)).save(file))[1:])
    steps.append(measured(lambda: tfv.export(layer, folder / "1"))[1:])
    ensemble = layer.estimator.context.engine.trees
    arrays = [
        *layer.estimator.state.model.arrays().values(),
        ensemble.leaf_values,
        ensemble.packed.words,
    ]
    sizes = [sum(array.nbytes for array in arrays), size_of(file), size_of(folder / "1")]
    return pickled, sizes, steps


def peer_size(name, threads):
    shape = FORESTS[name]
    settings = shape.sklearn_estimator(threads).get_params()
    return pickled_size(RandomForestQuantileRegressor(**settings).fit(*shape.rows()))


def in_a_fresh_process(work, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(work, arguments)


if __name__ == "__main__":
    given, results = options(__doc__), {}
    header("Forest", "Pickled", "Live layer", ".keras file", "Export", "quantile-forest, pickled")
    for name in filter(lambda name: given.only in name, FORESTS):
        with tempfile.TemporaryDirectory() as folder:
            pickled, sizes, steps = in_a_fresh_process(run, name, given.threads, Path(folder))
            steps.insert(4, in_a_fresh_process(loading, Path(folder, "model.keras")))
        results[name] = sizes[0], steps
        peer = f"{peer_size(name, given.threads) / 1e6:,.0f} MB" if name in SHAPES else ""
        cells = (f"{size / 1e6:,.0f} MB ({size / pickled:.0%})" for size in sizes)
        row(name, f"{pickled / 1e6:,.0f} MB", *cells, peer)
    header("Time and added peak memory", "Import", "adapt", "calibrate", "Save", "Load", "Export")
    for name, (live, steps) in results.items():
        row(name, *(f"{duration(seconds)}, {peak / live:.1f}x" for seconds, peak in steps))
