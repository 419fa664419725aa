"""The infinitesimal jackknife of Wager, Hastie and Efron, from a trees x trees matrix.

With N the in-bag counts, centred over the B trees, and d a row's centred tree predictions, the
estimate is dᵀ(NᵀN)d / B². Each of its n squared covariances carries Monte Carlo noise, which adds
tr(NᵀN)/B · dᵀd / B² on average. The stored matrix has that taken off its diagonal.

What is left is noisy, and often negative. The output is the posterior mean under an exponential
prior, whose mean is a fixed multiple of the row's between-tree variance. That multiple is
estimated once, near the training rows, so a row's output does not depend on its batch.
"""

from collections.abc import Collection, Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.core import limits
from tf_forest_var.core.leaf_table import EXACT
from tf_forest_var.core.steps import REFUSED
from tf_forest_var.data.rows import Rows, rows_per_batch
from tf_forest_var.engines.base import Engine, centred
from tf_forest_var.stages.base import Adaptation, AdaptOption, Arrays, Batch, Shape, Table
from tf_forest_var.util import randomness
from tf_forest_var.util.types import Array

MAX_TREES = 2**13
_ROWS_FOR_PRIOR = 4096
_ROWS_PER_PRODUCT = 8192
# The mean of the prior on that multiple, which matters where there are too few trees to tell.
_TYPICAL_RATIO = 0.15


def _centred_draws(draws: np.ndarray) -> np.ndarray:
    return draws - draws.mean(axis=0)


def _deviations(engine: Engine, x: tf.Tensor, leaf_table: Array, targets: int) -> tf.Tensor:
    """`[targets, trees, rows]`"""
    leaves = engine.table_rows(x)
    # As a vector, so that picking the predictions does not copy the table.
    flat, width = tf.reshape(leaf_table, [-1]), tf.shape(leaf_table)[1]
    columns = range(EXACT.width(targets))[EXACT.place("prediction", targets)]
    return tf.stack([centred(tf.gather(flat, leaves * width + column))[1] for column in columns])


def _fit(
    engine: Engine, rows: Rows, draws: np.ndarray, leaf_table: np.ndarray
) -> dict[str, np.ndarray]:
    trees = engine.num_trees
    limits.check_limit("trees for jackknife=True", trees, MAX_TREES)
    gram = np.zeros((trees, trees))
    for start in range(0, len(rows), _ROWS_PER_PRODUCT):
        part = _centred_draws(draws[:, start : start + _ROWS_PER_PRODUCT])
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

    deviations = _deviations(engine, _likely_queries(engine, rows), leaf_table, rows.y.shape[1])
    means = [_prior_mean(d.T, matrix, noise, excess) for d in deviations.numpy()]
    prior = np.array([[mean, noise, excess] for mean in means])
    return {"jackknife_matrix": matrix, "jackknife_prior": prior}


def _likely_queries(engine: Engine, rows: Rows) -> tf.Tensor:
    """Points between neighbouring training rows, since a row's own draws sway its prediction."""
    rng = randomness.generator()
    neighbours = np.argsort(engine.leaves(rows.x, range(1)).numpy()[:, 0], kind="stable")
    count = min(_ROWS_FOR_PRIOR, rows_per_batch(engine.encoder.columns))
    places = rng.integers(len(rows) - 1, size=count)
    start, end = (tf.gather(rows.x, neighbours[at]) for at in (places, places + 1))
    is_number = engine.trees.schema.codes_per_column() == 0
    between = start + (end - start) * rng.random(start.shape, np.float32).astype(start.dtype.name)
    can_lie_between = is_number & tf.math.is_finite(between)
    steps = engine.trees.steps
    # A one-hot encoder of numbers may refuse those between them.
    return start if steps and REFUSED in steps.values else tf.where(can_lie_between, between, start)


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
    engine: Engine, x: tf.Tensor, leaf_table: Array, targets: int, matrix: tf.Tensor
) -> tf.Tensor:
    """`[rows, targets]`, corrected for Monte Carlo bias and possibly negative."""

    def of_block(block: tf.Tensor) -> tf.Tensor:
        d = _deviations(engine, block, leaf_table, targets)
        return tf.transpose(tf.reduce_sum(tf.matmul(matrix, d) * d, axis=1))

    return engine.in_blocks(of_block, x)


def _positive_part_mean(z: tf.Tensor) -> tf.Tensor:
    """E[v | v > 0] for v ~ N(z, 1)."""
    near, far = tf.maximum(z, -30.0), tf.minimum(z, -30.0)
    hazard = np.sqrt(2 / np.pi) * tf.exp(-(near**2) / 2) / tf.math.erfc(-near / np.sqrt(2))
    return tf.where(z > -30.0, near + hazard, -(1 - 2 / far**2 + 10 / far**4) / far)


def _posterior_mean(
    estimate: tf.Tensor, error: tf.Tensor, prior_mean: tf.Tensor | float
) -> tf.Tensor:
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


class Jackknife(AdaptOption):
    name = "jackknife"
    outputs = ("sampling_variance",)
    needs = "it needs trees that were grown independently, on bootstrap samples"
    fitted_by = "adapt(x, y, jackknife=True)"
    tables: Mapping[str, Table] = {
        "jackknife_matrix": Table(np.float64, 2),
        "jackknife_prior": Table(np.float64, 2, can_be_negative=False),
    }

    def fit(self, adaptation: Adaptation, exact: Arrays) -> dict[str, np.ndarray]:
        return _fit(adaptation.engine, adaptation.rows, adaptation.bags.draws, exact["leaf_table"])

    def shapes(self, engine: Engine, targets: int, stored: Arrays) -> Mapping[str, Shape]:
        return {"jackknife_matrix": (engine.num_trees,) * 2, "jackknife_prior": (targets, 3)}

    def compute(self, batch: Batch, keys: Collection[str], dtype: tf.DType) -> dict[str, tf.Tensor]:
        matrix, prior = map(batch.tables.tensor, self.tables)
        raw = raw_estimate(batch.engine, batch.x, batch.leaf_table, batch.targets, matrix)
        between = tf.reshape(batch.summary().between_variance, [-1, batch.targets])
        variance = sampling_variance(raw, between, prior, batch.engine.num_trees)
        return {"sampling_variance": batch.output(variance, dtype)}


STAGE = Jackknife()
