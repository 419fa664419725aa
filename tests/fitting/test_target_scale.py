import numpy as np
import pytest
import samples
from samples import adapted, numbers

X, Y = numbers(1500)


@pytest.mark.parametrize(
    ("learnt", "given", "finding"),
    [
        (Y, np.exp(Y), r"predicts log\(y\)"),
        (Y / 4, np.exp(Y / 4), r"predicts log\(y\)"),
        (Y + 3, np.expm1(Y + 3), "predicts log"),
        (Y + 5, (Y + 5) ** 2, r"predicts sqrt\(y\)"),
        (np.exp(Y / 2), Y / 2, r"predicts exp\(y\)"),
        (Y, 100 * Y, "varies 1.. times"),
        (1000 + 50 * Y, Y, "varies 0.02"),
    ],
    ids=range(7),
)
def test_y_on_another_scale_is_refused(learnt, given, finding):
    layer = adapted(samples.sklearn_forest(X, learnt), X, learnt)
    for method in (layer.adapt, layer.update, layer.calibrate):
        with pytest.raises(ValueError, match=f"not on the model's scale.*{finding}"):
            method(X, given)


@pytest.mark.parametrize("signal", [0, 0.1, 1])
@pytest.mark.parametrize("leaf", [1, 200])
def test_a_shifted_drifted_or_noisier_y_is_legitimate(signal, leaf):
    (x, y), rng = numbers(1500, 1), np.random.default_rng(5)
    model = samples.sklearn_forest(X, 2 + signal * Y + rng.normal(size=1500), min_samples_leaf=leaf)
    y = 2 + signal * y + rng.normal(size=1500)
    shifted = [y + shift for shift in (*np.arange(0, 12, 0.5), 50, -1e6)]
    for drifted in (*shifted, 1.5 * y, y + 20 * rng.standard_t(2, 1500), 0 * y):
        assert "variance" in adapted(model, x, drifted)(x[:1])


@pytest.mark.parametrize("share", [0.03, 1])
@pytest.mark.parametrize("scale", [0.3, 1, 3])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_skewed_noise_is_no_other_scale(share, scale, criterion):
    rng = np.random.default_rng(0)
    for rows in (30, 100, 600):
        y = scale * rng.exponential(size=rows) * (rng.random(rows) < share)
        for leaf in (1, 10):
            model = samples.sklearn_forest(X[:rows], y, min_samples_leaf=leaf, criterion=criterion)
            assert "variance" in adapted(model, X[:rows], y)(X[:1])


def test_a_forest_of_weak_trees_takes_its_own_training_set():
    x = np.random.default_rng(0).random((1000, 300))
    model = samples.sklearn_forest(x, x[:, 0], n_estimators=16, max_features=3, max_depth=3)
    assert np.std(x[:, 0]) > 4 * np.std(adapted(model, x, x[:, 0])(x)["mean"])
