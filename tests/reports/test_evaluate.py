import numpy as np
import pytest
import samples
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
    with pytest.raises(ValueError, match=r"calibrated for 0\.9"):
        tfv.evaluate(layer, *rows, coverage=0.5)
