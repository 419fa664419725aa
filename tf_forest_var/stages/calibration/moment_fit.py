"""Fits one target's calibrated mean and variance, and the scale of its quantiles."""

import numpy as np

from tf_forest_var.core.target_transform import FAR
from tf_forest_var.stages.calibration import basis
from tf_forest_var.stages.calibration.evidence import Evidence
from tf_forest_var.stages.calibration.optimise import Loss, fit_curves
from tf_forest_var.stages.calibration.scaled_support import ScaledSupport

# Penalties on each coefficient's distance from its default, worth about this many rows.
_BIAS_PENALTY = 10.0
_SLOPE_PENALTY = 4.0
_RAMP_PENALTY = 30.0
Factors = tuple[np.ndarray, np.ndarray]


def fit_mean(residual: np.ndarray, bias: np.ndarray, scale: np.ndarray) -> tuple[float, float]:
    """Returns the offset, which is 0 unless y has clearly drifted, and the local bias's weight."""
    z, signal, unit = residual / scale, bias / scale, 1 / scale
    has_drifted = abs(residual.mean()) > 4 * residual.std() / np.sqrt(len(residual))
    design, fitted = np.stack([unit * has_drifted, signal]), np.zeros(2)
    for _ in range(4):
        # Huber's weights, so that no outlier decides.
        errors = abs(z - fitted @ design)
        typical = 1.5 * np.median(errors) + 0.1 * np.mean(errors) + 1e-100
        weighted = design * (2 * typical / np.maximum(errors, 2 * typical))
        normal = weighted @ design.T + np.diag([1e-300, _BIAS_PENALTY * typical**2])
        fitted = np.linalg.solve(normal, weighted @ z)
    weight = float(fitted[1])
    return float(np.mean(residual - weight * bias)) * has_drifted, weight


def _additive_curve(factors: Factors, loss: Loss, curvature: float) -> np.ndarray:
    """A penalised curve in u and in the mean."""
    of_mean, (_, u, *of_u) = factors
    units = np.array([_SLOPE_PENALTY] + [_RAMP_PENALTY] * 2 * basis.RAMPS) ** -0.5
    features = np.vstack([u, *of_u[: basis.RAMPS], of_mean[1:]]) * units[:, None]
    fitted = fit_curves(features, loss, np.zeros(1), np.full(1, curvature), np.eye(1))
    along_u, along_mean = np.split(fitted.weights[0] * units, [1 + basis.RAMPS])
    return basis.coefficients(np.r_[fitted.intercepts, along_u], along_mean)


def fit_log_variance(factors: Factors, squares: np.ndarray, row_weight: float) -> np.ndarray:
    """By Gaussian likelihood. The default is a variance in proportion to floor + spread."""
    u = factors[1][1]
    level = np.log(np.mean(squares * np.exp(-u)))
    # Errors of exactly 0, as with a zero-inflated target, would otherwise pull without limit.
    relative = np.maximum(squares * np.exp(-u - level), 0.01)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = relative * np.exp(-change.clip(-60, 60))
        return row_weight * np.sum(change + scaled) / 2, row_weight * (1 - scaled) / 2

    return basis.coefficients(np.array([level, 1])) + _additive_curve(factors, loss, row_weight / 2)


def fit_anchored_scale(
    evidence: Evidence, support: ScaledSupport, factors: Factors, row_weight: float
) -> tuple[float, float, np.ndarray]:
    """Returns the anchor, growth and log scale of `Curves` that do not follow the mean.

    It is by least squares on logarithms, which no outlier sways.
    """
    has_floor = support.low > -FAR
    anchor = float(support.low if has_floor else np.median(evidence.y))
    sizes, above = abs(evidence.y - anchor), evidence.mean - anchor
    small = float(np.quantile(sizes[sizes > 0], 0.2)) if sizes.any() else 1e-50
    # Above a floor, the noise of a skewed y grows with the mean.
    growth = 1 / max(small, float(np.quantile(above, 0.2))) if has_floor else 0.0
    logarithms = np.log((sizes + small) / (1 + growth * np.maximum(above, 0)))
    level = logarithms.mean()

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        errors = change - (logarithms - level)
        return row_weight * np.sum(errors**2) / 2, row_weight * errors

    curve = basis.coefficients(np.array([level])) + _additive_curve(factors, loss, row_weight)
    return anchor, growth, curve
