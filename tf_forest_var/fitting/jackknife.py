"""Fits the matrix and the prior of the infinitesimal jackknife, which `Jackknife` describes."""

import numpy as np

from forest_var import limits
from forest_var.inputs.containers import rows_per_batch
from forest_var.model.jackknife import Jackknife, centred_predictions, posterior_mean
from forest_var.trees.step_table import REFUSED
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.util import randomness

MAX_TREES = 2**13
_ROWS_FOR_PRIOR = 4096
_ROWS_PER_PRODUCT = 8192
# The mean of the prior on that multiple, which matters where there are too few trees to tell.
_TYPICAL_RATIO = 0.15


def fit_jackknife(
    engine: Walker, rows: Rows, draws: np.ndarray, leaf_table: np.ndarray
) -> Jackknife:
    trees = engine.num_trees
    limits.check_limit("trees for jackknife=True", trees, MAX_TREES)
    gram = np.zeros((trees, trees))
    for start in range(0, len(rows), _ROWS_PER_PRODUCT):
        part = draws[:, start : start + _ROWS_PER_PRODUCT]
        part = part - part.mean(axis=0)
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

    leaves = engine.table_rows(_likely_queries(engine, rows))
    deviations = centred_predictions(leaves, leaf_table, rows.y.shape[1])
    means = [_prior_mean(d.T, matrix, noise, excess) for d in deviations]
    prior = np.array([[mean, noise, excess] for mean in means])
    return Jackknife(matrix, prior)


@np.errstate(all="ignore")
def _likely_queries(engine: Walker, rows: Rows) -> np.ndarray:
    """Points between neighbouring training rows, since a row's own draws sway its prediction."""
    rng = randomness.generator()
    neighbours = np.argsort(engine.leaves(rows.x, range(1))[:, 0], kind="stable")
    count = min(_ROWS_FOR_PRIOR, rows_per_batch(engine.schema.num_columns))
    places = rng.integers(len(rows) - 1, size=count)
    start, end = (rows.x[neighbours[at]] for at in (places, places + 1))
    is_number = engine.schema.codes_per_column() == 0
    between = start + (end - start) * rng.random(start.shape, np.float32).astype(start.dtype)
    can_lie_between = is_number & np.isfinite(between)
    steps = engine.ensemble.steps
    # A one-hot encoder of numbers may refuse those between them.
    return start if steps and REFUSED in steps.values else np.where(can_lie_between, between, start)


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
    estimate = np.sum(pooled * matrix) - excess
    return float(posterior_mean(estimate, error, _TYPICAL_RATIO))
