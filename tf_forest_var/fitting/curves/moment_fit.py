"""Fits one target's calibrated mean and variance, and the scale of its quantiles."""

import numpy as np

from forest_var.model import basis, noise_trees
from forest_var.model.basis import Factors
from forest_var.model.moments import ratio
from forest_var.trees.target_transform import FAR
from tf_forest_var.fitting.curves.optimise import Loss, fit_curves
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport
from tf_forest_var.fitting.residuals.evidence import Evidence

# Penalties on each coefficient's distance from its default, worth about this many rows.
_BIAS_PENALTY = 10.0
_SLOPE_PENALTY = 4.0
_RAMP_PENALTY = 30.0
_CLEARLY = 4  # Standard errors.


def _line(errors: np.ndarray, centred: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, float]:
    """The weighted least-squares intercept and slope, and the slope's standard error (White's)."""
    weights = (scale.min() / scale) ** 2
    middle = np.average(centred, weights=weights)
    pulls = ratio(weights * (centred - middle), weights @ (centred - middle) ** 2)
    level, slope = np.average(errors, weights=weights), pulls @ errors
    error = np.linalg.norm(pulls * (errors - level))
    return np.array([level - slope * middle, slope]), float(error)


def fit_mean(evidence: Evidence, origin: float, scale: np.ndarray, row_weight: float) -> np.ndarray:
    """Returns the offset, its slope in the mean, and the weights of the local bias and the terms.

    The first two are 0 unless y has clearly drifted, by a constant or in proportion.
    """
    residual, bias, centred = evidence.residual, evidence.bias, evidence.mean - origin
    has_drifted = abs(residual.mean()) > _CLEARLY * residual.std() / np.sqrt(len(residual))
    design = np.vstack([has_drifted / scale, bias / scale, terms := evidence.terms])
    z, fitted = residual / scale, np.zeros(len(design))
    for _ in range(4):
        # Huber's weights, so that no outlier decides.
        errors = abs(z - fitted @ design)
        typical = 1.5 * np.median(errors) + 0.1 * np.mean(errors) + 1e-100
        weighted = design * (2 * typical / np.maximum(errors, 2 * typical))
        normal = weighted @ design.T + np.diag(
            [1e-300, _BIAS_PENALTY * typical**2, *[_BIAS_PENALTY] * len(terms)]
        )
        fitted = np.linalg.solve(normal, weighted @ z)
    left = residual - fitted[1] * bias - fitted[2:] @ terms * scale
    line, error = _line(left, centred, scale)
    offset = np.mean(left) * has_drifted
    # The line must also beat the constant where rows are large, which its weights hardly count.
    # And where the mean hardly varies, it only shows that leaving a row out moves its prediction.
    of_line = np.mean((left - line[0] - line[1] * centred) ** 2)
    is_better = of_line < min(np.mean((left - offset) ** 2), np.var(centred))
    is_sloped = is_better and abs(line[1]) * np.sqrt(row_weight) > _CLEARLY * error
    return np.append(line if is_sloped else [offset, 0], fitted[1:])


def _additive_curve(factors: Factors, loss: Loss, curvature: float) -> np.ndarray:
    """A penalised curve in u, in the mean and in the noise trees' terms."""
    of_mean, (_, u, *of_u), noise = factors
    penalties = [_SLOPE_PENALTY] + [_RAMP_PENALTY] * 2 * basis.RAMPS + [_SLOPE_PENALTY] * len(noise)
    units = np.array(penalties) ** -0.5
    features = np.vstack([u, *of_u[: basis.RAMPS], of_mean[1:], noise]) * units[:, None]
    fitted = fit_curves(features, loss, np.zeros(1), np.full(1, curvature), np.eye(1))
    along_u, *others = np.split(fitted.weights[0] * units, [1 + basis.RAMPS, 1 + 2 * basis.RAMPS])
    return basis.coefficients(np.r_[fitted.intercepts, along_u], *others)


def usual_log_variance(level: float) -> np.ndarray:
    of_noise = 2.0 * (np.arange(noise_trees.TERMS) == noise_trees.SIZE)
    return basis.coefficients(np.array([level, 1]), 0, of_noise)


def fit_log_variance(factors: Factors, squares: np.ndarray, row_weight: float) -> np.ndarray:
    """By Gaussian likelihood. The default is in proportion to the usual scale's square."""
    u = factors.others[1] + 2 * factors.noise[noise_trees.SIZE]
    level = np.log(np.mean(squares * np.exp(-u)))
    # Errors of exactly 0, as with a zero-inflated target, would otherwise pull without limit.
    relative = np.maximum(squares * np.exp(-u - level), 0.01)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = relative * np.exp(-change.clip(-60, 60))
        return row_weight * np.sum(change + scaled) / 2, row_weight * (1 - scaled) / 2

    return usual_log_variance(level) + _additive_curve(factors, loss, row_weight / 2)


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
