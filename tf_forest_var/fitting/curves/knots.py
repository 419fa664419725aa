"""Places the ramps of a `Basis` at the quantiles of the signals."""

import numpy as np

from forest_var.model.basis import RAMPS, Basis
from forest_var.model.spread import Signals

# Leaving a row out moves its signals a little, against its own residual. Where many rows share the
# same leaves, a narrow ramp would learn just that. The first is in local standard deviations.
_LEAST_WIDTHS = (0.3, 0.2, 0.15)


def basis_for(signals: Signals, least_floor: float) -> Basis:
    mean, spread, bias = signals[:3]
    floor = 0.3 * np.median(spread) + 1e-3 * np.mean(spread) + least_floor
    origin = float(np.median(mean))
    axes = np.stack([mean - origin, np.log1p(spread / floor), bias / np.sqrt(spread + floor)])
    knots = np.quantile(axes, np.linspace(0.01, 0.99, RAMPS + 1), axis=1).T
    widths, deviation = np.diff(knots), np.sqrt(spread + floor)
    least = np.outer(_LEAST_WIDTHS, np.ones(RAMPS))
    by_mean = np.array_split(deviation[np.argsort(mean)], RAMPS)
    least[0] *= [np.median(part if len(part) else deviation) for part in by_mean]
    added = np.maximum(least - widths, 0)
    return Basis.of_knots(floor, origin, knots[:, :-1] - added / 2, 1 / (widths + added))
