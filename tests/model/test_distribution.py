import pickle

import numpy as np
import pytest
import samples
import scipy.sparse
import scipy.stats
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from samples import adapted, calibrated, numbers, sklearn_forest

import tf_forest_var as tfv

LEVELS = np.r_[1e-9, 1e-4, np.arange(1, 100) / 100, 1 - 1e-6]
X = numbers(300, 9)[0]


@pytest.fixture(scope="module", params=[None, 2])
def layer(request):
    train = numbers(1500, targets=request.param)
    return calibrated(sklearn_forest(*train), train, quantiles=[0.9, 0.333, 0.05])


def layer_for(target, rows=4000, **options):
    train, new = (
        (x, target(x, np.random.default_rng(s + 5))) for s in (0, 1) for x in numbers(rows, s)[:1]
    )
    model = sklearn_forest(*train, n_estimators=40, min_samples_leaf=10)
    return calibrated(model, train, **options), *new


def test_quantiles_and_probabilities_are_those_of_the_true_distribution():
    layer, x, y = layer_for(lambda x, r: r.gamma(2, 0.5 + 2 * x[:, 0]), 12_000)
    distribution, truth = layer.distribution(x), scipy.stats.gamma(2, scale=0.5 + 2 * x[:, :1])
    levels, thresholds = np.array([0.02, 0.1, 0.5, 0.9, 0.98]), np.array([0.5, 2, 6])
    quantiles = distribution.quantile(levels).numpy()
    np.testing.assert_allclose(np.mean(y[:, None] <= quantiles, axis=0), levels, atol=0.015)
    assert np.mean(abs(truth.cdf(quantiles) - levels)) < 0.025
    assert np.mean(abs(distribution.cdf(thresholds) - truth.cdf(thresholds))) < 0.03


def test_quantiles_never_cross_and_cdf_inverts_them(layer):
    distribution = layer.distribution(np.r_[X, 50 * X - 20])
    quantiles = distribution.quantile(LEVELS).numpy()
    assert np.all(np.diff(quantiles, axis=1) >= 0)
    back = np.moveaxis(distribution.cdf(quantiles), 1, -1)
    assert np.all(back > LEVELS - 1e-9)
    assert np.mean(abs(back - LEVELS) < 1e-9) > 0.97  # Curves that meet make a point mass.
    assert np.unique(distribution.cdf([-np.inf, np.inf])).tolist() == [0, 1]


def test_the_outputs_are_the_distributions_own(layer):
    out, distribution = layer(X), layer.distribution(X)
    for found, served in (
        (distribution.interval(0.9), [out["lower"], out["upper"]]),
        (distribution.moments(), [out["calibrated_mean"], out["calibrated_variance"]]),
        (distribution.quantile(0.05), out["lower"]),
        (distribution.quantile([0.9, 0.333, 0.05]), out["quantiles"]),
    ):
        np.testing.assert_allclose(found, served, 1e-13, 1e-13)
    assert 0.333 in layer.calibration.levels


@pytest.mark.parametrize("coverage", [0.05, 0.8, 0.95])
def test_the_interval_is_lower_and_upper_in_any_dtype(coverage):
    layer = calibrated(samples.numbers_model(), numbers(), dtype="float32", coverage=coverage)
    out = layer(X)
    np.testing.assert_array_equal(
        layer.distribution(X).interval(coverage), [out["lower"], out["upper"]]
    )


def test_levels_may_be_a_number_a_list_or_each_rows_own(layer):
    distribution, last = layer.distribution(X), tuple(layer(X)["mean"].shape[1:])
    own = np.random.default_rng(0).uniform(0.01, 0.99, (300, 3))
    for ask in (distribution.quantile, distribution.cdf):
        assert ask(0.3).shape == (300, *last) and ask([0.3]).shape == (300, 1, *last)
        for row in (0, 299):
            np.testing.assert_allclose(ask(own)[row], ask(own[row])[row], rtol=1e-12)
    assert layer.distribution(X[:0]).quantile([0.1, 0.2]).shape == (0, 2, *last)


def test_is_the_same_in_a_graph_in_any_batch_and_after_saving(layer):
    def ask(layer, x, points):
        distribution = layer.distribution(x)
        return tf.stack([distribution.quantile(points), distribution.cdf(points)])

    x, points = numbers(9000, 3)[0], tf.constant([0.1, 0.7], tf.float64)
    expected = ask(layer, x, points)
    specs = tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.float64)
    traced = tf.function(lambda *v: ask(layer, *v), input_signature=specs)
    np.testing.assert_allclose(traced(x, points), expected, 1e-12, 1e-13)
    np.testing.assert_allclose(ask(layer, x[8990:], points), expected[:, 8990:], rtol=1e-12)
    np.testing.assert_array_equal(ask(pickle.loads(pickle.dumps(layer)), x, points), expected)
    np.testing.assert_array_equal(ask(layer, scipy.sparse.csr_array(x), points), expected)


def test_samples_follow_the_distribution_and_their_seed(layer):
    distribution = layer.distribution(X[:3])
    draws = distribution.sample(4000, seed=1)
    levels = distribution.cdf(draws).numpy()
    assert scipy.stats.kstest(levels.ravel(), "uniform").statistic < 0.02
    assert abs(np.corrcoef(np.moveaxis(levels, 1, -1).reshape(-1, 4000))[0, 1]) < 0.06
    np.testing.assert_array_equal(distribution.sample(4000, seed=1), draws)
    assert not np.array_equal(distribution.sample(9), distribution.sample(9))


def test_zeros_are_a_point_mass_and_nothing_is_negative():
    layer, x, _ = layer_for(lambda x, r: (r.random(len(x)) < x[:, 0]) * r.lognormal(size=len(x)))
    distribution = layer.distribution(x)
    assert layer.calibration.bounds == (0, np.inf)
    assert np.min(distribution.quantile(LEVELS)) == 0 == np.max(distribution.cdf(-1e-9))
    assert np.mean(abs(distribution.cdf(0) - (1 - x[:, 0]))) < 0.09


def test_a_cap_is_a_point_mass():
    layer, x, y = layer_for(lambda x, r: np.minimum(2.5, 4 * x[:, 0] - 1 + r.normal(size=len(x))))
    below, at = np.transpose(layer.distribution(x).cdf([2.5 - 1e-9, 2.5]))
    assert layer.calibration.bounds == (-np.inf, 2.5) and np.all(at == 1)
    assert np.mean(1 - below) == pytest.approx(np.mean(y == 2.5), abs=0.025)


def test_a_common_value_among_others_is_a_point_mass():
    layer, x, y = layer_for(lambda x, r: (r.random(len(x)) < 0.5) * r.normal(size=len(x)))
    below, at = np.transpose(layer.distribution(x).cdf([-1e-12, 0]))
    assert np.mean(at - below) > 0.5 * np.mean(y == 0)


def test_whole_numbers_get_whole_quantiles():
    layer, x, _ = layer_for(lambda x, r: r.poisson(1 + 30 * x[:, 0] ** 3))
    distribution = layer.distribution(x)
    quantiles = distribution.quantile(LEVELS).numpy()
    assert np.array_equal(quantiles, quantiles.round())
    assert np.all(distribution.cdf(quantiles) > LEVELS - 1e-9)
    assert np.all(distribution.cdf(quantiles - 0.01) < LEVELS + 1e-9)
    truth = scipy.stats.poisson.cdf(2, 1 + 30 * x[:, 0] ** 3)
    assert np.mean(abs(distribution.cdf(2) - truth)) < 0.04


def test_a_few_distinct_values_are_the_only_quantiles():
    prices = np.array([4.99, 9.99, 49.99])
    layer, x, _ = layer_for(lambda x, r: prices[r.binomial(2, x[:, 0])])
    assert np.array_equal(np.unique(layer.distribution(x).quantile(LEVELS)), prices)
    assert np.mean(abs(layer.distribution(x).cdf(5) - (1 - x[:, 0]) ** 2)) < 0.07


@pytest.mark.parametrize("step", [0.1, 100])
def test_a_target_in_steps_keeps_to_them_though_its_largest_is_rare(step):
    layer, x, y = layer_for(lambda x, r: step * r.poisson(1 + 5 * x[:, 0]))
    distribution = layer.distribution(x)
    assert np.isin(quantiles := distribution.quantile([0.1, 0.5, 0.9]), y).all()
    assert np.all(distribution.cdf(quantiles) > [0.1, 0.5, 0.9])
    assert layer.calibration.bounds == (0, np.inf)


@given(bounds=st.sampled_from([None, (-1, None), (None, 99), (-0.5, 99.5)]))
def test_bounds_override_the_floor(bounds):
    layer, x, _ = layer_for(lambda x, r: r.exponential(size=len(x)), 300, bounds=bounds)
    low, high = (
        side if b is None else b
        for b, side in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    assert layer.calibration.bounds == (low, high)
    extremes = layer.distribution(x).quantile([1e-15, 1 - 1e-15]).numpy()
    assert low <= extremes.min() < 0 and extremes.max() <= high


def test_each_fitted_level_has_its_conformal_guarantee():
    layer, passed = adapted(samples.numbers_model(), *numbers()), []
    for seed in range(2, 62):
        layer.calibrate(*numbers(118, seed))
        levels, (x, y) = np.array(layer.calibration.levels), numbers(500, 1000 + seed)
        passed.append(np.mean(y[:, None] <= layer.distribution(x).quantile(levels), axis=0))
    ranks = np.where(levels < 0.5, np.floor(60 * levels + 1e-9), np.ceil(60 * levels - 1e-9))
    np.testing.assert_allclose(np.mean(passed, axis=0), ranks / 60, atol=0.025)


@pytest.mark.parametrize(
    ("method", "points", "message"),
    [
        ("quantile", [0.5, 1.0], r"levels must lie strictly between 0 and 1, got .?1"),
        ("quantile", 0.0, "strictly between"),
        ("quantile", np.nan, "strictly between"),
        ("quantile", np.full((3, 2), 0.5), "a row for each row of x, got .?3"),
        ("cdf", [1.0, np.nan], r"thresholds must be numbers, got .?nan"),
    ],
)
def test_bad_points_are_errors_eagerly_and_in_graphs(layer, method, points, message):
    def ask(points):
        return getattr(layer.distribution(X), method)(points)

    with pytest.raises(ValueError, match=message):
        ask(points)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tf.function(ask)(tf.constant(points, tf.float64))


def test_other_mistakes_are_named(layer):
    distribution = layer.distribution(X)
    for ask, message in (
        (lambda: distribution.cdf("high"), "thresholds must hold numbers"),
        (lambda: distribution.cdf(np.ones((300, 1, 3))), r"got shape \(300, 1, 3\)"),
        (lambda: distribution.interval(90), "coverage must lie"),
        (lambda: distribution.sample(-1), "n must be"),
    ):
        with pytest.raises(ValueError, match=message):
            ask()
    with pytest.raises(RuntimeError, match=r"needs calibrate\(x, y\)"):
        tfv.ForestVariance(samples.numbers_model()).adapt(*numbers()).distribution(X)
