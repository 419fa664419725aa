"""`calibrate(by=)`, and the output `out_of_range`."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import samples
import scipy.sparse
import tensorflow as tf
from lightgbm import LGBMRegressor
from samples import adapted, calibrated, covered_by
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import forest_var
import tf_forest_var as tfv

LightGBM = functools.partial(
    LGBMRegressor, n_estimators=30, num_leaves=6, learning_rate=0.2, verbose=-1
)
FEATURES = ["size", "age"]


def stores(rows, seed, count=80):
    """There are too many stores for a few trees to learn each one's noise and bias."""
    rng = np.random.default_rng(seed)
    scale, bias = np.random.default_rng(99).uniform([0.3, -2], [3, 2], (count, 2)).T
    x = pd.DataFrame(rng.random((rows, 2)), columns=FEATURES)
    store, x["web"] = rng.integers(count, size=rows), rng.random(rows) < 0.3
    x["store"] = [f"nº {number}" for number in store]
    return x, 5 * x["size"] + bias[store] + scale[store] * rng.standard_t(4, rows) * (1 + x["web"])


def fitted(x, y, kind="booster"):
    train = x[FEATURES], y
    model = (
        LightGBM().fit(*train)
        if kind == "booster"
        else samples.sklearn_forest(*train, min_samples_leaf=20)
    )
    return adapted(model, *train)


def test_each_value_of_each_column_is_covered():
    train, (x, y) = stores(24_000, 0), stores(80_000, 1)
    layer = fitted(*train).calibrate(*train, by=["store", "web"])
    assert layer.calibration.by == ("store", "web")
    found = covered_by(layer, x, y, x["store"])
    assert found.min() > 0.83 and found.mean() == pytest.approx(0.9, abs=0.01)
    assert covered_by(layer, x, y, x["web"]) == pytest.approx(0.9, abs=0.01)


def test_columns_that_overlap_do_not_undo_each_others_shifts():
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.random((rows, 2)), columns=FEATURES)
        x["shop"] = rng.integers(60, size=rows)
        x["item"] = (x["shop"] + rng.integers(3, size=rows)) % 60
        effects = np.random.default_rng(99).normal(size=(2, 60))
        return x, effects[0, x["shop"]] + effects[1, x["item"]] + 0.2 * rng.normal(size=rows)

    layer, (x, y) = fitted(*draw(300, 0)), draw(40_000, 1)
    layer.calibrate(*draw(40_000, 2), by=["shop", "item"])
    assert min(covered_by(layer, x, y, x[name]).min() for name in ("shop", "item")) > 0.81


def test_held_out_rows_give_each_value_its_own_conformal_guarantee():
    layer, (x, y) = fitted(*stores(500, 0, 8)), stores(4000, 1, 8)
    found = [
        covered_by(layer.calibrate(*stores(900, seed, 8), by="store"), x, y, x["store"])
        for seed in range(2, 22)
    ]
    assert np.mean(found, axis=0).min() > 0.885 and 0.9 < np.mean(found) < 0.93


def test_rare_unseen_and_missing_values_share_a_segment():
    def draw(rows, seed):
        x, y = stores(rows, seed, 3)
        rng = np.random.default_rng([seed, 1])
        is_rare = rng.random(rows) < 0.1
        x.loc[is_rare, "store"] = [f"new {n}" for n in rng.integers(10**6, size=is_rare.sum())]
        return x, y + 30 * is_rare * rng.normal(size=rows), is_rare

    train, (x, y, is_rare) = draw(6000, 0)[:2], draw(20_000, 1)
    layer = fitted(*train).calibrate(*train, by=["store"])
    assert covered_by(layer, x, y, is_rare) == pytest.approx(0.9, abs=0.035)
    unseen, missing = (layer.predict(x.assign(store=store)) for store in ("other", None))
    pd.testing.assert_frame_equal(unseen, missing)


@pytest.mark.parametrize("is_held_out", [False, True])
def test_segments_keep_their_chance_of_zero(is_held_out):
    def draw(seed):
        rng = np.random.default_rng(seed)
        x = np.c_[rng.random((4000, 2)), rng.integers(4, size=4000)]
        return x, (rng.random(4000) > chances[x[:, 2].astype(int)]) * rng.lognormal(size=4000)

    chances = np.array([0.98, 0.9, 0.5, 0.01])
    x, _ = draw(9)
    layer = adapted(samples.sklearn_forest(*draw(0), min_samples_leaf=5), *draw(0))
    found = layer.calibrate(*draw(int(is_held_out)), by=[2]).predictor.distribution(x).cdf(0.0)
    assert pd.Series(found).groupby(x[:, 2]).mean().to_numpy() == pytest.approx(chances, abs=0.05)


def test_a_segment_of_a_few_rows_is_widened_to_hold_them():
    def draw(rows, seed):
        x, y = stores(rows, seed, 1)
        return x.assign(web=x.index < 0.03 * rows), y + 50 * (x.index < 0.03 * rows) * (
            x["age"] - 0.5
        )

    layer, (x, y) = fitted(*draw(1000, 0)), draw(10_000, 9)
    found = [
        covered_by(layer.calibrate(*draw(1000, k), by="web"), x, y, x["web"]) for k in range(1, 6)
    ]
    assert np.mean(found, axis=0).min() > 0.8


def test_large_whole_numbers_are_labels_only_if_they_repeat():
    def draw(rows, seed):
        x, y = stores(rows, seed, 1)
        x["id"], x["revenue"] = 10**9 + x["web"], (1e9 * x["age"]).round()
        return x.assign(ratio=pd.Categorical(np.where(x["web"], np.inf, 0.5))), y

    layer, (x, y) = fitted(*draw(3000, 0)), draw(10_000, 1)
    layer.calibrate(*draw(3000, 0), by=["id", "revenue"])
    assert covered_by(layer, x, y, x["web"]) == pytest.approx(0.9, abs=0.03)
    layer.calibrate(*draw(3000, 0), by=["id", "revenue", "ratio"])
    assert layer.predict(x)["out_of_range"].mean() < 0.02


def test_a_rate_gets_the_width_of_its_exposure():
    rng = np.random.default_rng(0)
    x, years = rng.uniform(-1, 1, (24_000, 3)), rng.uniform(0.1, 2, 24_000)
    rate, old = rng.poisson(years * np.exp(2 + x[:, 0])) / years, slice(4000)
    model, wide = LightGBM(objective="poisson").fit(x[old], rate[old], years[old]), np.c_[x, years]
    layer = tfv.ForestVariance(model).adapt(x[old], rate[old], years[old])
    layer.calibrate(wide[old], rate[old], sample_weight=years[old], by=[3])
    found = covered_by(layer, wide[4000:], rate[4000:], np.digitize(years[4000:], [0.4, 1.5]))
    # Many short exposures have no claim at all, which no interval misses.
    assert 0.87 < found[0] < 0.95 and found[1:] == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match=r"3 columns and then \['3'\] from by=, got shape"):
        layer(x)


@pytest.mark.parametrize("name", ["web", "age"])
def test_every_container_gives_the_same_calibration(name):
    x, y = stores(600, 0)
    x, y = x[list(dict.fromkeys([*FEATURES, name]))].astype(float), y.to_numpy()
    matrix, place = x.to_numpy(), x.columns.get_loc(name)
    named, unnamed = (LightGBM().fit(table, y) for table in (x[FEATURES], matrix[:, :2]))
    wanted = adapted(named, x, y).calibrate(x, y, by=[name]).predict(x).to_numpy()
    dataset = tf.data.Dataset.from_tensor_slices((samples.as_arrays(x), y)).batch(64)
    ways = [
        (named, x[x.columns[::-1]], name),
        (named, matrix, place),
        (named, dataset, name),
        (unnamed, x, name),
        (unnamed, scipy.sparse.csr_matrix(matrix), place),
        (
            unnamed,
            {"inputs": matrix[:, :2], **({name: x[name]} if place > 1 else {})},
            name if place > 1 else 1,
        ),
    ]
    for model, given, key in ways:
        layer = adapted(model, matrix[:, :2], y).calibrate(
            given, None if given is dataset else y, by=[key]
        )
        np.testing.assert_allclose(layer.predict(given), wanted, 1e-12)
        np.testing.assert_allclose(
            [*layer.predictor.predict_one(matrix[0]).values()], wanted[0], 1e-12
        )


@pytest.mark.parametrize(
    ("by", "error", "message"),
    [
        (["shop"], ValueError, "by names the column 'shop', but x has the columns"),
        (["web", "web"], ValueError, "each only once"),
        ([1.5], TypeError, r"by must be a list of the names or places.*1\.5"),
        (np.arange(200.0), TypeError, "by must be a list of the names or places"),
        (["day"], TypeError, "by names 'day', which holds Timestamp.*astype"),
    ],
)
def test_a_bad_by_is_refused_and_changes_nothing(by, error, message):
    x, y = stores(200, 0)
    layer = fitted(x, y, "forest")
    with pytest.raises(error, match=message):
        layer.calibrate(x.assign(day=pd.Timestamp("2020-01-01")), y, by=by)
    assert layer.calibration is None


@pytest.mark.parametrize("kind", ["booster", "forest"])
def test_every_way_of_serving_and_storing_gives_the_same(kind, tmp_path):
    import keras

    train, (x, _) = stores(3000, 0, 5), stores(50, 1, 6)
    train = train[0], np.where(train[0]["age"] < 0.3, 0, abs(train[1]))
    layer = fitted(*train, kind).calibrate(*train, by=["store", "web", "age"])
    x.loc[0, "size"], x["web"] = 7, x["web"].astype(float)
    wanted, cdf = layer.predictor(x), layer.predictor.distribution(x).cdf([0.0, 3.0])
    assert layer.calibration.noise_trees and wanted["out_of_range"].any()
    dtype = layer.estimator.state.model.trees.schema.dtype
    tensors = {
        k: tf.constant(list(v)) if k == "store" else tf.constant(v, dtype) for k, v in x.items()
    }
    layer.save(tmp_path / "layer")
    inputs = {name: keras.Input((), dtype=t.dtype.name, name=name) for name, t in tensors.items()}
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    fresh = [fitted(*train, kind) for _ in range(2)]
    fresh[0].set_weights(layer.get_weights())
    path = tf.train.Checkpoint(layer=layer).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(layer=fresh[1]).read(path).assert_consumed()
    results = [
        f(x)
        for f in (*fresh, forest_var.load(tmp_path / "layer"), pickle.loads(pickle.dumps(layer)))
    ]
    results += [
        tf.function(layer)(tensors),
        keras.models.load_model(tmp_path / "model.keras")(tensors),
    ]
    for native in (False, True):
        tfv.export(layer, folder := tmp_path / str(native), native=native)
        served = tf.saved_model.load(str(folder)).signatures
        results.append(served["serving_default"](**tensors))
        found = served["serving_cdf"](
            **tensors, thresholds=tf.constant([[0.0, 3.0]] * 50, tf.float64)
        )
        np.testing.assert_allclose(found["cdf"], cdf, 1e-9)
    for result in results:
        for key, values in wanted.items():
            np.testing.assert_allclose(result[key], values, 1e-6, err_msg=key)
    one = layer.predictor.predict_one(x.iloc[0].to_dict())
    assert one == {key: values[0] for key, values in wanted.items()}
    with pytest.raises(ValueError, match="x lacks the column 'store', 'web'"):
        layer(x[FEATURES])


def test_a_traced_graph_follows_a_calibration_until_its_inputs_change():
    x, y = stores(2000, 0)
    y = y * (1 + 5 * (x["age"] > 0.5))
    layer = fitted(x, y, "forest").calibrate(*stores(50, 1))
    traced, tensors = tf.function(layer), samples.as_arrays(x[FEATURES])
    traced(tensors)
    layer.calibrate(x, y, by="age")
    np.testing.assert_allclose(traced(tensors)["upper"], layer(x)["upper"], 1e-9)
    layer.calibrate(x, y, by="store")
    with pytest.raises(tf.errors.InvalidArgumentError, match="other columns in by="):
        traced(tensors)


def test_the_regressor_takes_by_and_leaf_indices_do_not():
    x, y = samples.numbers()
    assert tfv.UncertaintyRegressor(LightGBM(), by=[1]).fit(x, y).layer_.calibration.by == ("1",)
    leaves = samples.sklearn_leaves(samples.numbers_model(), x)
    with pytest.raises(ValueError, match="needs features"):
        tfv.LeafVariance(100).adapt(leaves, y).calibrate(leaves, y, by=[0])


def houses(rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "size": rng.random(rows),
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows)),
        }
    )
    x["town"] = pd.Categorical(rng.choice(["a", "c", "d"], rows), list("abcde"))
    x["code"] = rng.choice([1, 2, 5, 9], rows)
    return x, x["size"] + (x["town"] == "c") + (x["code"] == 2) + 0.1 * rng.normal(size=rows)


@pytest.mark.parametrize("source", ["pipeline", "LightGBM"])
@pytest.mark.parametrize("is_held_out", [False, True])
def test_out_of_range_counts_the_unusual_features(source, is_held_out):
    train = houses(3000, 0)
    train[0].loc[0, "size"] = 3
    encoder = OneHotEncoder(handle_unknown="ignore"), ["town", "code"]
    model = LightGBM().fit(*train, categorical_feature=["town", "code"])
    if source == "pipeline":
        model = make_pipeline(
            make_column_transformer(encoder, remainder="passthrough"), LightGBM()
        ).fit(*train)
    layer = (
        tfv.ForestVariance(model)
        .adapt(*(part[:9] for part in train))
        .update(*(part[9:] for part in train))
    )
    layer.calibrate(*(houses(100, 1) if is_held_out else train), held_out=is_held_out)
    assert not layer.predict(train[0])["out_of_range"].any()
    usual = {"size": 0.5, "age": 0.5, "town": "a", "code": 5}
    changes = [
        {"age": None},
        {"size": 2.9},
        {"size": 9},
        {"size": None},
        {"age": -np.inf},
        {"town": "new"},
    ]
    changes += [{"town": None}, {"code": 4}, {"size": -2, "town": "new", "code": 77}]
    found = layer.predict(pd.DataFrame([usual | change for change in changes]))["out_of_range"]
    assert found.tolist() == [0, 0, 1, 1, 1, 1, 1, 1, 3]
    if not is_held_out:
        assert layer.predictor.predict_one(usual | {"town": "b"})["out_of_range"] == 1


@pytest.mark.parametrize("tail", ["uniform", "normal", "lognormal"])
def test_few_ordinary_rows_are_out_of_range_even_for_few_rows_of_many_features(tail):
    x = getattr(np.random.default_rng(0), tail)(size=(5300, 40))
    train = x[:300], x[:300, :2]
    layer = calibrated(samples.sklearn_forest(*train), train)
    assert np.mean(layer.predict(x[300:])["out_of_range"] > 0) < 0.02
    assert np.all(layer(x[300:] + 10 * np.ptp(x))["out_of_range"] == 40)
