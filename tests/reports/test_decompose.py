import numpy as np
import pandas as pd
import pytest
import samples
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import tf_forest_var as tfv


def draws(count, mean=1.0):
    return lambda rng: (np.zeros((count, 1)), rng.normal(mean, 1, count))


def constant(value):
    return lambda x: np.full(len(x), value)


@pytest.mark.parametrize(("factor", "bias_squared", "variance"), [(0.8, 0.04, 0.16), (1, 0, 0.25)])
def test_a_shrunken_mean_of_four_draws(factor, bias_squared, variance):
    result = tfv.decompose(
        lambda x, y: constant(factor * y.mean()), draws(4), truth=constant(1.0), repeats=6000
    )
    assert result.bias_squared == pytest.approx(bias_squared, abs=0.006)
    assert result.variance == pytest.approx(variance, rel=0.05)
    assert result.noise == pytest.approx(1, rel=0.05)


def test_the_terms_sum_to_the_error_as_measured():
    x, y = samples.numbers(50, 1)
    errors = []

    def fit(*rows):
        model = LinearRegression().fit(*rows)
        errors.append(np.mean((model.predict(x) - y) ** 2))
        return model

    result = tfv.decompose(
        fit, lambda rng: samples.numbers(20, rng), test=(x, y), truth=lambda x: x[:, 0]
    )
    assert result.bias_squared + result.variance + result.noise == pytest.approx(np.mean(errors))


def test_ridge_on_one_slope_is_best_at_the_noise_over_the_squared_slope():
    design, slope, sigma = np.array([[1.0], [-1], [2], [0.5]]), 0.7, 1.5
    s, best, errors = np.sum(design**2), sigma**2 / slope**2, []
    for penalty in (best / 4, best, best * 4):
        result = tfv.decompose(
            lambda x, y, penalty=penalty: constant(x[:, 0] @ y / (s + penalty)),
            lambda rng: (design, slope * design[:, 0] + sigma * rng.normal(size=4)),
            test=([[1.0]], [slope]),
            truth=constant(slope),
            repeats=5000,
        )
        errors.append(result.bias_squared + result.variance)
        expected = (penalty**2 * slope**2 + sigma**2 * s) / (s + penalty) ** 2
        assert errors[-1] == pytest.approx(expected, rel=0.05)
    assert np.argmin(errors) == 1


def test_an_ensemble_gives_back_its_correlation():
    rng = np.random.default_rng(1)

    def fit(x, y):
        return [constant(2 * (0.3**0.5 * y[0] + 0.7**0.5 * rng.normal())) for _ in range(5)]

    result = tfv.decompose(fit, draws(1, mean=0), test=([[0]], [0.0]), repeats=4000)
    assert result.tree_correlation == pytest.approx(0.3, abs=0.025)
    assert result.tree_variance == pytest.approx(4, rel=0.05)
    assert result.trees_worth_having() == pytest.approx(0.7 / 0.3 / 0.01, rel=0.12)


def test_a_small_forest_foretells_the_variance_of_a_larger_one():
    def decomposed(trees):
        seeds = iter(range(1000))
        return tfv.decompose(
            lambda x, y: RandomForestRegressor(trees, random_state=next(seeds)).fit(x, y),
            lambda rng: samples.numbers(150, rng),
            test=samples.numbers(500, 1),
        )

    small = decomposed(3)
    assert small.variance_with(30) == pytest.approx(decomposed(30).variance, rel=0.15)
    assert small.bias_squared is None and "bias² + noise" in str(small)
    trees, drawn = small.plot().axes[1].lines[0].get_data()
    np.testing.assert_allclose(drawn, small.variance_with(trees))


def test_a_table_is_judged_on_rows_that_each_fit_did_not_see():
    rng = np.random.default_rng(0)
    x, y = pd.DataFrame({"a": rng.random(2000)}), pd.Series(rng.normal(size=2000))
    # On pure noise, a tree that memorises its rows has twice the noise as its error.
    result = tfv.decompose(lambda x, y: RandomForestRegressor(1, bootstrap=False).fit(x, y), (x, y))
    assert result.error == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"repeats": 1}, "repeats must be .* at least 2, got 1"),
        ({"fit": 3}, "fit must be a function"),
        ({"fit": lambda x, y: None}, "fit must return a model"),
        ({"fit": lambda x, y: constant(np.nan)}, "prediction must be finite"),
        ({"data": np.ones(3)}, "data must be a pair"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfv.decompose(**{"fit": lambda x, y: constant(0), "data": draws(5000)} | arguments)
