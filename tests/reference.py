"""Brute-force oracles, written from the definitions and sharing no code with the package."""

import numpy as np


def leaf_moments(leaf_ids, y, num_leaves, weights=None):
    """Count, mean and variance as `[trees, leaves, ...]`, in two passes."""
    rows, trees = leaf_ids.shape
    weights = np.ones(rows) if weights is None else np.asarray(weights, float)
    weights = np.broadcast_to(weights if weights.ndim == 2 else weights[:, None], (rows, trees))
    count = np.zeros((trees, num_leaves))
    mean, variance = np.zeros((2, trees, num_leaves, *y.shape[1:]))
    for tree in range(trees):
        for leaf in np.unique(leaf_ids[:, tree]):
            inside = leaf_ids[:, tree] == leaf
            w, values = weights[inside, tree], y[inside]
            if w.sum() > 0:
                count[tree, leaf] = w.sum()
                mean[tree, leaf] = np.average(values, axis=0, weights=w)
                variance[tree, leaf] = np.average((values - mean[tree, leaf]) ** 2, 0, w)
    return count, mean, variance


def outputs(fitted, y, queried, predictions=None, weights=None, ddof=0, shrinkage=0):
    """The exact outputs. `predictions` is `[rows, trees, ...]`, by default the leaf means."""
    num_leaves = max(fitted.max(), queried.max()) + 1
    within, means = [], []
    moments = zip(*leaf_moments(fitted, y, num_leaves, weights), strict=True)
    for tree, (count, mean, variance) in enumerate(moments):
        own = [leaf for leaf in range(num_leaves) if count[leaf] > max(ddof, 0)]
        pooled = np.zeros(y.shape[1:])
        if own:
            pooled = sum(count[k] * variance[k] for k in own) / sum(count[k] - ddof for k in own)
        table = np.full(variance.shape, pooled)
        for leaf in own:
            n = count[leaf]
            table[leaf] = (n * n * variance[leaf] / (n - ddof) + shrinkage * pooled) / (
                n + shrinkage
            )
        mean[count == 0] = np.average(mean, axis=0, weights=count)
        within.append(table[queried[:, tree]])
        means.append(mean[queried[:, tree]])
    predictions = np.stack(means, axis=1) if predictions is None else predictions
    within, between = np.mean(within, axis=0), predictions.var(axis=1)
    return {
        "mean": predictions.mean(axis=1),
        "within_variance": within,
        "between_variance": between,
        "variance": within + between,
    }


def assert_outputs_close(actual, expected, rtol=1e-9):
    assert sorted(actual) == sorted(expected)
    for key, value in expected.items():
        value = np.asarray(value)
        assert np.shape(actual[key]) == value.shape, key
        slack = 1e-3 * rtol * np.abs(value).max(initial=0)
        np.testing.assert_allclose(actual[key], value, rtol=rtol, atol=slack, err_msg=key)


def assert_outputs_equal(actual, expected):
    assert_outputs_close(actual, expected, rtol=0)
