import numpy as np
import pytest
import reference
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tf_forest_var.ops import leaf_moments


def sample(rows=500, trees=5, leaves=7, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, leaves, (rows, trees)), rng.normal(size=rows), rng


@given(
    rows=st.integers(0, 300),
    trees=st.integers(1, 37),
    leaves=st.integers(1, 20),
    targets=st.sampled_from([(), (3,)]),
    weight_rank=st.integers(0, 2),
    dtype=st.sampled_from([np.int32, np.int64, np.uint8]),
)
def test_matches_brute_force(rows, trees, leaves, targets, weight_rank, dtype):
    ids, _, rng = sample(rows, trees, leaves)
    y = rng.normal(5, 2, (rows, *targets))
    weights = rng.integers(0, 4, (rows, trees)[:weight_rank]) * 0.7 if weight_rank else None
    result = leaf_moments(ids.astype(dtype), y, leaves, weights)
    count, mean, variance = reference.leaf_moments(ids, y, leaves, weights)
    n = count[..., None] if targets else count
    expected = [count, mean, variance, n * mean, n * (variance + mean**2)]
    for actual, value in zip(result, expected, strict=True):
        assert actual.dtype == tf.float64 and actual.shape == value.shape
        np.testing.assert_allclose(actual, value, rtol=1e-9, atol=1e-25)


def test_many_rows_match_brute_force():
    ids, y, _ = sample(40_003, 37, 11)
    expected = reference.leaf_moments(ids, y, 11)[2]
    np.testing.assert_allclose(leaf_moments(ids, y, 11).variance, expected, rtol=1e-9)


def test_keeps_the_variance_of_a_shifted_target():
    ids, y, _ = sample()
    shifted = leaf_moments(ids, y + 1e9, 7).variance
    np.testing.assert_allclose(shifted, reference.leaf_moments(ids, y, 7)[2], rtol=1e-6)


def test_a_light_outlier_in_the_first_row_costs_no_digits():
    ids, y, _ = sample(leaves=1)
    y[0], weights = 1e7, np.append(1e-16, np.ones(499))
    expected = reference.leaf_moments(ids, y, 1, weights)[2]
    np.testing.assert_allclose(leaf_moments(ids, y, 1, weights).variance, expected, rtol=1e-9)


def test_a_constant_target_has_exactly_no_variance():
    ids, _, rng = sample()
    result = leaf_moments(ids, np.full(500, 1e9 + 0.1), 7, rng.random(500))
    assert not result.variance.numpy().any()
    assert np.all(result.mean == 1e9 + 0.1)


def test_python_floats_keep_their_precision():
    assert leaf_moments([[0], [0]], [1e9, 1e9 + 1], 1).variance == [[0.25]]


def test_trees_of_different_sizes_are_padded():
    result = leaf_moments([[0, 2], [0, 0]], [1.0, 3.0], [1, 3])
    np.testing.assert_array_equal(result.mean, [[2, 0, 0], [3, 0, 1]])


@pytest.mark.parametrize("targets", [(), (2,)])
def test_has_static_shapes_in_a_graph(targets):
    ids, _, rng = sample()
    y = rng.normal(size=(500, *targets))
    specs = tf.TensorSpec([None, 5], tf.int64), tf.TensorSpec([None, *targets], tf.float64)
    traced = tf.function(lambda i, y: leaf_moments(i, y, 7)).get_concrete_function(*specs)
    assert traced.structured_outputs.count.shape == [5, 7]
    assert traced.structured_outputs.variance.shape == [5, 7, *targets]
    np.testing.assert_array_equal(traced(ids, y).variance, leaf_moments(ids, y, 7).variance)


def test_survives_constant_folding():
    assert tf.function(lambda: leaf_moments([[0], [0]], [1.0, 3.0], 1).variance)() == [[1]]


def test_takes_the_number_of_leaves_as_a_tensor():
    ids, y, _ = sample()
    in_graph = tf.function(lambda n: leaf_moments(ids, y, n))(tf.constant(7))
    np.testing.assert_array_equal(in_graph.mean, leaf_moments(ids, y, 7).mean)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"leaf_ids": [[0, 1], [1, 2]]}, r"leaf_ids\[1, 1\] is 2"),
        ({"leaf_ids": [[0, -1], [1, 1]]}, r"leaf_ids\[0, 1\] is -1"),
        ({"leaf_ids": np.full((8, 8), 2**32), "y": np.ones(8)}, "is 4294967296"),
        ({"leaf_ids": [[0.5, 1], [1, 1]]}, "leaf_ids must hold integers"),
        ({"leaf_ids": [0, 1]}, "leaf_ids must have rank 2"),
        ({"y": [1.0, np.nan]}, "y must be finite, got nan in row 1"),
        ({"y": [np.inf, 1.0]}, "y must be finite, got inf in row 0"),
        ({"y": [1.0]}, "y must have 2 rows"),
        ({"y": [1e200, -1e200], "leaf_ids": [[0], [0]]}, "too large"),
        ({"weights": [1.0, -2.0]}, "weights must be .* got -2 in row 1"),
        ({"weights": np.ones((2, 3))}, "weights must be given"),
        ({"weights": np.ones((2, 0))}, "weights must"),
        ({"num_leaves": 0}, "num_leaves must be .* got 0"),
        ({"num_leaves": [2, 2, 2]}, "num_leaves has 3 entries"),
        ({"num_leaves": 2**40}, "limit is"),
    ],
)
def test_names_the_culprit(changes, message):
    arguments = {"leaf_ids": [[0, 1], [1, 1]], "y": [1.0, 2.0], "num_leaves": 2} | changes
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError, TypeError), match=message):
        leaf_moments(**arguments)
