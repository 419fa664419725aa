"""Awkward data for boosters, and each library's own leaves in our numbering."""

import json
import warnings

import numpy as np
import pandas as pd
from walkers import assert_routes_like, walker_and_encoder

import tf_forest_var as tfv

WORDS = ["rot", "green", "blue", "", "nan"]


def frame(rows=500, seed=0, words=WORDS):
    """Timestamps a millisecond apart, zeros, gaps, and categories that are few, many or numbers."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "sold at": 1.7e9 + rng.integers(0, 1000, rows) / 1000,
            "size": rng.normal(size=rows) * (rng.random(rows) < 0.7),
            "colour": pd.Categorical(rng.choice(words, rows), words),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(-3, 4, rows)),
            "town": pd.Categorical(rng.integers(0, 45, rows) * 1000, np.arange(45) * 1000),
        }
    )
    x.loc[rng.random(rows) < 0.1, "colour"] = None
    signal = np.sin(9 * (x["sold at"] - 1.7e9)) + x["size"] + x["age"].fillna(5) / 3
    signal += x["colour"].cat.codes % 3 + x["town"].cat.codes % 4 / 2 + (x["size"] == 0)
    return x, np.exp((signal + 0.3 * rng.normal(size=rows)).to_numpy() / 4)


def matrix(x):
    """With each category's code in its place."""
    codes = {name: x[name].cat.codes.replace(-1, np.nan) for name in x.select_dtypes("category")}
    return x.assign(**codes).to_numpy(float)


def probes(x, thresholds, dtype=np.float64, seed=0):
    """Rows whose cells may be on, just below or just above one of their column's thresholds."""
    rng, rows = np.random.default_rng(seed), 600
    picked = pd.DataFrame(x).sample(rows, replace=True, random_state=seed)
    picked = picked.reset_index(drop=True)
    for place, name in enumerate(picked):
        if picked[name].dtype != "category":
            edges = np.array([*thresholds.get(place, ()), 0, -0.0, 1e-35, -1e-35, -1, 1], dtype)
            near = [edges, *(np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf))]
            values = rng.choice(np.r_[np.ravel(near), np.nan, -0.5, 2.5, 1e30], rows)
            picked[name] = np.where(rng.random(rows) < 0.6, values, picked[name])
    return picked if isinstance(x, pd.DataFrame) else picked.to_numpy()


def by_column(columns, thresholds):
    return pd.Series(np.asarray(thresholds, float)).groupby(np.asarray(columns)).unique().to_dict()


def lightgbm_thresholds(booster):
    def splits(node):
        if "split_feature" not in node:
            return []
        own = [(node["split_feature"], node["threshold"])] * (node["decision_type"] == "<=")
        return own + splits(node["left_child"]) + splits(node["right_child"])

    pairs = [
        pair
        for tree in booster.dump_model()["tree_info"]
        for pair in splits(tree["tree_structure"])
    ]
    return by_column(*zip(*pairs, strict=True)) if pairs else {}


def xgboost_trees(booster):
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    return stored.get("gbtree", stored)["model"]["trees"]


def xgboost_thresholds(booster):
    trees = xgboost_trees(booster)
    return by_column(
        *(np.concatenate([t[k] for t in trees]) for k in ("split_indices", "split_conditions"))
    )


def xgboost_leaves(booster, nodes):
    nodes, leaves = nodes.astype(int).reshape(len(nodes), -1), []
    for tree, of_tree in zip(xgboost_trees(booster), nodes.T, strict=False):
        is_leaf = (np.array(tree["left_children"]) < 0) & (
            np.array(tree["split_indices"]) < 2**31 - 1
        )
        leaves.append((is_leaf.cumsum() - 1)[of_tree])
    return np.stack(leaves, axis=1)


def mean(model, x, **settings):
    """The layer's `mean`, without `adapt`."""
    walker, encode = walker_and_encoder(model, **settings)
    return walker.predict(encode(x)).squeeze()


def assert_predicts_like(model, x, leaves, predictions, rtol):
    assert_routes_like(model, x, leaves)
    np.testing.assert_allclose(mean(model, x), predictions, rtol, rtol * abs(predictions).mean())


def assert_mean_is(model, x, y, given=None, **settings):
    """After `adapt`, which must have been able to ask the model. Returns the layer."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The layer's mean could not be checked")
        layer = tfv.ForestVariance(given or model, **settings).adapt(x, y)
    expected = model.predict(x)
    error = 3e-6 if expected.dtype == np.float32 else 1e-10
    np.testing.assert_allclose(layer(x)["mean"], expected, error, error * abs(expected).mean())
    return layer
