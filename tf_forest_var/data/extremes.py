"""Finds the range of each encoded column."""

import numpy as np

from forest_var.trees.target_transform import FAR

_CELLS_PER_LINE = 1024  # NumPy reduces narrow matrices far more slowly than wide ones.


def _reduced(function: np.ufunc, x: np.ndarray) -> np.ndarray:
    lines, rest = divmod(len(x), together := max(1, _CELLS_PER_LINE // x.shape[1]))
    if lines > 1 and x.flags.c_contiguous:
        wide = function.reduce(x[rest:].reshape(lines, -1)).reshape(together, -1)
        x = np.vstack([x[:rest], wide])
    return function.reduce(x).astype(float)


def extremes_of(x: np.ndarray) -> np.ndarray:
    """As `Extremes` has them."""
    has_nan = np.isnan(low := _reduced(np.minimum, x))
    low = _reduced(np.fmin, x) if has_nan.any() else low
    return np.fmax(np.c_[-low, _reduced(np.fmax, x), has_nan], -FAR).clip(max=FAR)
