import boosters
import numpy as np
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, linear_model

import tf_forest_var as tfv


def histogram_leaves(model, x):
    """Each tree's own prediction, once its leaves' values are their numbers."""
    for (tree,) in model._predictors:
        tree.nodes["value"] = tree.nodes["is_leaf"].astype(int).cumsum() - 1
    model._baseline_prediction[:] = 0
    stages = np.stack([scores[:, 0] for scores in model._staged_raw_predict(x)], axis=1)
    return np.diff(stages, prepend=0).astype(int)


@pytest.mark.parametrize("as_matrix", [False, True])
@settings(max_examples=4)
@given(
    st.integers(0, 999),
    st.sampled_from(["squared_error", "absolute_error", "poisson", "gamma"]),
    st.booleans(),
)
def test_histogram_boosting_reaches_its_own_leaves(as_matrix, seed, loss, stops_early):
    x, y = boosters.frame(200, seed)
    new = boosters.frame(seed=seed + 1, words=["pink", "", "rot"])[0]
    if as_matrix:
        x, new = boosters.matrix(x), boosters.matrix(new)
    model = ensemble.HistGradientBoostingRegressor(
        loss,
        max_iter=8,
        min_samples_leaf=3,
        categorical_features=[2, 4],
        early_stopping=stops_early,
        validation_fraction=0.5,
        random_state=0,
    ).fit(x, y)
    nodes = np.concatenate([tree.nodes for (tree,) in model._predictors])
    columns = np.array([2, 4, 0, 1, 3])[nodes["feature_idx"]]
    new = boosters.probes(
        new, boosters.by_column(columns, nodes["num_threshold"].clip(-1e99, 1e99))
    )
    np.testing.assert_allclose(boosters.mean(model, new), model.predict(new), 1e-12)
    leaves = histogram_leaves(model, new)
    boosters.assert_routes_like(model, new, leaves)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"loss": "huber", "init": "zero"}, {"subsample": 0.5, "n_iter_no_change": 1, "tol": 0.2}],
)
def test_gradient_boosting_reaches_its_own_leaves(parameters):
    x, y = samples.numbers()
    model = ensemble.GradientBoostingRegressor(n_estimators=12, random_state=0, **parameters)
    trees = [estimator.tree_ for estimator in model.fit(x, y).estimators_[:, 0]]
    splits = (
        np.concatenate([getattr(t, name) for t in trees]) for name in ("feature", "threshold")
    )
    new = np.nan_to_num(boosters.probes(x, boosters.by_column(*splits), np.float32))
    numbering = [np.cumsum(tree.children_left < 0) - 1 for tree in trees]
    leaves = np.stack(
        [n[k] for n, k in zip(numbering, model.apply(new).astype(int).T, strict=True)], 1
    )
    boosters.assert_predicts_like(model, new, leaves, model.predict(new), 1e-12)


def test_a_booster_that_starts_from_another_model_is_refused():
    model = ensemble.GradientBoostingRegressor(n_estimators=2, init=linear_model.Ridge())
    with pytest.raises(ValueError, match=r"per-row offsets \(init=Ridge"):
        tfv.ForestVariance(model.fit(*samples.numbers()))
