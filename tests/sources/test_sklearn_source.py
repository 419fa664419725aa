import numpy as np
import pytest
import samples
from sklearn import ensemble, linear_model, pipeline, tree
from walkers import around, assert_routes_like

import tf_forest_var as tfv


def at_thresholds(model, x):
    """Rows that reach a split, with its feature at the threshold and one ulp to each side."""
    probes = [x]
    for estimator in samples.sklearn_trees(model)[:3]:
        nodes, paths = estimator.tree_, estimator.decision_path(x).toarray()
        for node in np.flatnonzero((nodes.children_left >= 0) & np.isfinite(nodes.threshold)):
            rows = np.repeat(x[None, paths[:, node].argmax()], 3, axis=0)
            rows[:, nodes.feature[node]] = around(nodes.threshold[node : node + 1])
            probes.append(rows)
    return np.concatenate(probes)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestRegressor(6, random_state=0),
        ensemble.RandomForestRegressor(3, criterion="absolute_error", max_depth=4, random_state=0),
        ensemble.RandomForestRegressor(3, criterion="poisson", max_leaf_nodes=30, random_state=0),
        ensemble.RandomForestRegressor(3, monotonic_cst=[1, 0, 0, 0], random_state=0),
        ensemble.ExtraTreesRegressor(6, random_state=0),
        tree.DecisionTreeRegressor(ccp_alpha=0.01, random_state=0),
        tree.ExtraTreeRegressor(random_state=0),
    ],
    ids=repr,
)
def test_reaches_the_same_leaves_and_mean(model):
    x, y = samples.numbers()
    model.fit(x, y + 10)
    probes = at_thresholds(model, x)
    assert_routes_like(model, probes, samples.sklearn_leaves(model, probes))
    mean = samples.adapted(model, x, y + 10, in_bag=True)(probes)["mean"]
    np.testing.assert_allclose(mean, model.predict(probes), rtol=1e-12)


@pytest.mark.parametrize("trained_with_gaps", [False, True])
def test_missing_values_go_the_same_way(trained_with_gaps):
    x, y = samples.numbers()
    gappy = np.where(np.random.default_rng(1).random(x.shape) < 0.3, np.nan, x)
    y += 9 * np.isnan(gappy[:, 3])  # Gives splits on being missing, with infinite thresholds.
    model = samples.sklearn_forest(gappy if trained_with_gaps else x, y)
    assert np.isinf(model.estimators_[0].tree_.threshold).any() == trained_with_gaps
    probes = at_thresholds(model, gappy)
    assert_routes_like(model, probes, samples.sklearn_leaves(model, probes))


def test_a_threshold_of_zero_tells_zeros_from_subnormals():
    model = tree.DecisionTreeRegressor().fit([[-1.0], [1.0]], [0, 1])
    probes = np.array([[0.0], [-0.0], [1e-45], [-1e-45]] * 20, np.float32)
    assert_routes_like(model, probes, np.array([[0], [0], [1], [0]] * 20))


@pytest.mark.parametrize(
    ("model", "fitted", "reason"),
    [
        (ensemble.RandomForestClassifier(2), True, "classifier"),
        (ensemble.GradientBoostingClassifier(n_estimators=2), True, "classifier"),
        (ensemble.AdaBoostRegressor(n_estimators=2), True, "got AdaBoostRegressor"),
        (ensemble.HistGradientBoostingRegressor(), False, "not fitted"),
        (ensemble.RandomForestRegressor(), False, "not fitted"),
        (tree.DecisionTreeRegressor(), False, "not fitted"),
        (linear_model.Ridge(), True, "got Ridge"),
        (pipeline.make_pipeline(tree.DecisionTreeRegressor()), False, "not fitted"),
        (ensemble.BaggingRegressor(linear_model.Ridge()), True, "must bag single trees"),
        (None, False, "LeafVariance"),
    ],
)
def test_refuses_other_models_with_the_reason(model, fitted, reason):
    x, y = samples.numbers(50)
    with pytest.raises((TypeError, ValueError), match=reason):
        tfv.ForestVariance(model.fit(x, y > 2) if fitted else model)
