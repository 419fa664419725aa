import boosters
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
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
    with pytest.raises(ValueError, match=r"which of the columns \['twin', 'colour'\]"):
        tfv.ForestVariance(fitted(x, y, declared))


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
