import numpy as np
import pytest
import samples
import scipy.stats
from reference import assert_outputs_close, assert_outputs_equal
from samples import adapted, numbers, sklearn_forest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import tf_forest_var as tfv
from tf_forest_var.data.rows import Labelled
from tf_forest_var.stages.bags import recover_bags
from tf_forest_var.stages.calibration import residuals


def calibrated(model, train, rows=None, **options):
    layer = adapted(model, *train)
    layer.calibrate(*(rows or train), **options)
    return layer


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize(("leaf", "targets", "coverage"), [(1, None, 0.9), (10, 2, 0.7)])
def test_covers_fresh_rows_with_widths_that_follow_the_noise(held_out, leaf, targets, coverage):
    train, other, (x, y) = (numbers(n, seed, targets) for seed, n in enumerate([4000, 5000, 9000]))
    model = sklearn_forest(*train, n_estimators=50, min_samples_leaf=leaf)
    layer = calibrated(model, train, other if held_out else None, coverage=coverage)
    report = tfv.evaluate(layer, x, y)
    np.testing.assert_allclose(report.coverage, coverage, atol=0.025)
    np.testing.assert_allclose(report.coverage_by_variance, coverage, atol=0.06)
    assert np.corrcoef((report.upper - report.lower)[:, 0], samples.noise_scale(x))[0, 1] > 0.6
    assert np.all(report.nll < tfv.evaluate(adapted(model, *train), x, y).nll + 0.02)


def test_covers_with_a_ydf_forest():
    train = samples.table(3000)
    model = samples.ydf_learner(num_trees=40).train(samples.with_label(*train))
    report = tfv.evaluate(calibrated(model, train), *samples.table(5000, 1))
    assert report.coverage == pytest.approx(0.9, abs=0.025)


def test_covers_from_leaf_indices_alone():
    model, layer = samples.numbers_model(), tfv.LeafVariance(100)
    sets = [numbers(rows, seed) for seed, rows in enumerate([400, 3000, 5000])]
    train, other, test = ((samples.sklearn_leaves(model, x), y) for x, y in sets)
    layer.adapt(*train)
    layer.calibrate(*other)
    assert tfv.evaluate(layer, *test).coverage == pytest.approx(0.9, abs=0.025)


def test_the_conformal_guarantee_holds_on_the_fewest_rows():
    layer, coverages = adapted(samples.numbers_model(), *numbers()), []
    for seed in range(2, 202):
        layer.calibrate(*numbers(18, seed), coverage=0.8)
        coverages.append(tfv.evaluate(layer, *numbers(200, 1000 + seed)).coverage)
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.025)
    with pytest.raises(ValueError, match=r"coverage=0.8: it needs 18 held-out rows, and x has 17"):
        layer.calibrate(*numbers(17, 1), coverage=0.8)


def test_out_of_bag_residuals_are_sklearns_own():
    x, y = numbers()
    model = sklearn_forest(x, y, n_estimators=40, oob_score=True)
    c = tfv.ForestVariance(model).estimator.context
    rows = Labelled(x, y).in_memory(c.engine.encoder, 1)
    evidence, _ = residuals.out_of_bag(c.engine, rows, recover_bags(c.engine, c.source, rows))
    np.testing.assert_allclose(evidence.residual[:, 0], y - model.oob_prediction_, atol=1e-12)


def test_corrects_the_bias_of_an_underfitted_forest():
    rng = np.random.default_rng(0)
    x = rng.random((4000, 4))
    y = x.sum(axis=1) + 0.02 * rng.normal(size=4000)
    model = sklearn_forest(x[:2000], y[:2000], n_estimators=60, min_samples_leaf=15, max_features=1)
    plain = np.sqrt(np.mean((model.predict(x[2000:]) - y[2000:]) ** 2))
    assert (
        tfv.evaluate(calibrated(model, (x[:2000], y[:2000])), x[2000:], y[2000:]).rmse < plain / 2
    )


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (-1e5, 1e9)])
def test_follows_any_shift_and_scale(scale, shift, held_out):
    (x, y), (other, other_y) = numbers(), numbers(seed=1)
    model = sklearn_forest(x, y)
    plain = calibrated(model, (x, y), (other, other_y) if held_out else None)(x)
    for tree in model.estimators_:
        tree.tree_.value[:] = tree.tree_.value * scale + shift
    rows = (other, other_y * scale + shift) if held_out else None
    moved = calibrated(model, (x, y * scale + shift), rows)(x)
    low, high = ("lower", "upper")[:: int(np.sign(scale))]
    back = {key: (moved[key] - shift) / scale for key in ("calibrated_mean", "lower", "upper")}
    back["calibrated_variance"] = moved["calibrated_variance"] / scale**2
    expected = plain | {"lower": plain[low], "upper": plain[high]}
    assert_outputs_close(back, {key: expected[key] for key in back}, 1e-3)


def test_skewed_noise_gives_asymmetric_intervals():
    x, _ = numbers(3000)
    y = x[:, 0] + np.random.default_rng(0).exponential(size=3000)
    out = calibrated(sklearn_forest(x, y, n_estimators=40, min_samples_leaf=40), (x, y))(x)
    low, high = scipy.stats.expon.ppf([0.05, 0.95]) - 1
    assert np.mean(out["lower"] - out["calibrated_mean"]) == pytest.approx(low, abs=0.15)
    assert np.mean(out["upper"] - out["calibrated_mean"]) == pytest.approx(high, abs=0.15)


def test_a_forest_that_is_never_wrong_gets_intervals_of_no_width():
    x = np.resize([[0.0], [1.0]], (400, 1))
    for y in (x[:, 0], np.full(400, 3.0)):
        out = calibrated(sklearn_forest(x, y), (x, y))(x)
        assert np.all((out["lower"] <= y) & (y <= out["upper"]))
        assert np.all(out["upper"] - out["lower"] < 1e-9)


def test_weights_recover_the_bags_of_a_weighted_forest():
    (x, y), weights = samples.table(), 1.0 + np.arange(600) % 3
    model = samples.ydf_learner(weights="w").train(samples.with_label(x.assign(w=weights), y))
    with pytest.raises(ValueError, match="sample_weight"):
        calibrated(model, (x, y))
    assert "lower" in calibrated(model, (x, y), sample_weight=weights)(x)


@pytest.mark.parametrize("leaf", [1, 5, 40])
@pytest.mark.parametrize("adapted_on_others", [False, True])
def test_shuffled_training_rows_are_not_taken_as_held_out(leaf, adapted_on_others):
    x, y = numbers(1500)
    model = sklearn_forest(x, y, n_estimators=30, min_samples_leaf=leaf)
    layer = adapted(model, *(numbers(seed=1) if adapted_on_others else (x, y)))
    before = layer(x)
    with pytest.raises(ValueError, match="Calibrate on held-out rows"):
        layer.calibrate(x[::-1], y[::-1])
    assert_outputs_equal(layer(x), before)
    layer.calibrate(*numbers(1500, 2))  # Fresh rows, though just as many.
    assert "lower" in layer(x)


def test_other_rows_without_honest_residuals_are_refused():
    (x, y), (frame, label), (other, other_y) = numbers(), samples.table(), numbers(seed=1)
    plain = adapted(samples.numbers_model(), x, y)
    honest = samples.ydf_learner(honest=True).train(samples.with_label(frame, label))
    cases = [
        (plain, (x[:100], y[:100]), "held-out"),
        (plain, (np.r_[x[:100], other], np.r_[y[:100], other_y]), "held-out"),
        (adapted(samples.numbers_model(), other, other_y), (other, other_y), "adapted on"),
        (type(plain).from_config(plain.get_config()), (x, y), "need the source model"),
        (adapted(sklearn_forest(x, y, ExtraTreesRegressor), x, y), (x, y), "without bootstrap"),
        (adapted(honest, frame, label), (frame, label), "honest trees"),
    ]
    for layer, rows, advice in cases:
        with pytest.raises(ValueError, match=advice):
            layer.calibrate(*rows)


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_a_part_of_the_training_set_is_known_to_fully_grown_trees(kind):
    x, y = numbers()
    layer = adapted(sklearn_forest(x, y, kind, min_samples_leaf=1), x[:200], y[:200])
    with pytest.raises(ValueError, match="Calibrate on held-out rows"):
        layer.calibrate(x[200:], y[200:])


def test_rows_without_weight_have_no_say():
    (x, y), weights = numbers(1500), np.arange(1500) >= 150
    y[:150] = -999
    layer = tfv.ForestVariance(sklearn_forest(x, y, sample_weight=1.0 * weights, n_estimators=30))
    layer.adapt(x, y, weights)
    layer.calibrate(x, y, sample_weight=weights)
    assert tfv.evaluate(layer, *numbers(seed=1)).width < 3


def test_a_zero_inflated_target_gets_variances_of_the_right_size():
    (x, y), (new, new_y) = (
        (x, np.exp(y / 2) * (x[:, 0] > 0.6)) for x, y in (numbers(1500), numbers(3000, 1))
    )
    out = calibrated(sklearn_forest(x, y, n_estimators=30), (x, y))(new)
    error = np.mean((out["calibrated_mean"] - new_y) ** 2)
    assert 0.5 < np.mean(out["calibrated_variance"]) / error < 2


def test_held_out_rows_may_repeat_training_rows_by_chance():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 4, (3000, 3))
    y = rng.poisson(1 + x[:, 0])
    train = x[:2000], y[:2000]
    layer = calibrated(sklearn_forest(*train), train, (x[2000:], y[2000:]))
    assert tfv.evaluate(layer, x, y).coverage > 0.85


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9", 0.999])
def test_an_impossible_coverage_is_refused(coverage):
    with pytest.raises((ValueError, TypeError), match=f"coverage.*{coverage}"):
        calibrated(samples.numbers_model(), numbers(), coverage=coverage)
