"""Measures how alike the errors of one group are, for a Gaussian copula."""

import numpy as np
import scipy.special
import scipy.stats

from tf_forest_var.data.repeats import membership


def group_correlation(below: np.ndarray, at_most: np.ndarray, groups: np.ndarray) -> float:
    """Of the normal scores of the rows' levels, given P(Y < y) and P(Y ≤ y).

    A tie only shows a range of scores, whose mean stands for it. To first order, that shrinks the
    covariance by the square of those means' variance.
    """
    low, high = (scipy.special.ndtri(levels.clip(1e-4, 1 - 1e-4)) for levels in (below, at_most))
    chance, density = (f(high) - f(low) for f in (scipy.special.ndtr, scipy.stats.norm.pdf))
    scores = np.where(chance > 1e-6, -density / np.maximum(chance, 1e-6), high)
    scores -= scores.mean()
    members = membership(groups)
    sizes = members.sum(axis=1).astype(float)
    if not (pairs := sizes @ (sizes - 1)) or not scores.any():
        return 0.0
    covariance = (np.sum((members @ scores) ** 2) - scores @ scores) / pairs
    return float(np.clip(covariance / (scores.var() * min(scores.var(), 1)), 0, 1))
