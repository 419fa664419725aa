"""Fits the curves of all levels at once, by a smoothed and penalised pinball loss."""

import numpy as np
import scipy.stats

from forest_var.model import basis
from tf_forest_var.fitting.curves.optimise import fit_curves

_PRIOR_VARIANCE = 1 / 60
# A term of the noise trees counts as this many ramps.
NOISE_UNITS = np.array([3, 3, 3, 1.2, 0, 0])


def pinball_loss(gap: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`gap` is y less its quantile."""
    return gap * (levels - (gap < 0))


def _prior(default: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A coefficient may shift, stretch or skew all quantiles, or move a few neighbouring ones."""
    together = np.outer(default, default) + (1 + np.outer(abs(default), abs(default))) / 2
    reach = np.sqrt(1 + (default - np.median(default)) ** 2 / 2)
    closeness = np.exp(-(np.subtract.outer(scores, scores) ** 2) / 2) + 1e-3 * np.eye(len(scores))
    return _PRIOR_VARIANCE * (together + np.outer(reach, reach) * closeness)


def _softly_above(
    values: np.ndarray, bound: np.ndarray, width: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A smooth maximum of the two, and its slope."""
    gap = values - bound
    size = np.sqrt(gap * gap + width * width)
    return values + (size - gap) / 2, (1 + gap / size) / 2


def fit_quantiles(
    factors: basis.Factors,
    z: np.ndarray,
    floor: np.ndarray,
    cap: np.ndarray,
    levels: np.ndarray,
    groups: np.ndarray,
    row_weight: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[levels, basis.WIDTH]`, and `Fitted.without_own_group`.

    The default is the same quantiles of z in every row. `floor` and `cap` are each row's limits
    of z. A curve beyond a limit counts as on it (Powell's censored quantile regression), which is
    how a limit gets its point mass.
    """
    middle = np.median(z)
    unit = np.mean(abs(z - middle))
    if unit < 1e-100:
        flat = basis.coefficients(np.array([middle]))
        return np.stack([flat] * len(levels)), np.zeros((len(levels), len(z)))
    z, floor, cap = (
        ((v - middle) / unit).clip(-1e9, 1e9).astype(np.float32) for v in (z, floor, cap)
    )
    default, scores = np.quantile(z, levels), scipy.stats.norm.ppf(levels)
    stretch = np.maximum(np.gradient(default, scores), 0.1)
    density = scipy.stats.norm.pdf(scores) / stretch
    # Each level's loss as a log-likelihood, of which neighbouring levels hold much in common.
    weight = row_weight * density / (levels * (1 - levels)) / 3
    width, level, scale = (
        v[:, None].astype(np.float32)
        for v in (0.8 * (row_weight * len(z)) ** -0.4 * stretch, levels, weight)
    )
    has_floor, has_cap = floor.max() > -1e8, cap.min() < 1e8
    # A y on its limit lies on one side of every curve, so its loss needs no smoothing.
    side = (z >= cap).astype(np.float32) - (z <= floor)

    def loss(curves: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = scale
        if has_floor:
            curves, slope = _softly_above(curves, floor, width)
            slopes = slopes * slope
        if has_cap:
            curves, slope = _softly_above(-curves, -cap, width)
            curves, slopes = -curves, slopes * slope
        gap = z - curves
        size = np.sqrt(gap * gap + width * width)
        sign = gap / size
        if side.any():
            size, sign = np.where(side, side * gap, size), np.where(side, side, sign)
        losses = (levels - 0.5) * gap.sum(axis=1, dtype=float) + size.sum(axis=1, dtype=float) / 2
        return weight @ losses, (0.5 - level - sign / 2) * slopes

    # Ramps from −½ to ½, so that the prior favours neither end of an axis.
    centring = [np.eye(size) for size in basis.SHAPE]
    centring[0][1:, 0] = centring[1][2:, 0] = -0.5
    of_mean, others = (c @ f for c, f in zip(centring, factors, strict=False))
    is_used = np.ones(basis.SHAPE, bool)
    is_used[0, 0] = is_used[1:, 1] = False  # The intercept, and products with the unbounded u.
    features = np.vstack(
        [(of_mean[:, None] * others)[is_used], NOISE_UNITS[:, None] * factors.noise]
    )

    curves = np.zeros((len(levels), *basis.SHAPE))
    curves[:, 0, 0], weights, changes = fit_curves(
        features, loss, default, weight * density, _prior(default, scores)
    )
    curves[:, is_used], of_noise = np.hsplit(weights, [is_used.sum()])
    curves = centring[0].T @ curves @ centring[1] * unit
    curves[:, 0, 0] += middle
    return np.hstack([curves.reshape(len(levels), -1), of_noise * NOISE_UNITS * unit]), changes(
        groups
    ) * unit
