import json

import boosters
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from boosters import assert_mean_is
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_forest_var as tfv

RELEASE = tuple(map(int, xgboost.__version__.split(".")[:2]))
needs_3_4 = pytest.mark.skipif(RELEASE < (3, 4), reason="It needs XGBoost 3.4.")
SMALL = {"n_estimators": 8, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
MODES = [
    {},
    {"booster": "dart", "rate_drop": 0.4},
    {"num_parallel_tree": 3, "subsample": 0.7, "base_score": 0.7},
    {"missing": 0.0},
    {"missing": -1, "grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20},
    {"tree_method": "approx", "max_cat_to_onehot": 99},
]
OBJECTIVES = ["count:poisson"]
OBJECTIVES += [
    f"reg:{n}" for n in ("squarederror", "absoluteerror", "gamma", "tweedie", "logistic")
]


def data(seed=0, **options):
    x, y = boosters.frame(seed=seed, **options)
    return x.assign(**{"sold at": x["sold at"] - 1.7e9}), y


def fitted(x, y, fit=None, kind=xgboost.XGBRegressor, **parameters):
    return kind(**SMALL | parameters).fit(x, y, **fit or {})


def assert_like_xgboost(model, x, given=None):
    booster = model.get_booster()
    x = boosters.probes(x, boosters.xgboost_thresholds(booster), np.float32)
    leaves = boosters.xgboost_leaves(booster, model.apply(x))
    boosters.assert_predicts_like(given or model, x, leaves, model.predict(x), 2e-6)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=3)
@given(
    st.integers(0, 999), st.sampled_from(OBJECTIVES), st.sampled_from(["frame", "codes", "plain"])
)
def test_reaches_xgboosts_own_leaves_and_predictions(mode, seed, objective, form):
    x, y = data(seed)
    x = x if form == "frame" else boosters.matrix(x)
    kinds = list("qqcqc") if form == "codes" else None
    assert_like_xgboost(fitted(x, y / y.max(), objective=objective, feature_types=kinds, **mode), x)


@pytest.mark.parametrize(
    "parameters",
    [{"tree_method": "exact", "gamma": 2}, {}, {"multi_strategy": "multi_output_tree"}],
)
def test_pruned_trees_and_several_targets(parameters):
    x, y = data()
    x = boosters.matrix(x)
    y = y if "gamma" in parameters else np.c_[y, 5 - y**2]
    assert_like_xgboost(fitted(x, y, enable_categorical=False, **parameters), x)


def test_each_form_stops_where_its_own_predict_does(tmp_path):
    x, y = data()
    fit = {"eval_set": [(x[100:], y[100:])], "verbose": False}
    model = fitted(x[:100], y[:100], fit, n_estimators=99, early_stopping_rounds=5, learning_rate=1)
    booster = model.get_booster()
    whole = booster.inplace_predict(x)
    assert abs(whole - model.predict(x)).max() > 0.01
    np.testing.assert_allclose(boosters.mean(booster, x), whole, 1e-5)
    assert_like_xgboost(model, x)
    for suffix in ("json", "ubj"):
        model.save_model(file := tmp_path / f"wrapper.{suffix}")
        assert_like_xgboost(model, x, file)
        booster.save_model(file := tmp_path / f"booster.{suffix}")
        np.testing.assert_allclose(boosters.mean(file, x), whole, 1e-5)


def test_categories_go_by_name_and_unseen_ones_as_unknown_codes_do():
    x, y = data()
    model, new = fitted(x, y), data(1, words=["pink", "blue", "rot"])[0]
    codes = boosters.matrix(new)
    codes[:, 2] = new["colour"].astype(object).map({"pink": 77, "blue": 2, "rot": 0})
    expected = model.get_booster().inplace_predict(codes)
    np.testing.assert_allclose(boosters.mean(model, new), expected, 1e-5)


def test_categories_that_are_not_ascii_go_by_name():
    x, y = data(words=["grün", "青", "blau"])
    layer = assert_mean_is(model := fitted(x, y), x, y).calibrate(x, y, cv=3)
    reordered = x.assign(colour=x["colour"].cat.reorder_categories(["blau", "grün", "青"]))
    np.testing.assert_allclose(layer(reordered)["mean"], model.predict(x), 1e-5)


@pytest.mark.skipif(RELEASE >= (3, 4), reason="Later releases keep the names.")
@pytest.mark.filterwarnings("ignore:The layer's mean could not be checked")
def test_garbled_categories_can_be_given_as_codes():
    x, y = data(words=["grün", "rot", "blau"])
    model, coded = fitted(x, y), x.assign(colour=boosters.matrix(x)[:, 2])
    layer = tfv.ForestVariance(model).adapt(coded, y)
    np.testing.assert_allclose(layer(coded)["mean"], model.predict(x), 1e-5)
    with pytest.raises(ValueError, match=r"x\['colour'\] is a pandas category.*codes"):
        layer(x)


@needs_3_4
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_unsigned_categories(dtype, tmp_path):
    x, y = data()
    x["town"] = pd.Categorical(
        min(np.iinfo(dtype).max, 2**62) // 3 * (x["town"].cat.codes % 4).to_numpy(dtype)
    )
    model = fitted(x, y)
    assert_mean_is(model, x, y)
    for suffix in ("json", "ubj"):
        model.save_model(file := tmp_path / f"model.{suffix}")
        assert_mean_is(model, x, y, file)


@pytest.mark.parametrize(
    "parameters",
    [
        {"objective": "reg:quantileerror", "quantile_alpha": [0.4, 0.5, 0.6]},
        pytest.param({"objective": "reg:expectileerror", "expectile_alpha": 0.8}, marks=needs_3_4),
        pytest.param(
            {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.8]}, marks=needs_3_4
        ),
        pytest.param({"rate_drop": 0.4}, marks=needs_3_4),
        {"booster": "dart", "rate_drop": 0.4},
    ],
    ids=str,
)
def test_levels_of_one_target_and_dropout(parameters, tmp_path):
    (x, y), (new, truth) = data(), data(1)
    model = fitted(x, y, n_estimators=15, **parameters)
    model.save_model(file := tmp_path / "model.ubj")
    assert assert_mean_is(model, x, y, file).estimator.context.source.can_predict
    layer = assert_mean_is(model, x, y).calibrate(x, y, cv=3)
    assert np.min(tfv.evaluate(layer, new, truth).coverage) > 0.86


@pytest.mark.parametrize("release", [[1, 5, 2], [1, 7, 6]])
def test_wrapper_files_of_old_releases_keep_their_arguments(release, tmp_path):
    x, y = data()
    x, fit = boosters.matrix(x), {"verbose": False}
    fit["eval_set"] = [(x[100:], y[100:])]
    arguments = {"missing": 0.0, "num_parallel_tree": 3}
    stopping = {"n_estimators": 99, "early_stopping_rounds": 3, "learning_rate": 1}
    model = fitted(x[:100], y[:100], fit, subsample=0.7, **stopping, **arguments)
    whole = json.loads(model.get_booster().save_raw("json")) | {"version": release}
    whole["learner"]["attributes"]["scikit_learn"] = json.dumps(arguments)
    stored = whole["learner"]["gradient_booster"]["model"]
    del stored["iteration_indptr"]
    if release < [1, 6]:
        del stored["gbtree_model_param"]["num_parallel_tree"]
    (file := tmp_path / "model.json").write_text(json.dumps(whole))
    assert assert_mean_is(model, x, y, file).estimator.context.source.can_predict


@pytest.mark.parametrize(
    "parameters", [{"tree_method": "exact", "gamma": 2}, {"multi_strategy": "multi_output_tree"}]
)
def test_xgboost_is_asked_about_files_of_pruned_and_vector_trees(parameters, tmp_path):
    x, y = data()
    x, y = boosters.matrix(x), y if "gamma" in parameters else np.c_[y, 5 - y**2]
    model = fitted(x, y, enable_categorical=False, **parameters)
    model.save_model(file := tmp_path / "model.json")
    assert assert_mean_is(model, x, y, file).estimator.context.source.can_predict


def test_the_absent_cells_of_a_sparse_matrix_are_missing():
    x, y = data()
    sparse = scipy.sparse.csr_matrix(np.nan_to_num(boosters.matrix(x)))
    model = fitted(sparse, y)
    assert abs(model.predict(sparse) - model.predict(sparse.toarray())).max() > 0.1
    layer = tfv.ForestVariance(model).adapt(sparse, y)
    np.testing.assert_allclose(layer(sparse)["mean"], model.predict(sparse), 1e-5)


def test_the_random_forest_mode_has_the_exact_variances():
    x, y = data()
    model = fitted(x, y, kind=xgboost.XGBRFRegressor, subsample=1, colsample_bynode=0.5)
    assert_like_xgboost(model, x)
    leaves = model.apply(x).astype(int)
    trees = [(np.bincount(k, y) / np.maximum(np.bincount(k), 1))[k] for k in leaves.T]
    between = tfv.ForestVariance(model).adapt(x, y)(x)["between_variance"]
    np.testing.assert_allclose(between, np.var(trees, axis=0), 1e-3, 1e-5)


def test_refuses_what_it_cannot_reproduce_by_name():
    x, y = data()
    labels = (y > np.median(y)).astype(int)
    refused = {
        "gblinear": xgboost.XGBRegressor(booster="gblinear").fit(x[["size"]], y),
        "per-row offsets": fitted(x, y, {"base_margin": x["size"]}, objective="count:poisson"),
        "classifier.*XGBClassifier": fitted(x, labels, kind=xgboost.XGBClassifier),
        "classifier.*binary": fitted(x, labels, objective="binary:logistic").get_booster(),
        "ranking": fitted(x, labels, {"group": [len(x)]}, xgboost.XGBRanker).get_booster(),
        "survival:cox": fitted(x, y, objective="survival:cox"),
        "not fitted": xgboost.XGBRegressor(),
        "untrained": xgboost.Booster(),
    }
    for reason, model in refused.items():
        with pytest.raises((TypeError, ValueError), match=reason):
            tfv.ForestVariance(model)


@pytest.mark.parametrize("shift", [0, 1e6])
def test_weights_and_a_large_mean_are_not_taken_for_offsets(shift):
    x, y = data()
    model = fitted(x, y + shift, {"sample_weight": 9 * y})
    np.testing.assert_allclose(boosters.mean(model, x), model.predict(x), 1e-5)
