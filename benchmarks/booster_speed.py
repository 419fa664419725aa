"""All calibrated outputs of a booster, against engines that give the mean alone."""

import functools
import tempfile

import daal4py
import lightgbm
import numpy as np
import tensorflow as tf
import xgboost
from forests import SHAPES, cached
from timing import duration, header, options, race, ratios, row

import tf_forest_var as tfv

DATA = SHAPES["100 trees, depth 16"]
PEERS = ("oneDAL", "own predict")
KINDS = {
    "XGBoost, depth 6": functools.partial(xgboost.XGBRegressor, max_depth=6),
    "LightGBM, 31 leaves": functools.partial(lightgbm.LGBMRegressor, verbose=-1),
    "LightGBM, 255 leaves": functools.partial(lightgbm.LGBMRegressor, num_leaves=255, verbose=-1),
}


def calibrated(kind, trees, threads):
    def train():
        return KINDS[kind](n_estimators=trees, learning_rate=10 / trees).fit(*DATA.rows())

    model = cached(f"{kind}-{trees}", train).set_params(n_jobs=threads)
    layer = tfv.ForestVariance(model).adapt(*DATA.rows())
    return model, layer.calibrate(*DATA.rows(8000, seed=2), held_out=True)


def run(name, model, layer, threads):
    daal4py.daalinit(threads)
    engines = {"ours": layer, "oneDAL": daal4py.mb.convert_model(model).predict}
    engines["own predict"] = model.predict
    with tempfile.TemporaryDirectory() as folder:
        tfv.export(layer, f"{folder}/1")
        loaded = tf.saved_model.load(f"{folder}/1")
    signature = loaded.signatures["serving_default"]
    dtype = signature.inputs[0].dtype
    engines["portable"] = lambda x: signature(tf.constant(x, dtype))
    for rows in (1024, 65_536):
        x = DATA.rows(rows, seed=1)[0]
        for ours in ("ours", "portable"):
            np.testing.assert_allclose(engines[ours](x)["mean"], model.predict(x), 1e-4, 1e-4)
        times = race({key: functools.partial(engine, x) for key, engine in engines.items()}, 3)
        portable = duration(times["portable"]), *ratios(times, PEERS[1:], "portable")
        row(name, f"{rows:,}", duration(times["ours"]), *ratios(times, PEERS), *portable)


if __name__ == "__main__":
    given = options(__doc__)
    header("Booster", "Rows", "Layer", *PEERS, "Portable export", PEERS[1])
    for kind in KINDS:
        for trees in (100, 500):
            if given.only in (name := f"{kind}, {trees:,} trees"):
                run(name, *calibrated(kind, trees, given.threads), given.threads)
