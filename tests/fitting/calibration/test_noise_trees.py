"""Intervals follow what moves the noise, the chance of a common value, and a group's errors."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import samples
import scipy.stats
import tensorflow as tf
from lightgbm import LGBMRegressor
from samples import calibrated, covered_by, smooth
from sklearn.compose import make_column_transformer
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import tf_forest_var as tfv

LightGBM = functools.partial(
    LGBMRegressor, n_estimators=40, num_leaves=8, learning_rate=0.2, verbose=-1
)


def forest(x, y, **settings):
    return samples.sklearn_forest(x, y, **{"n_estimators": 30, "min_samples_leaf": 20} | settings)


def segments(rows, seed):
    """The last column moves only the noise."""
    (x, _), rng = smooth(rows, seed), np.random.default_rng([seed, 1])
    x[:, 4] = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    return x, 10 * np.sin(3 * x[:, 0]) + 5 * x[:, 1] + 2 ** x[:, 4] / 2 * rng.normal(size=rows)


@pytest.mark.parametrize("way", ["out of bag", "cross-validation", "held out"])
def test_a_feature_that_moves_only_the_noise_is_found(way):
    train, (x, y) = segments(4000, 0), segments(20_000, 1)
    model = LightGBM().fit(*train) if way == "cross-validation" else forest(*train)
    layer = calibrated(model, train, segments(6000, 2) if way == "held out" else None)
    assert layer.calibration.method == way and layer.calibration.noise_trees
    assert covered_by(layer, x, y, x[:, 4]) == pytest.approx(0.9, abs=0.03)
    out = layer.predict(x)
    ratios = ((y - out["calibrated_mean"]) ** 2 / out["calibrated_variance"]).groupby(x[:, 4])
    assert ratios.mean().to_numpy() == pytest.approx(1, abs=0.2)


def test_categories_empty_cells_and_one_of_many_columns_are_found():
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.random((rows, 40))).add_prefix("f")
        x["shop"] = pd.Categorical(rng.choice(list("abcdefgh"), rows))
        x.loc[rng.random(rows) < 0.2, "f39"] = np.nan
        segment = np.where(x["f39"].isna(), 1, 2 * x["shop"].isin(["b", "g"]))
        return x, 5 * x["f0"] + np.where(segment, 3, 1) * rng.normal(size=rows), segment

    train = draw(4000, 0)[:2]
    layer = calibrated(LightGBM(n_estimators=15, num_leaves=3).fit(*train), train)
    assert covered_by(layer, *draw(20_000, 1)) == pytest.approx(0.9, abs=0.035)


def test_a_skew_or_a_centre_that_the_model_misses_is_found():
    def draw(rows, seed):
        x, rng = smooth(rows, seed)[0], np.random.default_rng([seed, 1])
        skewed = np.sign(x[:, 3] - 0.5) * (rng.exponential(size=rows) - 1)
        return x, 6.0 * (x[:, 0] > 0.5) + 2 * (x[:, 2] > 0.5) + skewed

    train, (x, y) = draw(5000, 0), draw(20_000, 1)
    out = calibrated(forest(*train, max_depth=1), train).predict(x)
    assert np.mean((y - out["calibrated_mean"]) ** 2) < 1.1
    for is_missed in (y < out["lower"], y > out["upper"]):
        assert is_missed.groupby(x[:, 3] > 0.5).mean().to_numpy() == pytest.approx(0.05, abs=0.025)


def test_there_are_no_trees_where_there_is_nothing_to_find():
    counts = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        x = rng.random((1500, 4 if seed % 4 else 60))
        train = x, 4.0 * (x[:, 0] > 0.5) + rng.normal(size=1500)
        counts.append(calibrated(forest(*train, max_depth=1), train).calibration.noise_trees)
    assert counts.count(0) >= 15


def test_a_column_that_a_pipeline_drops_is_never_read():
    x, y = segments(2000, 0)
    model = make_pipeline(make_column_transformer(("passthrough", [0, 1, 2])), LightGBM()).fit(x, y)
    layer, other = calibrated(model, (x, y)), x * [1, 1, 1, np.nan, -9]
    pd.testing.assert_frame_equal(layer.predict(x), layer.predict(other))


def test_what_holds_in_one_of_the_users_folds_alone_is_not_learnt():
    rng = np.random.default_rng(0)
    x = np.c_[rng.random(3000), np.arange(3000) // 100]
    y = (
        20.0 * (x[:, 0] > 0.5)
        + rng.normal(size=30)[x[:, 1].astype(int)]
        + 0.3 * rng.normal(size=3000)
    )
    layer = samples.adapted(forest(x, y, max_depth=1, n_estimators=3), x, y)
    assert layer.calibrate(x, y, cv=3).calibration.noise_trees
    assert not layer.calibrate(x, y, cv=TimeSeriesSplit(29)).calibration.noise_trees


def test_the_noise_of_few_out_of_bag_trees_is_taken_out():
    def draw(rows, seed):
        x = np.random.default_rng(seed).random((rows, 6))
        return x, x @ np.arange(6) + 0.05 * np.random.default_rng([seed, 1]).normal(size=rows)

    train = draw(3000, 0)
    layer = calibrated(forest(*train, min_samples_leaf=5, max_features=2), train)
    assert 0.885 < samples.coverage(layer, *draw(20_000, 1)) < 0.965  # It would be 98%.


def claims(rows, seed, floor=0.0, sign=1.0):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 4))
    rate = np.exp(3 * x[:, 0] - 2)
    size = rng.gamma(1.5 * rng.poisson(rate), 100 * np.exp(x[:, 1]))
    return x, floor + size * np.where(rng.random(rows) < 0.7, 1, sign), np.exp(-rate)


@pytest.mark.parametrize(("kind", "sign"), [("tweedie", 1), ("forest", 1), ("forest", -1)])
def test_the_chance_of_zero_is_the_rows_own(kind, sign):
    train, (x, _, chance) = claims(9000, 0, sign=sign)[:2], claims(6000, 1)
    model = forest(*train) if kind == "forest" else LightGBM(objective=kind).fit(*train)
    layer = calibrated(model, train, quantiles=[0.3, 0.7])
    distribution = layer.predictor.distribution(x)
    found = np.diff(distribution.cdf([-1e-9, 0.0]))[:, 0]
    thirds = pd.Series(found - chance).groupby(np.floor(3 * x[:, 0])).mean()
    assert thirds.abs().max() < 0.04 and np.mean(abs(found - chance)) < 0.05
    assert np.mean(distribution.sample(200, seed=0) == 0) == pytest.approx(found.mean(), abs=0.003)
    out, levels = layer.predictor(x), np.array([0.05, 0.3, 0.7, 0.95])
    served = np.c_[out["lower"], out["quantiles"], out["upper"]]
    np.testing.assert_allclose(quantiles := distribution.quantile(levels), served, 1e-9, 1e-9)
    assert np.all(distribution.cdf(quantiles) >= levels - 1e-9)
    in_graph = tf.function(lambda x: layer.distribution(x).quantile(levels))(x)
    np.testing.assert_allclose(in_graph, quantiles, 1e-9, 1e-9)


def test_a_few_whole_values_that_the_trees_mostly_have_right_stay_sharp():
    def draw(rows, seed):
        x = smooth(rows, seed)[0]
        return x, np.round(4 * x[:, 0] + 0.1 * np.random.default_rng([seed, 1]).normal(size=rows))

    train, (x, y) = draw(2000, 0), draw(4000, 1)
    report = tfv.evaluate(calibrated(samples.grown_forest(*train), train), x, y)
    edges = np.arange(-0.5, 5)
    true = scipy.stats.norm.cdf(edges, 4 * x[:, :1], 0.1)
    assert report.crps < 1.25 * np.mean(np.sum((true - (y[:, None] < edges)) ** 2, axis=1))


def shops(count, seed, correlation, is_discrete=False):
    rng = np.random.default_rng(seed)
    x, shop = rng.random((20 * count, 3)), np.repeat(np.arange(count), 20)
    score = correlation**0.5 * rng.normal(size=count)[shop]
    score += (1 - correlation) ** 0.5 * rng.normal(size=len(x))
    y = scipy.stats.poisson.ppf(scipy.stats.norm.cdf(score), 0.2 + x[:, 0])
    return x, y if is_discrete else 5 * x[:, 0] + np.exp(score / 2), shop


@pytest.mark.parametrize(
    ("correlation", "is_discrete", "is_held_out"),
    [(0.3, 0, 0), (0.3, 0, 1), (0.4, 1, 0), (0, 0, 0)],
)
def test_totals_are_covered(correlation, is_discrete, is_held_out):
    train, other, (x, y, shop) = (shops(400, seed, correlation, is_discrete) for seed in range(3))
    layer, rows = (
        samples.adapted(LightGBM(n_estimators=20).fit(*train[:2]), *train[:2]),
        other if is_held_out else train,
    )
    layer.calibrate(*rows[:2], groups=rows[2])
    assert layer.calibration.group_correlation == pytest.approx(correlation, abs=0.06)
    draws = layer.predictor.distribution(x).sample(200, seed=0, groups=shop)
    low, high = np.quantile(draws.reshape(400, 20, -1).sum(axis=1), [0.05, 0.95], axis=1)
    totals = np.bincount(shop, y)
    assert 0.85 < np.mean((low <= totals) & (totals <= high)) < 0.95


def test_groups_are_drawn_alike_everywhere_and_need_a_measured_correlation():
    x, y, shop = shops(60, 0, 0.5)
    y = np.c_[y, -y[::-1]]
    layer, names = calibrated(forest(x, y), (x, y)), np.char.add("shop ", shop.astype(str))
    assert layer.calibration.group_correlation is None
    with pytest.raises(RuntimeError, match=r"never measured.*calibrate\(x, y, groups="):
        layer.distribution(x).sample(2, groups=shop)
    layer = pickle.loads(pickle.dumps(layer.calibrate(x, y, groups=shop)))
    draws = layer.predictor.distribution(x).sample(5, seed=1, groups=pd.Series(names))
    assert draws.shape == (1200, 5, 2)
    traced = tf.function(lambda x, groups: layer.distribution(x).sample(5, seed=1, groups=groups))
    np.testing.assert_allclose(traced(x, names), draws, 1e-7)
    with pytest.raises(ValueError, match="a label for each row of x, got 7"):
        layer.distribution(x).sample(2, groups=shop[:7])
    layer.calibrate(x[:300] / 2, y[:300], held_out=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="never measured"):
        traced(x, names)


def test_the_shocks_of_past_months_are_not_learnt_from_held_out_rows():
    def year(seed):
        rng, month = np.random.default_rng(seed), np.arange(2400) // 200
        x = np.c_[rng.random(2400), month]
        return x, 20.0 * (x[:, 0] > 0.5) + rng.normal(size=12)[month] + rng.normal(size=2400) / 2

    layer = samples.adapted(forest(*year(0), max_depth=1), *year(0))
    found = [
        samples.coverage(layer.calibrate(*year(k), held_out=True), *year(k + 1))
        for k in range(1, 9)
    ]
    assert np.mean(found) > 0.78


def test_noise_of_the_trees_that_the_curves_undo_is_not_taken_out_again():
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 2, (rows, 40))
        return x, x[:, 0] + rng.normal(size=rows)

    found = [
        samples.coverage(
            calibrated(forest(*train, min_samples_leaf=5, max_features=3), train), *draw(3000, 9)
        )
        for train in (draw(500, seed) for seed in range(6))
    ]
    assert np.mean(found) > 0.88
