"""Mean, within and between through the layer, against engines that give the mean alone."""

import functools

import numpy as np
import peers
from forests import SHAPES, as_frame
from timing import duration, header, options, race, ratios, row

import tf_forest_var as tfv

PEERS = ("oneDAL", "ONNX Runtime", "scikit-learn")
ROWS = (1024, 65_536)


def adapted(model, x, y):
    layer = tfv.ForestVariance(model)
    layer.adapt(x, y)
    return layer


def sklearn_contenders(shape, threads):
    model = shape.sklearn_model(threads)
    engines = {"ours": adapted(model, *shape.rows()), "scikit-learn": model.predict}
    if not shape.missing:  # Neither converter carries splits on missing values over.
        if shape.targets == 1:
            engines["oneDAL"] = peers.onedal(model, threads)
        engines["ONNX Runtime"] = peers.onnx_runtime(model, threads)
    return engines


def ydf_contenders(shape, threads):
    model, (x, y) = shape.ydf_model(), shape.rows()
    predict = functools.partial(model.predict, num_threads=threads)
    return {"ours": adapted(model, as_frame(x), y), "YDF": predict}


def run(name, engines, x, source, others):
    ours = engines["ours"](x)["mean"]
    np.testing.assert_allclose(ours, engines[source](x), rtol=1e-5)
    for other in others:  # Their rounded thresholds send a few rows astray.
        if other in engines:
            assert np.median(np.abs(engines[other](x).reshape(ours.shape) / ours - 1)) < 1e-4, other
    times = race({key: functools.partial(engine, x) for key, engine in engines.items()})
    row(name, f"{len(x):,}", duration(times["ours"]), *ratios(times, others))


if __name__ == "__main__":
    given = options(__doc__)
    shapes = {name: shape for name, shape in SHAPES.items() if given.only in name}
    header("scikit-learn forest, array", "Rows", "Ours", *PEERS)
    for name, shape in shapes.items():
        if not (shape.strings or shape.oblique):
            engines = sklearn_contenders(shape, given.threads)
            for rows in ROWS:
                run(name, engines, shape.rows(rows, seed=1)[0], "scikit-learn", PEERS)
    header("YDF forest, DataFrame", "Rows", "Ours", "YDF")
    for name, shape in shapes.items():
        if shape.targets == 1:
            engines = ydf_contenders(shape, given.threads)
            for rows in ROWS:
                run(name, engines, as_frame(shape.rows(rows, seed=1)[0]), "YDF", ["YDF"])
