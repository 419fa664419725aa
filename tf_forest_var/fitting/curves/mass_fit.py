"""Fits each row's chance that y is at most the edge of a common value, by logistic regression."""

import numpy as np
import scipy.special

from forest_var.model import basis
from forest_var.model.levels import QuantileFunction
from forest_var.model.masses import EDGES, Masses, log_odds
from forest_var.trees.target_transform import FAR
from tf_forest_var.fitting.curves.optimise import fit_curves
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport
from tf_forest_var.fitting.residuals.evidence import Evidence

_PRIOR_VARIANCE = 1.0  # Of each weight about its default, which keeps the quantile curves' chance.


def fit_masses(
    support: ScaledSupport,
    evidence: Evidence,
    factors: basis.Factors,
    function: QuantileFunction,
) -> Masses:
    y, row_weight = evidence.y, evidence.row_weight
    edges = np.ravel(support.cells_of(support.masses(y)), order="F")
    edges = edges[(abs(edges) < FAR) & (y.min() <= edges) & (edges <= y.max())]
    edges = np.sort(list(dict.fromkeys(edges))[:EDGES])
    masses, cells = Masses.none(), np.mean(support.cells_of(y), axis=0)
    masses.used[0], masses.edges[: len(edges)] = len(edges), edges
    terms = np.vstack([factors.others[1:], factors.of_mean[1:], factors.noise])
    for number, own in enumerate(log_odds(function.cdf(edges[None])).T):
        is_below = cells < edges[number]

        def loss(
            change: np.ndarray, own: np.ndarray = own, is_below: np.ndarray = is_below
        ) -> tuple[float, np.ndarray]:
            scores = own + change
            total = np.sum(np.logaddexp(0, scores) - is_below * scores)
            return row_weight * total, row_weight * (scipy.special.expit(scores) - is_below)

        curvature = np.full(1, row_weight * is_below.var() + 1e-3)
        fitted = fit_curves(
            np.vstack([own, terms]), loss, np.zeros(1), curvature, _PRIOR_VARIANCE * np.eye(1)
        )
        (trust,), others, *rest = np.split(
            fitted.weights[0], np.cumsum([1, basis.SHAPE[1] - 1, basis.RAMPS])
        )
        masses.trust[number] = 1 + trust
        masses.curves[number] = basis.served(
            basis.coefficients(np.r_[fitted.intercepts, others], *rest)
        )
    return masses
