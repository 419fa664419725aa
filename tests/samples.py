"""Seeded data and small trained models."""

import functools

import numpy as np
import pandas as pd
import tensorflow as tf
import ydf
from sklearn.ensemble import RandomForestRegressor

import tf_forest_var as tfv


def noise_scale(x):
    return 0.1 + x[:, 1]


def numbers(rows=400, seed=0, targets=None):
    """Four uniform features, and noise that grows with the second."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 4)).astype(np.float32)
    y = 4 * x[:, 0] + np.sin(6 * x[:, 2]) + noise_scale(x) * rng.normal(size=rows)
    if targets:
        y = np.stack([(k + 1) * y + k * rng.normal(size=rows) for k in range(targets)], axis=1)
    return x, y


def table(rows=600, seed=0):
    """Numbers, gaps, a boolean, and categories that are few, many and integers."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=rows).astype(np.float32),
            "age": rng.integers(0, 50, rows).astype(np.float32),
            "colour": rng.choice(["rot", "grün", "青", "", "nan"], rows),
            "town": [f"town {i}" for i in rng.integers(0, 45, rows)],
            "floor": rng.integers(0, 6, rows),
            "new": rng.random(rows) < 0.4,
        }
    )
    frame.loc[rng.random(rows) < 0.2, "age"] = np.nan
    y = frame["size"] + frame["age"].fillna(80) / 30 + (frame["floor"] % 2) + frame["new"]
    y += frame["colour"].map({"rot": 1, "grün": -1, "青": 2, "": 3, "nan": 0})
    y += frame["town"].str[5:].astype(int) % 3
    return frame, (y + 0.3 * rng.normal(size=rows)).to_numpy(np.float32).astype(float)


def sklearn_forest(x, y, kind=RandomForestRegressor, sample_weight=None, **settings):
    settings = {"n_estimators": 12, "min_samples_leaf": 4, "random_state": 0} | settings
    return kind(**settings).fit(x, y, sample_weight)


def sklearn_trees(model):
    return getattr(model, "estimators_", [model])


def sklearn_leaves(model, x):
    """Numbered from 0 in each tree, in the order of the nodes."""
    nodes = model.apply(x).reshape(len(x), -1)
    numbering = [np.cumsum(t.tree_.children_left < 0) - 1 for t in sklearn_trees(model)]
    return np.stack([n[ids] for n, ids in zip(numbering, nodes.T, strict=True)], axis=1)


def sklearn_predictions(model, x):
    return np.stack([tree.predict(np.asarray(x)) for tree in sklearn_trees(model)], axis=1)


def sklearn_draws(model):
    rows = max(map(len, model.estimators_samples_))
    return np.stack([np.bincount(s, minlength=rows) for s in model.estimators_samples_], axis=1)


def ydf_learner(kind=ydf.RandomForestLearner, **settings):
    if kind is ydf.RandomForestLearner:
        settings = {"num_trees": 8} | settings
    return kind(label="y", task=ydf.Task.REGRESSION, **settings)


def ydf_leaves(model, x):
    rows = len(x) if isinstance(x, pd.DataFrame) else len(next(iter(x.values())))
    return model.predict_leaves(with_label(x, np.zeros(rows)))


def with_label(x, y):
    return x.assign(y=y) if isinstance(x, pd.DataFrame) else {**x, "y": y}


def ydf_leaf_values(model):
    """For each tree, its leaves' values in YDF's numbering."""

    def below(node):
        return [node.value] if node.is_leaf else below(node.neg_child) + below(node.pos_child)

    return [below(tree.root) for tree in model.iter_trees()]


INTEGER_FLOOR = {"features": [("floor", ydf.Semantic.CATEGORICAL)], "include_all_columns": True}


@functools.cache
def table_model():
    return ydf_learner(**INTEGER_FLOOR).train(with_label(*table()))


@functools.cache
def numbers_model(targets=None):
    return sklearn_forest(*numbers(targets=targets))


def adapted(model, x, y, layers=tfv, **settings):
    options = {
        key: settings.pop(key) for key in ("in_bag", "two_tree", "jackknife") & settings.keys()
    }
    layer = layers.ForestVariance(model, **settings)
    layer.adapt(x, y, **options)
    return layer


def with_every_output(model, x, y, layers=tfv, in_bag=True):
    layer = adapted(model, x, y, layers, in_bag=in_bag, two_tree=True, jackknife=True)
    layer.calibrate(x, y)
    return layer


def as_arrays(frame):
    return {name: column.to_numpy() for name, column in frame.items()}


def calibrated(model, train, rows=None, dtype=None, **options):
    return adapted(model, *train, dtype=dtype).calibrate(*(rows or train), **options)


def coverage(layer, x, y):
    """Of the served bounds, compared as a client would."""
    out = layer(x)
    return np.mean((np.asarray(out["lower"], float) <= y) & (y <= np.asarray(out["upper"], float)))


def covered_by(layer, x, y, segments):
    """The coverage in each segment."""
    out, y = layer.predict(x).reset_index(), np.asarray(y)
    return (
        ((out["lower"] <= y) & (y <= out["upper"])).groupby(np.asarray(segments)).mean().to_numpy()
    )


def smooth(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 5))
    return x, 10 * np.sin(3 * x[:, 0]) + 5 * x[:, 1] + rng.standard_normal(rows)


def grown_forest(x, y, kind=RandomForestRegressor, **settings):
    return sklearn_forest(x, y, kind, **{"n_estimators": 40, "min_samples_leaf": 1} | settings)


def serve(path, name="serving_default"):
    """An export's signature, as a function of arrays."""
    loaded = tf.saved_model.load(str(path))
    return lambda **inputs: loaded.signatures[name](
        **{k: tf.constant(v) for k, v in inputs.items()}
    )
