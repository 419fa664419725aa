"""All calibrated outputs from the predictor, against the mean alone from the model's library."""

import functools
import json
import subprocess
import sys
import tempfile
import warnings

import lightgbm
import numpy as np
import peers
import xgboost
from forests import SHAPES, STANDARD, as_frame, cached
from sklearn import compose, preprocessing
from sklearn.pipeline import make_pipeline
from timing import cycling, duration, header, options, race, ratios, row

import forest_var
import tf_forest_var as tfv

DIAMONDS = SHAPES["string categories"]
_BATCHES = 50  # Calls take turns among these, or one row's path would stay in the cache.
_FIRST_ANSWER = """
import json, sys, time
start = time.perf_counter()
import {} as package
loaded, record = package.load(sys.argv[1]), json.loads(sys.argv[2])
loaded.predict_one(record) if hasattr(loaded, "predict_one") else loaded([record])
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - start, int(peak.split()[1]) * 1024 / 1e6)
"""


def models(threads):
    light = functools.partial(lightgbm.LGBMRegressor, verbose=-1, n_jobs=threads)
    for trees in (100, 500):
        yield f"LightGBM, {trees} trees", STANDARD, light(n_estimators=trees)
        yield (
            f"XGBoost, {trees} trees",
            STANDARD,
            xgboost.XGBRegressor(n_estimators=trees, n_jobs=threads),
        )
    yield "Forest, 100 trees", STANDARD, STANDARD.sklearn_estimator(threads)
    text = preprocessing.OneHotEncoder(sparse_output=False), ["cut", "color", "clarity"]
    prepare = compose.make_column_transformer(text, remainder=preprocessing.StandardScaler())
    yield "Pipeline with strings", DIAMONDS, make_pipeline(prepare, light())


def own_predict(model, threads):
    """The library's fastest way to predict an array."""
    if isinstance(model, lightgbm.LGBMRegressor):
        return functools.partial(model.booster_.predict, num_threads=threads)
    if isinstance(model, xgboost.XGBRegressor):
        return functools.partial(model.get_booster().inplace_predict, validate_features=False)
    return model.predict


def first_answer(package, path, record):
    command = [sys.executable, "-c", _FIRST_ANSWER.format(package), path, json.dumps(record)]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(3)]
    return np.median(np.array(runs, float), axis=0)


def run(name, shape, model, threads, path):
    def rows(count=None, seed=0):
        x, y = shape.rows(count, seed)
        return as_frame(x), y

    model = cached(f"predictor-{name}-{threads}", lambda: model.fit(*rows()))
    layer = tfv.ForestVariance(model).adapt(*rows())
    layer.calibrate(*rows(), cv=2).save(path)
    predictor, cells = forest_var.load(path, threads), []
    engines = {"ours": predictor, "own": own_predict(model, threads)}
    if not shape.strings:
        engines["ONNX"] = peers.onnx_runtime(model, threads)
    for count in (1, 32, 1024):
        x = rows(count * _BATCHES, seed=1)[0]
        np.testing.assert_allclose(predictor(x)["mean"], model.predict(x), 1e-4, 1e-4)
        x = x if shape.strings else np.ascontiguousarray(x)
        batches = [x[start : start + count] for start in range(0, len(x), count)]
        times = race({key: cycling(engine, batches) for key, engine in engines.items()})
        cells += [duration(times["ours"]), " / ".join(ratios(times, ["own", "ONNX"]))]
    frame = rows(_BATCHES, seed=1)[0]
    records, frames = frame.to_dict("records"), [frame[at : at + 1] for at in range(_BATCHES)]
    times = race(
        {"ours": cycling(predictor.predict_one, records), "own": cycling(model.predict, frames)}
    )
    row(name, *cells, duration(times["ours"]), *ratios(times, ["own"]))
    return records[0]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    given, starts = options(__doc__), {}
    sizes = [title for size in ("1 row", "32 rows", "1,024 rows") for title in (size, "Own / ONNX")]
    header("Model", *sizes, "predict_one", "Own, on a DataFrame")
    with tempfile.TemporaryDirectory() as folder:
        for name, shape, model in models(given.threads):
            if given.only in name:
                starts[name] = run(name, shape, model, given.threads, f"{folder}/{name}")
        header("Import, load and first answer", "Predictor", "Peak memory", "Layer", "Peak memory")
        for name in sorted(starts.keys() & {"LightGBM, 500 trees", "Forest, 100 trees"}):
            both = (
                first_answer(p, f"{folder}/{name}", starts[name])
                for p in ("forest_var", "tf_forest_var")
            )
            row(
                name,
                *(cell for seconds, peak in both for cell in (duration(seconds), f"{peak:.0f} MB")),
            )
