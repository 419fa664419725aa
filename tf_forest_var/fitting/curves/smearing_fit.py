"""Chooses the points and weights that stand for the standardised residuals."""

import numpy as np
import scipy.optimize

from forest_var.model.moments import ratio
from forest_var.model.smearing import UNLIMITED, Smearing
from forest_var.model.support import Support
from forest_var.trees.target_transform import TargetTransform
from forest_var.types import Array

# The levels between the points. They lie closer in the tails, which an inverse stretches most.
_EDGES = np.array([0.003, 0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98, 0.997])


def smearing_of(standardised: np.ndarray, z: np.ndarray) -> Smearing:
    parts = np.split(np.sort(standardised), (_EDGES * len(z)).round().astype(int))
    weights = np.array([len(part) for part in parts]) / len(z)
    centred = (
        ratio(np.array([part.sum() for part in parts]), weights * len(z)) - standardised.mean()
    )
    stretch = ratio(standardised.std(), np.sqrt(weights @ centred**2))
    points, reach = standardised.mean() + stretch * centred, np.array([z.min(), z.max()])
    return Smearing(points, weights, reach, np.array([UNLIMITED]))


def short_of_pole(
    smearing: Smearing,
    transform: TargetTransform,
    support: Support,
    mean: Array,
    variance: Array,
    z: Array,
) -> Smearing:
    """A negative power's inverse has a pole, which real residuals stay short of, and those of
    other rows do not. So the points stop where the means of y come out right on average.
    """
    wanted = np.mean(transform.inverse(z))

    def excess(share: float) -> float:
        limited = smearing._replace(toward_pole=np.array([share]))
        return float(np.mean(limited.moments(transform, support, mean, variance)[0]) - wanted)

    if not excess(0) < 0 < excess(1):
        return smearing
    return smearing._replace(toward_pole=np.array([scipy.optimize.brentq(excess, 0, 1, xtol=1e-3)]))
