import boosters
import numpy as np
import pytest
import scipy.sparse
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_forest_var as tfv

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


def test_categories_whose_names_xgboost_garbles_are_taken_as_codes_only():
    x, y = data(words=["grün", "rot", "blau"])
    model = fitted(x, y)
    with pytest.raises(ValueError, match=r"x\['colour'\] is a pandas category.*codes"):
        boosters.mean(model, x)
    coded = x.assign(colour=boosters.matrix(x)[:, 2])
    np.testing.assert_allclose(boosters.mean(model, coded), model.predict(x), 1e-5)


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
