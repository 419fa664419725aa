"""Minimises the smooth, penalised losses of the calibration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize

from tf_forest_var.data.repeats import membership

# Maps `[curves, rows]` predictions to the total loss and its slope in each.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Fitted(NamedTuple):
    intercepts: np.ndarray  # [curves]
    weights: np.ndarray  # [curves, features]
    # Given each row's group, how its `[curves, rows]` predictions would change without that group.
    without_own_group: Callable[[np.ndarray], np.ndarray]


def fit_curves(
    features: np.ndarray, loss: Loss, start: np.ndarray, curvature: np.ndarray, prior: np.ndarray
) -> Fitted:
    """Fits each curve as an intercept plus a weighted sum of `[features, rows]`.

    `start` and `curvature` give each curve's intercept and the loss's second derivative there. A
    feature's weights have the Gaussian prior covariance `prior` across the curves.
    """
    # On principal axes the Hessian is nearly block diagonal. Scaled by it, L-BFGS needs few steps.
    centre = features.mean(axis=1)
    centred = features - centre[:, None]
    spreads, axes = np.linalg.eigh(centred @ centred.T)
    axes, spreads = axes[:, spreads > 1e-6], spreads[spreads > 1e-6]
    design = np.vstack([np.ones(features.shape[1]), axes.T @ centred]).astype(np.float32)
    penalties = np.linalg.inv(prior) * np.append(0, np.ones(len(spreads)))[:, None, None]
    hessians = np.append(features.shape[1], spreads)[:, None, None] * np.diag(curvature) + penalties
    scales = np.linalg.inv(np.linalg.cholesky(hessians))

    def weights_at(point: np.ndarray) -> np.ndarray:
        weights = np.einsum("fkj,fk->fj", scales, point.reshape(len(design), -1))
        weights[0] += start
        return weights

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = weights_at(point)
        total, slopes = loss(weights.T.astype(np.float32) @ design)
        pulls = np.einsum("fjk,fk->fj", penalties, weights)
        gradient = np.einsum("fkj,fj->fk", scales, design @ slopes.T + pulls)
        return total + np.vdot(weights, pulls) / 2, gradient.ravel()

    # In these units a step of 1 is about one standard error.
    options = {"maxiter": 50, "gtol": 0.1, "ftol": 0}
    origin = np.zeros(len(design) * len(start))
    best = scipy.optimize.minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
    on_axes = weights_at(best.x)

    def without_own_group(groups: np.ndarray) -> np.ndarray:
        """One Newton step from the optimum, with the group's own pull taken away."""
        slopes = loss(on_axes.T.astype(np.float32) @ design)[1].T.copy()
        steps, changes = np.linalg.inv(hessians).astype(np.float32), np.zeros_like(slopes)
        members = membership(groups)
        for step, feature in zip(steps[1:], design[1:, :, None], strict=True):
            pulls = slopes * feature
            if members.shape[0] < len(groups):
                pulls = members.T @ (members @ pulls)
            changes += pulls @ step * feature
        return changes.T

    # Exactly 0 for a constant feature, which serving then leaves out.
    weights = (axes @ on_axes[1:]).T * (np.ptp(features, axis=1) > 0)
    return Fitted(on_axes[0] - weights @ centre, weights, without_own_group)
