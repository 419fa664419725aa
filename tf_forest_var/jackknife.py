"""The infinitesimal jackknife of Wager, Hastie and Efron, from a trees x trees matrix.

With N the in-bag counts, centred over the B trees, and d a row's centred tree predictions, the
estimate is dᵀ(NᵀN)d / B². Each of its n squared covariances carries Monte Carlo noise, which adds
tr(NᵀN)/B · dᵀd / B² on average. The stored matrix has that taken off its diagonal.

What is left is noisy, and often negative. The output is the posterior mean under an exponential
prior, whose mean is a fixed multiple of the row's between-tree variance. That multiple is
estimated once, near the training rows, so a row's output does not depend on its batch.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_forest_var import limits, randomness
from tf_forest_var.bags import Bags
from tf_forest_var.routing import ForestRouting, Routing, centred
from tf_forest_var.rows import Rows, rows_per_batch

_ROWS_FOR_PRIOR = 4096
_ROWS_PER_PRODUCT = 8192
# The mean of the prior on that multiple, which matters where there are too few trees to tell.
_TYPICAL_RATIO = 0.15


def _centred_draws(draws: np.ndarray) -> np.ndarray:
    return draws - draws.mean(axis=0)


def _deviations(routing: Routing, x: tf.Tensor, leaf_table: tf.Tensor, targets: int) -> tf.Tensor:
    """`[targets, trees, rows]`"""
    leaves = routing.table_rows(x)
    # As a vector, so that picking the predictions does not copy the table.
    flat, width = tf.reshape(leaf_table, [-1]), tf.shape(leaf_table)[1]
    return tf.stack([centred(tf.gather(flat, leaves * width + 2 * k))[1] for k in range(targets)])


def fit(
    routing: ForestRouting, rows: Rows, bags: Bags, leaf_table: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the tables of the stage."""
    trees = routing.num_trees
    limits.check_limit("trees for jackknife=True", trees, limits.MAX_JACKKNIFE_TREES)
    gram = np.zeros((trees, trees))
    for start in range(0, len(rows), _ROWS_PER_PRODUCT):
        part = _centred_draws(bags.draws[:, start : start + _ROWS_PER_PRODUCT])
        gram += part @ part.T
    diagonal = np.trace(gram) / trees
    if diagonal == 0:
        raise ValueError(
            "jackknife=True needs trees that drew different rows, but this forest has one tree or "
            "was trained without bootstrap."
        )
    matrix = (gram - diagonal * np.eye(trees)) / trees**2

    # An off-diagonal entry of NᵀN has the standard deviation diagonal / √n.
    noise = diagonal * np.sqrt(2 / len(rows)) / trees
    # Centring leaves B − 1 degrees of freedom, which the usual correction counts as B.
    excess = diagonal / (trees * (trees - 1))

    deviations = _deviations(routing, _likely_queries(routing, rows), leaf_table, rows.y.shape[1])
    means = [_prior_mean(d.T, matrix, noise, excess) for d in deviations.numpy()]
    prior = np.array([[mean, noise, excess] for mean in means])
    return {"jackknife_matrix": matrix, "jackknife_prior": prior}


def _likely_queries(routing: ForestRouting, rows: Rows) -> tf.Tensor:
    """Points between neighbouring training rows, since a row's own draws sway its prediction."""
    rng = randomness.generator()
    neighbours = np.argsort(routing.leaves(rows.x, range(1)).numpy()[:, 0], kind="stable")
    count = min(_ROWS_FOR_PRIOR, rows_per_batch(routing.columns))
    places = rng.integers(len(rows) - 1, size=count)
    start, end = (tf.gather(rows.x, neighbours[at]) for at in (places, places + 1))
    is_number = routing.schema.codes_per_column() == 0
    between = start + (end - start) * rng.random(start.shape, np.float32)
    return tf.where(is_number & tf.math.is_finite(between), between, start)


def _prior_mean(deviations: np.ndarray, matrix: np.ndarray, noise: float, excess: float) -> float:
    """The usual ratio of sampling variance to between-tree variance."""
    spread = deviations.std(axis=1)
    if not spread.any():
        return _TYPICAL_RATIO
    d = deviations[spread > 0] / spread[spread > 0, None]
    pooled = d.T @ d / len(d)
    # Rows that share leaves share their noise, which shows off the pooled diagonal.
    shared = pooled - (np.eye(len(pooled)) - 1 / len(pooled)) * len(pooled) / (len(pooled) - 1)
    error = noise * max(np.linalg.norm(shared) / len(pooled), 1 / np.sqrt(len(d)))
    estimate = tf.constant(np.sum(pooled * matrix) - excess, tf.float64)
    return float(_posterior_mean(estimate, tf.constant(error, tf.float64), _TYPICAL_RATIO))


def raw_estimate(
    routing: Routing, x: tf.Tensor, leaf_table: tf.Tensor, targets: int, matrix: tf.Tensor
) -> tf.Tensor:
    """`[rows, targets]`, corrected for Monte Carlo bias and possibly negative."""

    def of_block(block: tf.Tensor) -> tf.Tensor:
        d = _deviations(routing, block, leaf_table, targets)
        return tf.transpose(tf.reduce_sum(tf.matmul(matrix, d) * d, axis=1))

    return routing.in_blocks(of_block, x)


def _positive_part_mean(z: tf.Tensor) -> tf.Tensor:
    """E[v | v > 0] for v ~ N(z, 1)."""
    near, far = tf.maximum(z, -30.0), tf.minimum(z, -30.0)
    hazard = np.sqrt(2 / np.pi) * tf.exp(-(near**2) / 2) / tf.math.erfc(-near / np.sqrt(2))
    return tf.where(z > -30.0, near + hazard, -(1 - 2 / far**2 + 10 / far**4) / far)


def _posterior_mean(estimate: tf.Tensor, error: tf.Tensor, prior_mean: Any) -> tf.Tensor:
    """Of an exponentially distributed value, measured with a Gaussian error."""
    return error * _positive_part_mean(estimate / error - error / prior_mean)


def sampling_variance(
    raw: tf.Tensor, between: tf.Tensor, prior: tf.Tensor, trees: int
) -> tf.Tensor:
    prior_mean, noise, excess = tf.unstack(prior, 3, axis=1)
    error = tf.sqrt(noise**2 + 4 * prior_mean / trees)
    ratio = _posterior_mean(tf.math.divide_no_nan(raw, between) - excess, error, prior_mean)
    # A forest trained again draws new bags too, which moves its mean by between / B.
    return between * (ratio + 1 / trees)
