"""The levels at which quantiles are fitted."""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from forest_var.model.levels import interval_levels

_LOWER_HALF = np.array([0.001, 0.003, 0.01, 0.025, 0.05, 0.1, 0.17, 0.27, 0.38])
_FEWEST_ROWS_BEYOND = 2.5


class Levels(NamedTuple):
    grid: np.ndarray  # Those that are fitted.
    served: np.ndarray  # Those that are interpolated from them, and then ranked.
    coverage: float

    @property
    def ends(self) -> list[int]:
        return np.searchsorted(self.served, interval_levels(self.coverage)).tolist()


def rows_for_coverage(coverage: float) -> int:
    """Below this many residuals, the conformal interval is the whole line."""
    return math.ceil(2 / (1 - coverage) - 1 - 1e-9)


def with_levels(grid: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The wanted levels, and those of the grid that are not close to one."""
    gaps = abs(scipy.special.ndtri(grid)[:, None] - scipy.special.ndtri(wanted))
    return np.union1d(grid[gaps.min(axis=1) > 0.1], wanted)


def grid_for(rows: int, coverage: float) -> np.ndarray:
    lower = _LOWER_HALF[rows * _LOWER_HALF >= _FEWEST_ROWS_BEYOND]
    grid = (
        with_levels(np.r_[lower, (1 - lower).round(15)], interval_levels(coverage))
        if len(lower)
        else interval_levels(coverage)
    )
    return np.union1d(grid, [0.5])


def levels_for(rows: int, coverage: float, quantiles: np.ndarray) -> Levels:
    served = grid = grid_for(rows, coverage)
    if len(inside := quantiles[(grid[0] < quantiles) & (quantiles < grid[-1])]):
        served = with_levels(
            grid, np.r_[inside.round(15), interval_levels(coverage), grid[[0, -1]]]
        )
    return Levels(grid, served, coverage)
