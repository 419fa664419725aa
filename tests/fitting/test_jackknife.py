import forestci
import numpy as np
import pytest
import samples
import scipy.stats
from samples import adapted, numbers, sklearn_forest
from sklearn.ensemble import ExtraTreesRegressor

from forest_var.model import jackknife


def raw_estimate(layer, x):
    model, walker = layer.estimator.state.model, layer.estimator.context.engine
    d = jackknife.centred_predictions(walker.table_rows(x), model.leaves.table, model.targets)
    return jackknife.raw_estimate(d, model.jackknife.matrix)


@pytest.mark.parametrize("targets", [None, 2])
def test_the_raw_estimate_is_the_definition(targets):
    model, (new, _) = samples.numbers_model(targets), numbers(30, 1)
    draws = samples.sklearn_draws(model)
    predictions = samples.sklearn_predictions(model, new).reshape(30, 12, -1)
    expected = [
        [
            sum(np.cov(row, trees, bias=True)[0, 1] ** 2 for row in draws)
            - draws.var(axis=1).sum() * trees.var() / 12
            for trees in query.T
        ]
        for query in predictions
    ]
    layer = adapted(model, *numbers(targets=targets), jackknife=True)
    np.testing.assert_allclose(raw_estimate(layer, new), expected, rtol=1e-8)


def test_the_raw_estimate_is_forestcis():
    (x, y), (new, _) = numbers(), numbers(50, 1)
    model = sklearn_forest(x, y, n_estimators=60)
    inbag = samples.sklearn_draws(model).astype(float)
    expected = forestci.random_forest_error(model, x.shape, new, inbag=inbag, calibrate=False)
    actual = raw_estimate(adapted(model, x, y, jackknife=True), new)[:, 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize(("rows", "trees", "leaf"), [(200, 150, 5), (1500, 25, 10), (500, 60, 1)])
def test_follows_the_spread_over_fresh_training_sets(rows, trees, leaf):
    new, means, estimates = numbers(150, 999)[0], [], []
    for seed in range(20):
        x, y = numbers(rows, seed)
        model = sklearn_forest(x, y, n_estimators=trees, min_samples_leaf=leaf, random_state=seed)
        out = adapted(model, x, y, jackknife=True)(new)
        means.append(out["mean"])
        estimates.append(out["sampling_variance"])
    assert np.min(estimates) > 0
    spread, estimate = np.var(means, axis=0, ddof=1), np.mean(estimates, axis=0)
    assert 0.55 < estimate.mean() / spread.mean() < 1.5
    assert np.corrcoef(spread, estimate)[0, 1] > 0.4


def test_the_posterior_mean_is_that_of_a_truncated_normal():
    z = np.array([-200, -31, -29, -5, 0, 3, 50.0])
    expected = scipy.stats.truncnorm.mean(-z, np.inf, loc=z)
    np.testing.assert_allclose(jackknife.posterior_mean(z, 1.0, np.inf), expected, rtol=1e-5)


def test_is_the_same_alone_and_in_a_batch():
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, jackknife=True)
    alone = [layer(row[None])["sampling_variance"][0] for row in x[:20]]
    np.testing.assert_allclose(layer(x)["sampling_variance"][:20], alone, rtol=1e-10)


def test_is_zero_where_all_trees_agree():
    x = numbers()[0]
    layer = adapted(sklearn_forest(x, np.ones(400)), x, np.ones(400), jackknife=True)
    assert not layer(x)["sampling_variance"].numpy().any()


def test_what_is_stored_does_not_grow_with_the_training_set():
    x, y = numbers(5000)
    tables = adapted(sklearn_forest(x, y), x, y, jackknife=True).estimator.state.model.arrays()
    assert tables["jackknife_matrix"].size + tables["jackknife_prior"].size == 12 * 12 + 3


def test_needs_a_bootstrap():
    x, y = numbers()
    with pytest.raises(ValueError, match="without bootstrap"):
        adapted(sklearn_forest(x, y, ExtraTreesRegressor), x, y, jackknife=True)


def test_says_more_than_the_between_variance_does():
    """With many trees it follows the raw estimate, row by row."""
    (x, y), (new, _) = numbers(100), numbers(300, 1)
    layer = adapted(sklearn_forest(x, y, n_estimators=1500), x, y, jackknife=True)
    out = layer(new)
    ratios = [
        v / out["between_variance"]
        for v in (out["sampling_variance"], raw_estimate(layer, new)[:, 0])
    ]
    assert np.corrcoef(ratios)[0, 1] > 0.95
    assert np.mean(ratios[0]) == pytest.approx(np.mean(ratios[1]), rel=0.15)
