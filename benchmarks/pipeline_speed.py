"""A folded pipeline on raw columns, against its bare model and its own predict."""

import functools
import tempfile

import lightgbm
import numpy as np
import tensorflow as tf
from forests import SHAPES, as_frame, cached
from sklearn import compose, impute, preprocessing
from sklearn.pipeline import make_pipeline
from timing import duration, header, options, race, ratios, row

import tf_forest_var as tfv

FOREST, DIAMONDS = SHAPES["100 trees, depth 16"], SHAPES["string categories"]
TEXT = ["cut", "color", "clarity"]
PEERS = ("bare model's layer", "pipeline's predict")


def numbers():
    return make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())


def mixed(encoder):
    return compose.make_column_transformer((encoder, TEXT), remainder=numbers())


def table(shape, rows=None, seed=0):
    x, y = shape.rows(rows, seed)
    return as_frame(x if shape.strings else x.astype(float)), y


def run(name, shape, model):
    (x, y), model = table(shape), cached(f"pipeline-{name}", lambda: model.fit(*table(shape)))
    layer = tfv.ForestVariance(model).adapt(x, y)
    bare = tfv.ForestVariance(model[-1]).adapt(model[0].transform(x), y)
    with tempfile.TemporaryDirectory() as folder:
        tfv.export(layer, f"{folder}/1")
        loaded = tf.saved_model.load(f"{folder}/1")
    for rows in (1024, 65_536):
        new = table(shape, rows, seed=1)[0]
        prepared, tensors = (
            model[0].transform(new),
            {n: tf.constant(new[n].to_numpy()) for n in new},
        )
        np.testing.assert_allclose(layer(new)["mean"], model.predict(new), 1e-9)
        calls = (
            functools.partial(layer, new),
            functools.partial(bare, prepared),
            functools.partial(model.predict, new),
            functools.partial(loaded.signatures["serving_default"], **tensors),
        )
        times = race(dict(zip(("ours", *PEERS, "portable"), calls, strict=True)))
        row(
            name,
            f"{rows:,}",
            duration(times["ours"]),
            *ratios(times, PEERS),
            duration(times["portable"]),
        )


if __name__ == "__main__":
    given = options(__doc__)
    forest = functools.partial(FOREST.sklearn_estimator, given.threads)
    booster = lightgbm.LGBMRegressor(n_estimators=500, verbose=-1, n_jobs=given.threads)
    header("Pipeline", "Rows", "Ours", *PEERS, "Portable export")
    for name, (shape, step, last) in {
        "imputer, scaler, forest": (FOREST, numbers(), forest()),
        "the same and one-hot, forest": (DIAMONDS, mixed(preprocessing.OneHotEncoder()), forest()),
        "the same and target encoder, LightGBM": (
            DIAMONDS,
            mixed(preprocessing.TargetEncoder(target_type="continuous")),
            booster,
        ),
    }.items():
        if given.only in name:
            run(name, shape, make_pipeline(step, last))
