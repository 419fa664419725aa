import numpy as np
import pytest
import samples
import ydf
from samples import adapted, numbers, with_label, ydf_learner
from sklearn.ensemble import ExtraTreesRegressor

import tf_forest_var as tfv
from tf_forest_var.sources.yggdrasil import bags

# Older releases of scikit-learn multiply weights and draws in float32, which is exact for these.
WEIGHTS = np.random.default_rng(0).integers(32, 192, 600).astype(np.float32) / 64


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("settings", [{}, {"max_samples": 0.4}, {"kind": ExtraTreesRegressor}])
def test_leaf_variances_are_those_stored_by_sklearn(settings, weights):
    x, y = numbers(600)
    model = samples.sklearn_forest(x, y, sample_weight=weights, **settings)
    layer = tfv.ForestVariance(model)
    layer.adapt(x, y, weights, in_bag=True)
    stored = [tree.tree_.impurity[tree.apply(x)] for tree in model.estimators_]
    np.testing.assert_allclose(layer(x)["within_variance"], np.mean(stored, axis=0), rtol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"random_seed": 5, "bootstrap_size_ratio": 0.6},
        {"sampling_with_replacement": False, "bootstrap_size_ratio": 0.5},
        {"bootstrap_training_dataset": False},
        {"weights": "w"},
        {"kind": ydf.CartLearner, "validation_ratio": 0.0},
        {"kind": ydf.CartLearner},
    ],
    ids=str,
)
def test_leaf_variances_are_those_stored_by_ydf(settings):
    x, y = samples.table()
    weights = WEIGHTS if "weights" in settings else None
    data = with_label(x if weights is None else x.assign(w=weights), y)
    learner = ydf_learner(**settings)
    model = learner.train(data)
    needs_learner = len(settings) > 1 or "bootstrap_training_dataset" in settings
    layer = tfv.ForestVariance(model, learner=learner if needs_learner else None)
    layer.adapt(x, y, weights, in_bag=True)
    trees = zip(samples.ydf_leaf_values(model), model.predict_leaves(data).T, strict=True)
    stored = [[(leaves[i].standard_deviation or 0) ** 2 for i in ids] for leaves, ids in trees]
    np.testing.assert_allclose(layer(x)["within_variance"], np.mean(stored, axis=0), 1e-4, 1e-5)


@pytest.mark.parametrize("library", ["sklearn", "ydf"])
def test_refuses_rows_that_are_not_the_training_set_in_order(library):
    if library == "sklearn":
        model, (x, y), other = samples.numbers_model(), numbers(), numbers(seed=1)
    else:
        model, (x, y), other = samples.table_model(), samples.table(), samples.table(seed=1)
    twice = np.arange(len(y) + 1) % len(y)
    longer = (x.iloc[twice] if library == "ydf" else x[twice], y[twice])
    for rows in ((x[::-1], y[::-1]), (x, y[::-1]), (x[:-1], y[:-1]), longer, other):
        with pytest.raises(ValueError, match="not the forest's training set in its order"):
            adapted(model, *rows, in_bag=True)


@pytest.mark.parametrize(
    ("settings", "advice"), [({"random_seed": 1}, "learner="), ({"honest": True}, "honest")]
)
def test_says_why_ydf_bags_may_not_match(settings, advice):
    x, y = samples.table()
    with pytest.raises(ValueError, match=advice):
        adapted(ydf_learner(**settings).train(with_label(x, y)), x, y, in_bag=True)


def test_cart_with_a_validation_set_of_its_own():
    (x, y), learner = samples.table(), ydf_learner(ydf.CartLearner)
    model = learner.train(with_label(x, y), valid=with_label(*samples.table(200, 1)))
    for given in (learner, None):
        in_bag, plain = adapted(model, x, y, learner=given, in_bag=True), adapted(model, x, y)
        np.testing.assert_allclose(in_bag(x)["variance"], plain(x)["variance"], rtol=1e-6)


# From std::uniform_int_distribution, compiled with GCC 12, with libc++ 14 and with GCC 10.
@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("by_multiplying", [746195096, 1229372338, 720286078, 1351139052, 1131438707, 153071882]),
        ("by_masking", [141718875, 62234315, 1323582241, 469599092, 926014116, 1122672088]),
        ("by_dividing", [763067507, 1257169996, 736572654, 1381690009, 1157021963, 156533030]),
    ],
)
def test_the_draws_of_each_standard_library(method, expected):
    (drawn,) = bags.bootstraps(123456, 1, 1_400_000_001, 6, getattr(bags, method))
    assert drawn.tolist() == expected


@pytest.mark.parametrize("method", ["by_masking", "by_dividing"])
def test_a_forest_from_another_build_of_ydf(method):
    rng = np.random.default_rng(0)
    x = {"v": rng.random(70_000, np.float32)}
    y = x["v"] + rng.normal(size=70_000)
    model = ydf_learner(num_trees=3, max_depth=6).train(with_label(x, y))
    for tree, drawn in enumerate(bags.bootstraps(123456, 3, 70_000, 70_000, getattr(bags, method))):
        learner = ydf_learner(
            num_trees=1, max_depth=9, min_examples=50, bootstrap_training_dataset=False
        )
        model.set_tree(tree, learner.train({"v": x["v"][drawn], "y": y[drawn]}).get_tree(0))
    assert "sampling_variance" in adapted(model, x, y, in_bag=True, jackknife=True)(x)
