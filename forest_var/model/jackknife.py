"""The infinitesimal jackknife of Wager, Hastie and Efron, from a trees x trees matrix.

With N the in-bag counts, centred over the B trees, and d a row's centred tree predictions, the
estimate is dᵀ(NᵀN)d / B². Each of its n squared covariances carries Monte Carlo noise, which adds
tr(NᵀN)/B · dᵀd / B² on average. The stored matrix has that taken off its diagonal.

What is left is noisy, and often negative. The output is the posterior mean under an exponential
prior, whose mean is a fixed multiple of the row's between-tree variance. That multiple is
estimated once, near the training rows, so a row's output does not depend on its batch.
"""

import dataclasses

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.leaf_table import EXACT
from forest_var.model.tables import Part, table
from forest_var.types import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Jackknife(Part):
    matrix: np.ndarray = table("jackknife_matrix", np.float64, "trees", "trees")
    # The prior's mean, the Monte Carlo noise, and the bias that centring leaves.
    prior: np.ndarray = table("jackknife_prior", np.float64, "targets", 3, can_be_negative=False)


def centred_predictions(table_rows: Array, leaf_table: Array, targets: int) -> Array:
    """d, as `[targets, trees, rows]`. It is exactly 0 where all trees agree."""
    xp = namespace_of(table_rows)
    # As a vector, so that picking the predictions does not copy the table.
    flat, starts = xp.reshape(leaf_table, [-1]), table_rows * xp.shape(leaf_table)[1]
    columns = range(EXACT.width(targets))[EXACT.place("prediction", targets)]
    values = xp.stack([xp.take(flat, starts + column, axis=0) for column in columns])
    shifted = values - values[:, :1]
    return shifted - xp.mean(shifted, axis=1)[:, None]


def raw_estimate(d: Array, matrix: Array) -> Array:
    """`[rows, targets]`, corrected for Monte Carlo bias and possibly negative."""
    xp = namespace_of(d)
    return xp.transpose(xp.sum(xp.matmul(matrix, d) * d, axis=1))


def posterior_mean(estimate: Array, error: Array, prior_mean: Array | float) -> Array:
    """Of an exponentially distributed value, measured with a Gaussian error."""
    xp, z = namespace_of(estimate), estimate / error - error / prior_mean
    # E[v | v > 0] for v ~ N(z, 1), by its asymptotic series far below 0.
    near, far = xp.maximum(z, -30.0), xp.minimum(z, -30.0)
    hazard = np.sqrt(2 / np.pi) * xp.exp(-(near**2) / 2) / xp.erfc(-near / np.sqrt(2))
    return error * xp.where(z > -30.0, near + hazard, -(1 - 2 / far**2 + 10 / far**4) / far)


def sampling_variance(raw: Array, between: Array, prior: Array, trees: int) -> Array:
    xp, prior_mean, noise, excess = namespace_of(raw), prior[:, 0], prior[:, 1], prior[:, 2]
    error = (noise**2 + 4 * prior_mean / trees) ** 0.5
    ratio = raw / xp.where(between > 0, between, np.inf) - excess
    # A forest trained again draws new bags too, which moves its mean by between / B.
    return between * (posterior_mean(ratio, error, prior_mean) + 1 / trees)
