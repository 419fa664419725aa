"""Fits one target's curves by penalised likelihood, and sets its bounds by conformal ranks."""

import math
from collections.abc import Callable

import numpy as np

from tf_forest_var.stages.calibration.curves import BASIS_SIZE, Curves, place_knots
from tf_forest_var.util import randomness

# A dozen coefficients gain nothing from more rows.
_ROWS_TO_FIT = 16384
# Penalties on each coefficient's distance from its default, worth about this many rows.
_BIAS_PENALTY = 10.0
_SLOPE_PENALTY = 4.0
_RAMP_PENALTY = 30.0
_QUANTILE_PENALTY = 10.0

# Maps predictions to each row's loss and its first two derivatives.
Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def rows_for_coverage(coverage: float) -> int:
    """Below this many residuals, the conformal interval is the whole line."""
    return math.ceil(2 / (1 - coverage) - 1 - 1e-9)


def _minimise(
    basis: np.ndarray, loss: Loss, start: np.ndarray, default: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """Newton's method with step halving, on a convex loss with a quadratic penalty."""

    def at(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        values, slopes, curvatures = loss(point @ basis)
        return values.sum() + penalty @ (point - default) ** 2 / 2, slopes, curvatures

    point = start
    total, slopes, curvatures = at(point)
    for _ in range(50):
        gradient = basis @ slopes + penalty * (point - default)
        hessian = (basis * curvatures) @ basis.T + np.diag(penalty + 1e-6)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-3:
            break
        with np.errstate(over="ignore", invalid="ignore"):
            while not (trial := at(point - step))[0] <= total and np.any(point - step != point):
                step /= 2
        point, (total, slopes, curvatures) = point - step, trial
    return point


def _fit_log_variance(basis: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """By Gaussian likelihood. The default is a variance in proportion to floor + spread."""

    def loss(log_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scaled = squares * np.exp(-log_variance)
        return (log_variance + scaled) / 2, (1 - scaled) / 2, scaled / 2

    default = np.zeros(BASIS_SIZE)
    default[:2] = np.log(np.mean(squares * np.exp(-basis[1]))), 1
    # Errors of exactly 0, as with a zero-inflated target, would otherwise pull without limit.
    squares = np.maximum(squares, 0.01 * np.exp(default @ basis))
    penalty = np.array([0, _SLOPE_PENALTY] + [_RAMP_PENALTY] * (BASIS_SIZE - 2))
    return _minimise(basis, loss, default, default, penalty)


def _fit_quantile(basis: np.ndarray, z: np.ndarray, level: float) -> np.ndarray:
    """By a smoothed pinball loss. The default is the same quantile everywhere."""
    width = 0.05

    def loss(quantile: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        gap = z - quantile
        rounded = np.sqrt(gap * gap + width**2)
        slope = 0.5 - level - gap / rounded / 2
        return (
            (level - 0.5) * gap + rounded / 2,
            slope,
            width**2 / (rounded * rounded * rounded) / 2,
        )

    default = np.zeros(BASIS_SIZE)
    default[0] = np.quantile(z, level)
    penalty = np.array([0] + [_QUANTILE_PENALTY] * (BASIS_SIZE - 1))
    return _minimise(basis, loss, default, default, penalty)


def fit_curves(
    coverage: float,
    residual: np.ndarray,
    mean: np.ndarray,
    spread: np.ndarray,
    local_bias: np.ndarray,
) -> tuple[Curves, float]:
    """Returns the curves, and the weight of the local bias in the calibrated mean."""
    # Keeps the logarithms finite where the forest is never wrong.
    least = max(1e-12 * np.mean(residual**2), 1e-200)
    # All trees can agree and still be wrong, so a spread of 0 is not taken at its word.
    floor = 0.3 * np.median(spread) + 1e-3 * np.mean(spread) + least
    if len(residual) > _ROWS_TO_FIT:
        some = randomness.generator().choice(len(residual), _ROWS_TO_FIT, replace=False)
        residual, mean, spread, local_bias = (v[some] for v in (residual, mean, spread, local_bias))
    curves = place_knots(mean, spread, floor)
    basis = np.asarray(curves.basis(mean, spread))

    precision = np.exp(-_fit_log_variance(basis, residual**2 + least) @ basis)
    bias_weight = (precision * local_bias) @ residual / (precision @ local_bias**2 + _BIAS_PENALTY)
    residual = residual - bias_weight * local_bias
    log_variance = _fit_log_variance(basis, residual**2 + least)

    z = residual * np.exp(-log_variance @ basis / 2)
    bounds = [_fit_quantile(basis, z, level) for level in ((1 - coverage) / 2, (1 + coverage) / 2)]
    return curves._replace(coefficients=np.stack([log_variance, *bounds])), bias_weight


def conformalise(
    curves: Curves, residual: np.ndarray, mean: np.ndarray, spread: np.ndarray, coverage: float
) -> Curves:
    """Shifts each bound so that a new row passes it with probability (1 − coverage) / 2 at most."""
    log_variance, lower, upper = curves.coefficients @ np.asarray(curves.basis(mean, spread))
    z = residual * np.exp(-log_variance / 2)
    rank = math.floor((len(z) + 1) * (1 - coverage) / 2 + 1e-9) - 1
    coefficients = curves.coefficients.copy()
    coefficients[1, 0] += np.partition(z - lower, rank)[rank]
    coefficients[2, 0] -= np.partition(upper - z, rank)[rank]
    return curves._replace(coefficients=coefficients)
