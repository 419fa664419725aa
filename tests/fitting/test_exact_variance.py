import numpy as np
import pytest
import reference
import samples
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_outputs_close, assert_outputs_equal
from samples import adapted, numbers, sklearn_leaves, sklearn_predictions

import tf_forest_var as tfv

SETTINGS = {
    "rows": st.integers(1, 300),
    "targets": st.sampled_from([None, 2]),
    "weighted": st.booleans(),
    "ddof": st.sampled_from([0, 1, -1, 2.5]),
    "shrinkage": st.sampled_from([0, 3.0]),
}


def weights_for(rows, weighted):
    return (
        np.append(1, np.random.default_rng(0).integers(0, 4, rows - 1) * 0.6) if weighted else None
    )


@given(**SETTINGS)
def test_forest_variance_matches_brute_force(rows, targets, weighted, ddof, shrinkage):
    model, weights = samples.numbers_model(targets), weights_for(rows, weighted)
    (x, y), (new, _) = numbers(rows, 1, targets), numbers(70, 2)
    layer = tfv.ForestVariance(model, ddof=ddof, shrinkage=shrinkage)
    layer.adapt(x, y, weights)
    leaves, new_leaves = sklearn_leaves(model, x), sklearn_leaves(model, new)
    predictions = sklearn_predictions(model, new)
    expected = reference.outputs(leaves, y, new_leaves, predictions, weights, ddof, shrinkage)
    if rows > 1:  # One row leaves only the oracle's rounding to compare.
        assert_outputs_close(layer(new), expected)
    assert np.all(layer(new)["within_variance"] >= 0)


@given(**SETTINGS, num_leaves=st.sampled_from([9, [9, 12, 10]]))
def test_leaf_variance_matches_brute_force(rows, targets, weighted, ddof, shrinkage, num_leaves):
    rows += 20
    ids, weights = (
        np.random.default_rng(0).integers(0, 9, (rows + 40, 3)),
        weights_for(rows, weighted),
    )
    _, y = numbers(rows, 1, targets)
    layer = tfv.LeafVariance(num_leaves, ddof=ddof, shrinkage=shrinkage)
    layer.adapt(ids[:rows], y, weights)
    expected = reference.outputs(ids[:rows], y, ids[rows:], None, weights, ddof, shrinkage)
    assert_outputs_close(layer(ids[rows:]), expected, 1e-5)


def test_ydf_forest_matches_brute_force():
    model, (x, y), (new, _) = samples.table_model(), samples.table(), samples.table(100, 3)
    leaves = samples.ydf_leaves(model, new)
    values = [np.array([leaf.value for leaf in tree]) for tree in samples.ydf_leaf_values(model)]
    predictions = np.stack([v[ids] for v, ids in zip(values, leaves.T, strict=True)], axis=1)
    expected = reference.outputs(samples.ydf_leaves(model, x), y, leaves, predictions)
    assert_outputs_close(adapted(model, x, y)(new), expected, 1e-5)


def test_a_large_shift_leaves_the_variances_alone():
    x, y = numbers()
    model = samples.sklearn_forest(x, y)
    plain = adapted(model, x, y)(x)
    for tree in model.estimators_:
        tree.tree_.value[:] += 1e9
    shifted = adapted(model, x, y + 1e9)(x)
    for key in ("within_variance", "between_variance"):
        np.testing.assert_allclose(shifted[key], plain[key], rtol=2e-6)


def test_a_constant_target_gives_exactly_zero():
    x, y = numbers()[0], np.full(400, 0.1)
    ids = np.random.default_rng(0).integers(0, 300, (400, 7))
    by_leaf = tfv.LeafVariance(300, ddof=1, shrinkage=2.0, dtype="float64")
    by_leaf.adapt(ids[:200], y[:200])
    assert not by_leaf(ids)["variance"].numpy().any()
    assert not adapted(samples.numbers_model(), x, y)(x)["within_variance"].numpy().any()


def test_a_row_does_not_depend_on_its_batch():
    layer, (new, _) = adapted(samples.numbers_model(), *numbers()), numbers(9000, 1)
    whole = layer(new)
    for part in (slice(0, 1), slice(17, 60), slice(4000, 4999)):
        assert_outputs_equal(layer(new[part]), {key: v[part] for key, v in whole.items()})


@pytest.mark.parametrize(("ddof", "error"), [(1, 0.5), (0, 0.36), (-1, 1 / 3)])
def test_squared_error_of_each_ddof_on_gaussian_leaves_of_five(ddof, error):
    leaves = np.arange(100_000)[:, None]
    layer = tfv.LeafVariance(len(leaves), ddof=ddof)
    layer.adapt(leaves.repeat(5, axis=0), np.random.default_rng(0).normal(3, 2, 500_000))
    estimates = layer(leaves)["within_variance"].numpy()
    assert np.mean((estimates - 4) ** 2) / 16 == pytest.approx(error, rel=0.02)


@pytest.mark.parametrize("targets", [None, 2])
def test_an_empty_batch_gives_empty_outputs(targets):
    x, y = numbers(targets=targets)
    layer = samples.with_every_output(samples.numbers_model(targets), x, y)
    for call in (layer, tf.function(layer)):
        assert {tuple(value.shape) for value in call(x[:0]).values()} == {y[:0].shape, (0,)}


def test_outputs_and_dtype_are_as_chosen():
    x, y = numbers()
    whole = adapted(samples.numbers_model(), x, y)(x)
    for dtype in (np.float32, "float16", tf.float64):
        some = adapted(samples.numbers_model(), x, y, outputs=["variance"], dtype=dtype)(x)
        assert some["variance"].dtype == dtype
        assert_outputs_close(some, {"variance": whole["variance"]}, 1e-3)


def test_outputs_that_are_not_chosen_cost_nothing():
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, outputs=["mean"], two_tree=True, jackknife=True)
    graph = tf.function(layer).get_concrete_function(tf.TensorSpec([None, 4])).graph
    assert [op.type for op in graph.get_operations() if "Tfv" in op.type] == ["TfvForestVariance"]
