import re

import boosters
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from boosters import assert_mean_is
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_forest_var as tfv

SMALL = {"n_estimators": 8, "num_leaves": 12, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
SMALL |= {"min_data_per_group": 5, "cat_smooth": 1}
MODES = [
    {},
    {"boosting_type": "dart", "skip_drop": 0},
    {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
    {"data_sample_strategy": "goss", "learning_rate": 0.5},
    {"zero_as_missing": True},
    {"use_missing": False},
    {"reg_sqrt": True},
    {"boost_from_average": False, "extra_trees": True},
]
OBJECTIVES = ["regression", "l1", "huber", "quantile", "mape", "poisson", "gamma", "tweedie"]
OBJECTIVES += ["cross_entropy"]


def fitted(x, y, fit=None, **parameters):
    return lightgbm.LGBMRegressor(**SMALL | parameters).fit(x, y, **fit or {})


def assert_like_lightgbm(model, x, given=None):
    booster = getattr(model, "booster_", model)
    x = boosters.probes(x, boosters.lightgbm_thresholds(booster))
    leaves = booster.predict(x, pred_leaf=True)
    boosters.assert_predicts_like(given or model, x, leaves, booster.predict(x), 1e-12)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=3)
@given(st.integers(0, 999), st.sampled_from(OBJECTIVES), st.booleans())
def test_reaches_lightgbms_own_leaves_and_predictions(mode, seed, objective, as_matrix):
    x, y = boosters.frame(seed=seed, words=["rot", "grün", "青", "", "nan"])
    x, fit = (boosters.matrix(x), {"categorical_feature": [2, 4]}) if as_matrix else (x, {})
    assert_like_lightgbm(fitted(x, y / y.max(), fit, objective=objective, **mode), x)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_has_its_link(objective):
    x, y = boosters.frame()
    model = fitted(x, y / y.max(), objective=objective)
    np.testing.assert_allclose(boosters.mean(model, x), model.predict(x), 1e-12)


def test_categories_may_be_unseen_reordered_or_plain_text():
    x, y = boosters.frame()
    model, new = fitted(x, y), boosters.frame(seed=1, words=["pink", "blue", "rot"])[0]
    new["town"] = new["town"].cat.rename_categories(lambda town: 2 * town)
    expected = model.predict(new)
    plain = new.astype({"colour": object, "town": int}).assign(extra=1).iloc[:, ::-1]
    for rows in (new, plain, dict(plain)):
        np.testing.assert_allclose(boosters.mean(model, rows), expected, 1e-12)
    with pytest.raises(ValueError, match=r"categories of 'colour', 'town' or their codes"):
        boosters.mean(model, boosters.matrix(new))


def test_tells_ordered_categories_from_declared_integers():
    x, y = boosters.frame()
    x["colour"] = x["colour"].cat.as_ordered()
    x["half"] = pd.Categorical(x["age"] / 2)
    x.insert(0, "floor", np.arange(len(x)) % 7)
    declared = {"categorical_feature": ["floor", "town", "half"]}
    assert_like_lightgbm(fitted(x, y + x["floor"] % 2, declared), x)
    x.insert(0, "twin", np.arange(len(x)) % 5)
    model = fitted(x, y, declared)
    assert_mean_is(model, x, y)
    x["colour"] = pd.Categorical(x["colour"].cat.codes % 5 + 1, ordered=True)
    with pytest.raises(ValueError, match=r"which of the columns \['twin', 'colour'\]"):
        tfv.ForestVariance(fitted(x, y, declared)).adapt(x.astype({"colour": int}), y)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("months", [12, 20])
def test_a_category_that_is_no_categorical_feature(ordered, months):
    rng = np.random.default_rng(0)
    month = pd.Categorical(rng.integers(1, 13, 600), range(1, months + 1), ordered)
    x = pd.DataFrame({"month": month, "day": rng.integers(7, size=600)})
    y = np.sin(x["month"].astype(int)) + x["day"] % 3 + rng.normal(size=600)
    model = fitted(x, y, {"categorical_feature": ["day"]})
    layer = assert_mean_is(model, x, y).calibrate(x, y, cv=3)
    np.testing.assert_allclose(layer(x.astype(int))["mean"], model.predict(x), 1e-12)
    fresh = tfv.ForestVariance(model)
    fresh.set_weights(layer.get_weights())
    np.testing.assert_array_equal(fresh(x)["upper"], layer(x)["upper"])


def test_a_model_from_a_binary_file_takes_the_categories_of_the_first_rows(tmp_path):
    x, y = boosters.frame()
    lightgbm.Dataset(x, y, params={"verbose": -1}).save_binary(tmp_path / "rows.bin")
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(tmp_path / "rows.bin"), 9)
    layer = assert_mean_is(booster, x, y).calibrate(x, y, cv=3)
    as_text = x.astype({"colour": object, "town": int})
    np.testing.assert_allclose(layer(as_text)["mean"], booster.predict(x), 1e-12)
    codes = pd.DataFrame(boosters.matrix(x), columns=x.columns)
    with pytest.raises(ValueError, match="is a pandas category"):
        assert_mean_is(booster, codes, y)(x)


def test_a_matrix_of_large_integers_is_rounded_as_lightgbm_rounds_it():
    x = 1_700_000_000 + np.random.default_rng(0).integers(0, 3000, (2000, 1))
    y = np.sin(x[:, 0] / 50)
    model = fitted(x, y, num_leaves=30)
    assert abs(model.predict(x) - model.predict(x.astype(float))).max() > 0.01
    assert_mean_is(model, x, y).calibrate(x, y, cv=3)


@pytest.mark.parametrize("release", ["without sizes", "2.0"])
def test_files_that_lack_the_later_fields(release, tmp_path):
    x, y = boosters.frame()
    x, booster = boosters.matrix(x), fitted(boosters.matrix(x), y, learning_rate=0.4).booster_
    text = re.sub(r"tree_sizes=.*\n", "", booster.model_to_string())
    if release == "2.0":
        text = re.sub(r"(version|leaf_weight|internal_weight|is_linear)=.*\n", "", text)
        text = text.partition("end of trees")[0] + "\nfeature importances:\nColumn_0=3\n"
    (file := tmp_path / "model.txt").write_text(text)
    layer = assert_mean_is(booster, x, y, file).calibrate(x, y, cv=3)
    assert layer.estimator.context.source.can_predict


@pytest.mark.parametrize("objective", ["l1", "quantile", "mape"])
def test_a_median_of_zero_is_no_sign_of_offsets(objective):
    x, y = boosters.frame()
    y = y * (x["size"] > 0.3)
    assert_mean_is(fitted(x, y, objective=objective, alpha=0.5), x, y).calibrate(x, y, cv=3)


def test_a_file_an_early_stop_and_sparse_rows(tmp_path):
    x, y = boosters.frame()
    train, check = lightgbm.Dataset(x[:100], y[:100]), lightgbm.Dataset(x[100:], y[100:])
    parameters = {"learning_rate": 0.9, "verbose": -1, "early_stopping_round": 5}
    booster = lightgbm.train(parameters, train, 99, [check], keep_training_booster=True)
    assert booster.best_iteration < booster.num_trees()
    booster.save_model(file := tmp_path / "model.txt")
    assert_like_lightgbm(booster, x)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert_like_lightgbm(booster, x, file)

    sparse = scipy.sparse.csr_array(np.nan_to_num(boosters.matrix(x)))
    model = fitted(sparse, y)
    layer = tfv.ForestVariance(model).adapt(sparse, y)
    np.testing.assert_allclose(layer(sparse)["mean"], model.predict(sparse), 1e-12)


def test_a_model_without_splits_or_with_a_mean_of_zero():
    x = np.arange(40.0)[:, None]
    for y in (np.full(40, 3.0), np.repeat([-1.0, 1.0], 20)):
        assert_like_lightgbm(fitted(x, y), x)


def test_the_random_forest_mode_has_the_exact_variances():
    x, y = boosters.frame()
    model = fitted(x, y, **MODES[2])
    trees = [model.predict(x, start_iteration=t, num_iteration=1) for t in range(8)]
    between = tfv.ForestVariance(model).adapt(x, y)(x)["between_variance"]
    np.testing.assert_allclose(between, np.var(trees, axis=0), 1e-9)


def test_refuses_what_it_cannot_reproduce_by_name():
    x, y = boosters.frame()
    labels = (y > np.median(y)).astype(int)
    refused = {
        "linear leaves": fitted(x, y, linear_tree=True),
        "per-row offsets": fitted(x, y, {"init_score": x["size"]}, objective="poisson"),
        "classifier.*LGBMClassifier": lightgbm.LGBMClassifier(**SMALL).fit(x, labels),
        "classifier.*binary": fitted(x, labels, objective="binary").booster_,
        "ranking": lightgbm.LGBMRanker(**SMALL).fit(x, labels, group=[len(x)]).booster_,
        "not fitted": lightgbm.LGBMRegressor(),
        "got Dataset": lightgbm.Dataset(x),
    }
    for reason, model in refused.items():
        with pytest.raises((TypeError, ValueError), match=reason):
            tfv.ForestVariance(model)
