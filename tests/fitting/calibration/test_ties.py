"""Targets that are partly exact, discrete or heavy-tailed are covered, in every dtype."""

import numpy as np
import pandas as pd
import pytest
import samples
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from samples import calibrated, coverage, grown_forest
from sklearn.ensemble import ExtraTreesRegressor

import tf_forest_var as tfv
from forest_var.served.calibrated import rounded_outward

DTYPES = ["float64", "float32", "float16", "bfloat16"]
TARGETS = {
    "continuous": lambda x, r: 5 * x[:, 0] + r.normal(size=len(x)),
    "flat fee": lambda x, r: 4.99 + (x[:, 0] > 0.6) * r.lognormal(3 + x[:, 1]),
    "zero claims": lambda x, r: (r.random(len(x)) < 1.6 * (x[:, 0] - 0.5)) * r.gamma(2, 50, len(x)),
    "capped": lambda x, r: np.minimum(0.7, 2 * x[:, 0] + 0.1 * r.normal(size=len(x))),
    "mostly unchanged": lambda x, r: 0.1 + (x[:, 0] > 0.7) * r.normal(size=len(x)),
    "price list": lambda x, r: np.array([4.99, 9.99, 19.99])[(3 * x[:, 0]).astype(int)],
    "noiseless grid": lambda x, r: np.sin(x[:, 0] * 7) + 0.1 * x[:, 1],
    "counts": lambda x, r: r.poisson(0.2 + 3 * x[:, 0]) * 1.0,
    "heavy tails": lambda x, r: np.exp(2 * x[:, 0]) * r.pareto(1.5, len(x)),
}


def draw(target, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 4))
    if target in ("price list", "noiseless grid"):
        x = np.floor(x[:, :2] * 11) / 11
    return pd.DataFrame(x).add_prefix("f"), TARGETS[target](x, rng)


def fitted(source, x, y):
    if source == "ydf":
        return samples.ydf_learner(num_trees=30).train(x.assign(y=y))
    kind = {"kind": ExtraTreesRegressor, "n_estimators": 15} if source == "extra trees" else {}
    return grown_forest(x, y, **kind)


@settings(max_examples=25)
@given(
    target=st.sampled_from(list(TARGETS)),
    source=st.sampled_from(["forest", "extra trees", "ydf"]),
    dtype=st.sampled_from(DTYPES),
    held_out=st.booleans(),
    seed=st.integers(0, 99),
)
@example("flat fee", "forest", "float64", False, 0)
@example("zero claims", "forest", "float64", True, 0)
@example("price list", "ydf", "float32", False, 0)
@example("price list", "forest", "float64", True, 0)
@example("noiseless grid", "forest", "float64", False, 0)
@example("noiseless grid", "ydf", "float64", True, 0)
@example("mostly unchanged", "forest", "float32", False, 0)
def test_covers_whatever_the_target_source_and_dtype(target, source, dtype, held_out, seed):
    train, other, new = (draw(target, n, [seed, n]) for n in (2000, 3000, 4000))
    layer = calibrated(fitted(source, *train), train, other if held_out else None, dtype=dtype)
    assert coverage(layer, *new) >= 0.87
    assert tfv.evaluate(layer, *new).coverage == coverage(layer, *new)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", ["flat fee", "noiseless grid"])
def test_an_export_keeps_the_ties(target, dtype, tmp_path):
    train, (x, y) = draw(target, 2000, 0), draw(target, 3000, 1)
    layer = calibrated(fitted("forest", *train), train, dtype=dtype)
    tfv.export(layer, tmp_path / "1")
    serve = samples.serve(tmp_path / "1")
    assert coverage(lambda x: serve(**samples.as_arrays(x.astype("float32"))), x, y) >= 0.87


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
def test_rounding_outward_gives_the_nearest_value_on_that_side(dtype, convert):
    rng, dtype = np.random.default_rng(0), np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    values = np.r_[rng.normal(size=500) * 10.0 ** rng.integers(-3, 7, 500), 0, 1, -2, 1e-9, -1e-9]
    low, high = (np.asarray(rounded_outward(convert(values), up, dtype)) for up in (-1.0, 1.0))
    assert np.all((low.astype(float) <= values) & (values <= high.astype(float)))
    assert np.all((low == high) | (np.nextafter(low, high) == high))
    assert np.array_equal(low[500:503], high[500:503])


@pytest.mark.parametrize("seed", range(3))
def test_rounding_error_loses_no_price_of_a_long_list(seed):
    rng = np.random.default_rng(seed)
    prices = 100 * rng.random(150)
    train, other, new = (
        (i[:, None], prices[i]) for i in (rng.integers(0, 150, n) for n in (6000, 2000, 3000))
    )
    layer = calibrated(grown_forest(*train), train, other)
    assert coverage(layer, *new) == 1 and tfv.evaluate(layer, *new).width < 1e-8
