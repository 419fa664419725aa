"""The infinitesimal jackknife of Wager, Hastie and Efron, from a trees x trees matrix.

With N the in-bag counts, centred over the B trees, and d a row's centred tree predictions, the
estimate is dᵀ(NᵀN)d / B². Each of its n squared covariances carries Monte Carlo noise, which adds
tr(NᵀN)/B · dᵀd / B² on average. The stored matrix has that taken off its diagonal.

What is left is noisy, and often negative. The output is the posterior mean under an exponential
prior, whose mean is a fixed multiple of the row's between-tree variance. That multiple is
estimated once, on training rows, so a row's output does not depend on its batch.
"""

import numpy as np
import tensorflow as tf

from tf_forest_var import limits
from tf_forest_var.bags import Bags
from tf_forest_var.routing import Routing, centred
from tf_forest_var.rows import Rows

_ROWS_FOR_PRIOR = 4096
_ROWS_PER_PRODUCT = 8192


def _centred_draws(draws: np.ndarray) -> np.ndarray:
    return draws - draws.mean(axis=0)


def _deviations(routing: Routing, x: tf.Tensor, leaf_table: tf.Tensor, targets: int) -> tf.Tensor:
    """`[targets, rows, trees]`"""
    leaves = routing.table_rows(x)
    # As a vector, so that picking the predictions does not copy the table.
    flat, width = tf.reshape(leaf_table, [-1]), tf.shape(leaf_table)[1]
    return tf.stack([centred(tf.gather(flat, leaves * width + 2 * k))[1] for k in range(targets)])


def _quadratic_form(deviations: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.matmul(deviations, matrix) * deviations, axis=2)


def fit(routing: Routing, rows: Rows, bags: Bags, leaf_table: np.ndarray) -> dict[str, np.ndarray]:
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

    sample = np.random.default_rng(0).permutation(len(rows))[:_ROWS_FOR_PRIOR]
    deviations = _deviations(routing, tf.gather(rows.x, sample), leaf_table, rows.y.shape[1])
    raw, d = _quadratic_form(deviations, matrix).numpy(), deviations.numpy()
    # A training row's own draws sway its own prediction, which a new row's cannot.
    own = np.mean(d * _centred_draws(bags.draws[:, sample]).T, axis=2) ** 2
    between = np.mean(d**2, axis=2)
    ratios = (raw - own) / np.where(between > 0, between, np.inf)
    # An off-diagonal entry of NᵀN has the standard deviation diagonal / √n.
    noise = diagonal * np.sqrt(2 / len(rows)) / trees
    prior = np.maximum(ratios.mean(axis=1), max(noise / np.sqrt(len(sample)), 1e-3))
    return {
        "jackknife_matrix": matrix,
        "jackknife_prior": np.stack([prior, np.full_like(prior, noise)], axis=1),
    }


def raw_estimate(
    routing: Routing, x: tf.Tensor, leaf_table: tf.Tensor, targets: int, matrix: tf.Tensor
) -> tf.Tensor:
    """`[rows, targets]`, corrected for Monte Carlo bias and possibly negative."""

    def of_block(block: tf.Tensor) -> tf.Tensor:
        return tf.transpose(
            _quadratic_form(_deviations(routing, block, leaf_table, targets), matrix)
        )

    return routing.in_blocks(of_block, x)


def _positive_part_mean(z: tf.Tensor) -> tf.Tensor:
    """E[v | v > 0] for v ~ N(z, 1)."""
    near, far = tf.maximum(z, -30.0), tf.minimum(z, -30.0)
    hazard = np.sqrt(2 / np.pi) * tf.exp(-(near**2) / 2) / tf.math.erfc(-near / np.sqrt(2))
    return tf.where(z > -30.0, near + hazard, -(1 - 2 / far**2 + 10 / far**4) / far)


def sampling_variance(
    raw: tf.Tensor, between: tf.Tensor, prior: tf.Tensor, trees: int
) -> tf.Tensor:
    """All in units of the between-tree variance, until the last line."""
    prior_mean, noise = prior[:, 0], prior[:, 1]
    error_variance = noise**2 + 4 * prior_mean / trees
    error = tf.sqrt(error_variance)
    centre = tf.math.divide_no_nan(raw, between) - error_variance / prior_mean
    # A forest trained again draws new bags too, which moves its mean by between / B.
    return between * (error * _positive_part_mean(centre / error) + 1 / trees)
