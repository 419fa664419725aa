import numpy as np
import pytest
import samples

import tf_forest_var as tfv
from forest_var.inputs.encoding import Encoder
from tf_forest_var.data.rows import Labelled
from tf_forest_var.fitting.bags import recover_bags
from tf_forest_var.fitting.residuals import out_of_bag


def evidence_of(model, x, y, groups=None):
    context = tfv.ForestVariance(model).estimator.context
    rows = Labelled(x, y).in_memory(Encoder(context.model.trees), 1)
    bags = recover_bags(context.engine, context.source, rows)
    evidence = out_of_bag.residuals(context.engine, rows, bags, groups).to_fit
    return evidence.take(np.argsort(evidence.y[:, 0])[np.argsort(np.argsort(y))])


def test_the_predictions_are_sklearns_own():
    x, y = samples.numbers()
    model = samples.sklearn_forest(x, y, n_estimators=60, oob_score=True)
    np.testing.assert_allclose(evidence_of(model, x, y).mean[:, 0], model.oob_prediction_)


@pytest.mark.parametrize("size", [1, 2])
def test_spread_and_local_bias_match_dense_matrices(size):
    (x, y), groups = samples.numbers(120), np.arange(120) // size
    model = samples.sklearn_forest(x, y, n_estimators=150, min_samples_leaf=2)
    same_group = groups[:, None] == groups
    draws, leaves = samples.sklearn_draws(model).T, model.apply(x).T
    is_out = (draws @ same_group == 0)[:, :, None]
    by_tree = (leaves[:, :, None] == leaves[:, None]) * draws[:, None]
    by_tree = by_tree / by_tree.sum(axis=2, keepdims=True)
    k = (by_tree * is_out).sum(axis=0) / is_out.sum(axis=0)
    mean = k @ y
    left_out, predictions = is_out[:, :, 0].sum(axis=0), by_tree @ y
    between = np.var(predictions, axis=0, where=is_out[:, :, 0])
    tree_variance = between * left_out / (left_out - 1)
    within = k @ y**2 - mean**2 - between
    spread = within + tree_variance * (1 - 1 / 150)
    bias = []
    for own, weights in zip(same_group, k, strict=True):
        without = k[:, ~own] @ y[~own] / k[:, ~own].sum(axis=1)
        bias.append(weights @ (y - without))

    evidence = evidence_of(model, x, y, groups if size > 1 else None)
    np.testing.assert_allclose(evidence.mean[:, 0], mean, atol=1e-9)
    np.testing.assert_allclose(evidence.spread[:, 0], spread, atol=5e-4)
    excess = tree_variance * (1 / left_out - 1 / 150)
    np.testing.assert_allclose(evidence.excess[:, 0, 0], excess, atol=1e-9)
    np.testing.assert_allclose(evidence.bias[:, 0], bias, atol=5e-4)


def test_rows_past_the_budget_get_the_usual_correction(monkeypatch):
    x, y = samples.numbers(1500)
    model = samples.sklearn_forest(x, y, n_estimators=60, min_samples_leaf=5)
    exact = evidence_of(model, x, y)
    monkeypatch.setattr(out_of_bag, "_PAIRS", 30_000)
    error = (evidence_of(model, x, y).bias - exact.bias)[:, 0]
    assert error.any() and abs(np.polyfit(exact.residual[:, 0], error, 1)[0]) < 0.005
