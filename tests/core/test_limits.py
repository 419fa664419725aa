import numpy as np
import pytest
import samples
import scipy.sparse
import ydf
from samples import adapted
from sklearn.tree import DecisionTreeRegressor
from walkers import assert_routes_like

import tf_forest_var as tfv
from forest_var import limits


def test_a_chain_ten_thousand_deep():
    x = np.arange(10_001.0)[:, None]
    model = DecisionTreeRegressor().fit(x, x[:, 0] % 2)
    assert model.get_depth() == 10_000
    assert_routes_like(model, x[::100], samples.sklearn_leaves(model, x[::100]))
    np.testing.assert_array_equal(adapted(model, x, x % 2)(x)["mean"], x[:, 0] % 2)


def test_a_tree_of_one_leaf():
    x, y = samples.numbers()
    model = DecisionTreeRegressor(min_samples_split=1000).fit(x, y)
    assert_routes_like(model, x, np.zeros((400, 1)))
    out = adapted(model, x, y, two_tree=True)(x)
    np.testing.assert_allclose([out["variance"], out["approx_variance"]], y.var())


def test_a_hundred_thousand_features():
    x = scipy.sparse.random(400, 100_000, 0.002, "csr", np.float32, np.random.default_rng(0))
    y = np.random.default_rng(0).normal(size=400)
    model = samples.sklearn_forest(x, y, n_estimators=3, min_samples_leaf=1)
    np.testing.assert_allclose(adapted(model, x, y)(x)["mean"], model.predict(x), rtol=1e-12)


def test_a_hundred_thousand_categories():
    data = {
        "word": np.arange(100_000).astype(str),
        "y": np.random.default_rng(0).normal(size=100_000),
    }
    column = ydf.Column("word", ydf.Semantic.CATEGORICAL, max_vocab_count=-1, min_vocab_frequency=1)
    model = samples.ydf_learner(num_trees=2, max_depth=3, features=[column]).train(data)
    assert max(c.categorical.number_of_unique_values for c in model.data_spec().columns) > 100_000
    assert_routes_like(model, data, model.predict_leaves(data))


def test_more_than_two_to_the_31_row_and_tree_pairs():
    x = np.resize(np.float32([0, 1]), (2**20 + 2, 1))
    model = samples.sklearn_forest(x[:40], x[:40, 0], n_estimators=2)
    model.estimators_ *= 1024
    layer = adapted(model, x, x[:, 0] + np.resize([1, 1, -1, -1], len(x)))
    assert layer.estimator.state.model.arrays()["count"].sum() == 2048 * len(x) > 2**31
    np.testing.assert_allclose(layer(x)["variance"], 1, rtol=1e-9)


@pytest.mark.parametrize("limit", ["NODES", "TREES", "COLUMNS", "CATEGORIES", "LEAF_CELLS"])
def test_a_forest_past_a_limit_is_refused(limit, monkeypatch):
    monkeypatch.setattr(limits, f"MAX_{limit}", 5)
    with pytest.raises(ValueError, match=r"Too many .* the limit is 5"):
        tfv.ForestVariance(samples.table_model())


def test_too_many_leaves_are_refused_before_allocating():
    with pytest.raises(ValueError, match="Too many leaves"):
        tfv.LeafVariance([2**40] * 3)
    with pytest.raises(ValueError, match="Too many leaves"):
        tfv.LeafVariance(2**27).adapt(np.zeros((1, 1000), int), [0.0])
