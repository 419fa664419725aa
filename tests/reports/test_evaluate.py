import numpy as np
import pandas as pd
import pytest
import samples
import scipy.stats
import tensorflow as tf

import tf_forest_var as tfv


@pytest.fixture
def unit_gaussian():
    """A layer with mean 0 and variance 1 in leaf 0, and mean 10 and variance 4 in leaf 1."""
    layer = tfv.LeafVariance(2, outputs=["mean"])
    layer.adapt([[0], [0], [1], [1]], [-1.0, 1.0, 8.0, 12.0])
    return layer


def test_scores_by_their_definitions(unit_gaussian):
    report = tfv.evaluate(unit_gaussian, [[1], [0]], [10.0, 3.0], coverage=0.95)
    z = 1.959963985
    assert report.rmse == pytest.approx(np.sqrt(4.5))
    assert report.nll == pytest.approx(np.log(2 * np.pi) / 2 + (4.5 + np.log(2)) / 2)
    assert report.coverage == 0.5
    assert report.width == pytest.approx(3 * z)
    assert report.interval_score == pytest.approx(3 * z + 40 * (3 - z) / 2)
    assert report.coverage_by_variance.tolist() == report.coverage_by_mean.tolist() == [0, 1]
    assert "Uncalibrated Gaussian 95% intervals" in str(report)


def test_true_gaussians_lie_on_the_diagonal_of_the_plot(unit_gaussian):
    y = np.random.default_rng(0).normal(size=20_000)
    figure = tfv.evaluate(unit_gaussian, np.zeros((20_000, 1), int), y).plot()
    np.testing.assert_allclose(*figure.axes[0].lines[1].get_data(), atol=0.015)


def test_a_dataset_gives_the_report_of_its_rows():
    layer = samples.with_every_output(samples.numbers_model(2), *samples.numbers(targets=2))
    rows = samples.numbers(seed=1, targets=2)
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(7)
    assert str(tfv.evaluate(layer, dataset)) == str(tfv.evaluate(layer, *rows))
    np.testing.assert_allclose(tfv.evaluate(layer, *rows, coverage=0.5).coverage, 0.5, atol=0.12)


def test_crps_pinball_and_pit_of_a_gaussian(unit_gaussian):
    report = tfv.evaluate(unit_gaussian, [[0], [1]], [0.5, 7.0])
    grid = np.linspace(-20, 30, 200_001)
    cdfs = scipy.stats.norm.cdf(grid, [[0], [10]], [[1], [2]])
    assert report.crps == pytest.approx(50 * np.mean((cdfs - (grid >= [[0.5], [7]])) ** 2), 1e-3)
    assert report.pinball_loss[0.5] == pytest.approx((0.5 + 3) / 4)
    assert report.pit_histogram.tolist() == [0.5, 0, 0, 0, 0, 0, 0.5, 0, 0, 0]


def test_the_crps_is_the_served_distributions_and_ties_leave_the_pit_flat():
    rng = np.random.default_rng(0)
    train, (x, y) = ((x, rng.poisson(3 * x[:, 0])) for x in rng.random((2, 5000, 4)))
    layer = samples.calibrated(samples.sklearn_forest(*train, min_samples_leaf=30), train)
    report, counts = tfv.evaluate(layer, x, y), np.arange(40)
    gaps = layer.distribution(x).cdf(counts).numpy() - (counts >= y[:, None])
    assert report.crps == pytest.approx(np.mean(np.sum(gaps**2, axis=1)), rel=0.005)
    np.testing.assert_allclose(report.pit_histogram, 0.1, atol=0.025)
    bands = report.plot_fan().axes[0].get_legend_handles_labels()[1]
    assert bands[:4] == ["98%", "90%", "80%", "50%"]


def test_a_weight_counts_as_that_many_rows_in_a_dataset_too(unit_gaussian):
    ids, y, weights = (
        np.array([[0], [1], [0], [1]]),
        np.array([0.3, 2, 5, 11]),
        np.array([2, 0, 1, 3]),
    )
    expected = tfv.evaluate(unit_gaussian, ids.repeat(weights, 0), y.repeat(weights))
    for report in (
        tfv.evaluate(unit_gaussian, ids, y, sample_weight=weights),
        tfv.evaluate(unit_gaussian, tf.data.Dataset.from_tensor_slices((ids, y, weights))),
    ):
        for name in ("rmse", "nll", "crps", "coverage", "interval_score", "pit_histogram"):
            assert getattr(report, name) == pytest.approx(getattr(expected, name))


def test_groups_get_the_figures_of_their_own_rows(unit_gaussian):
    ids, y = np.array([[0], [1], [0], [1]]), np.array([0.3, 2, 5, 11])
    report = tfv.evaluate(unit_gaussian, ids, y, groups=["north", "süd", "süd", "north"])
    assert report.by_group["coverage"].to_dict() == {"north": 1, "süd": 0}
    assert report.by_group["crps"]["süd"] == tfv.evaluate(unit_gaussian, ids[1:3], y[1:3]).crps
    assert "süd" in str(report)


def test_l1_ert_and_the_worst_segments_find_where_coverage_fails(monkeypatch):
    def draw(rows, seed, factor):
        x, rng = samples.table(rows, seed)[0], np.random.default_rng([seed, 1])
        return x, 3 * x["size"] + rng.normal(size=rows) * np.where(x["colour"] == "青", factor, 1)

    train = draw(3000, 0, 1)
    model = samples.ydf_learner(num_trees=20).train(samples.with_label(*train))
    layer = samples.calibrated(model, train)
    fair, (x, y) = tfv.evaluate(layer, *draw(8000, 1, 1)), draw(8000, 2, 3)
    report = tfv.evaluate(layer, x, y)
    shares = pd.Series(report.covered[:, 0]).groupby(x["colour"]).transform("mean")
    assert report.l1_ert == pytest.approx(abs(shares - 0.9).mean(), abs=0.015)
    assert abs(fair.l1_ert) < 0.02
    worst, is_blue = report.worst_segments.iloc[0], x["colour"] == "青"
    assert tuple(worst) == ("colour", "青", is_blue.sum(), shares[is_blue].iloc[0], True)
    assert "L1-ERT" in str(report) and "colour: 青" in str(report)
    ages = report.worst_segments.query("column == 'age'").set_index("segment")["rows"]
    assert ages["missing"] == x["age"].isna().sum() and ages.sum() == len(x) and len(ages) == 6
    assert report.plot_segments().axes[0].get_yticklabels()[0].get_text().startswith("colour: 青")

    monkeypatch.setattr("tf_forest_var.reports.conditional._MOST_ROWS", 3000)
    monkeypatch.setattr(
        "tf_forest_var.reports.evaluation.dense_pieces",
        lambda x, _: (x[a : a + 777] for a in range(0, 8000, 777)),
    )
    sampled = tfv.evaluate(layer, x, y).worst_segments.iloc[0]
    assert sampled["coverage"] == pytest.approx(report.covered[::4][is_blue[::4]].mean())
