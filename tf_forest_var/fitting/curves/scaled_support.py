"""Finds the values that a target can take, and shows them to the fit on the scale of the trees."""

import numpy as np

from forest_var.model.support import CELLS, Support
from forest_var.trees.target_transform import FAR, TargetTransform
from forest_var.types import Array

# The shares of the rows from which a value gets a chance of its own, and the rows that this takes.
_COMMON_LIMIT, _COMMON_COUNT, _FEWEST_ROWS = 0.02, 0.1, 10


def _is_common(counts: np.ndarray) -> np.ndarray:
    return counts > max(4, 0.01 * counts.sum())


def usual_limits(y: np.ndarray, is_open: tuple[bool, bool]) -> tuple[float, float]:
    """An extreme that many rows share, or else a floor of 0 if no y is negative.

    On a side that `is_open`, a trend is still moving the extreme, so only a shared 0 is a limit.
    """
    values, counts = np.unique(y, return_counts=True)
    is_limit = _is_common(counts)[[0, -1]] & (~np.array(is_open) | (values[[0, -1]] == 0))
    low = values[0] if is_limit[0] else 0 if values[0] >= 0 and not is_open[0] else -FAR
    return low, values[-1] if is_limit[1] else FAR


def _found_in(y: np.ndarray, limits: tuple[float, float]) -> Support:
    values, counts = np.unique(y, return_counts=True)
    is_whole = bool(np.all(values == values.round()))
    is_common, (low, high) = _is_common(counts), limits
    low, high = (np.ceil(low), np.floor(high)) if is_whole else (low, high)

    # The share of values that were seen only once is about that of the unseen ones.
    are_few = 1 < len(values) <= CELLS - 2 and np.sum(counts == 1) <= 0.01 * len(y)
    if are_few and (not is_whole or np.any(np.diff(values[is_common]) > 1)):
        atoms, gaps = values, np.pad(np.diff(values) / 2, 1, "edge")
        starts = np.append(values[0] - gaps[0], values[:-1] + gaps[1:-1])
        ends = np.append(starts[1:], values[-1] + gaps[-1])
    else:
        is_atom = (counts > max(4, 0.05 * len(y))) & (low < values) & (values < high)
        atoms = values[is_atom & (len(values) > 1) & (not is_whole)]
        reach = np.array([np.quantile(abs(y[y != atom] - atom), 0.02) / 2 for atom in atoms])
        starts, ends = atoms - reach, atoms + reach
    cells = [(-FAR, low, low)]
    for start, end, atom in zip(starts, ends, atoms, strict=True):
        cells.append((max(start, cells[-1][1]), min(end, high), atom))
    return Support.of_cells([*cells, (high, FAR, high)], is_whole)


class ScaledSupport:
    """The support itself is in y's own units, where ties are exact."""

    def __init__(
        self, y: np.ndarray, limits: tuple[float, float], transform: TargetTransform, is_auto: bool
    ) -> None:
        self.transform, self._seen, support = transform, np.unique(y), _found_in(y, limits)
        self.has_pole = False
        if transform:
            # A negative power's inverse has a pole. If that is near, quantiles stop at the last y.
            ends = transform.forward(self._seen[[0, -1]])
            is_near = abs(transform.inverse(3 * ends - 2 * ends[::-1])) >= FAR
            self.has_pole = bool(is_near[1])
            low, high = np.where(is_near & is_auto, self._seen[[0, -1]], limits)
            support = _found_in(y, (low, high))
        self.own = support
        self.values = self._scaled(support.values)
        self.low, self.high = self.values[[0, -1]]

    def _scaled(self, y: Array) -> np.ndarray:
        return np.where(abs(y) < FAR, self.transform.forward(y), y)

    def _unscaled(self, z: np.ndarray) -> np.ndarray:
        """Exactly the y that it came from, which the inverse misses by its rounding."""
        y, seen = self.transform.inverse(z), self._seen
        nearest = seen[np.searchsorted(seen[1:] / 2 + seen[:-1] / 2, y)]
        return (
            np.where(abs(y - nearest) <= 1e-11 * abs(seen).max(), nearest, y)
            if self.transform
            else y
        )

    def masses(self, z: np.ndarray) -> np.ndarray:
        """The values of z that are rounded to, and common. The commonest comes first."""
        values, counts = np.unique_counts(z)
        y, share = self._unscaled(values), counts / len(z)
        is_cell = np.isin(y, self.own.values)
        is_mass = (is_cell & (share >= _COMMON_LIMIT)) | (
            (self.own.is_whole > 0) & (share >= _COMMON_COUNT)
        )
        is_mass &= np.minimum(counts, len(z) - counts) >= _FEWEST_ROWS
        return values[is_mass][np.argsort(-counts[is_mass], kind="stable")]

    def rounded(self, z: Array) -> np.ndarray:
        return self._scaled(self.own.rounded(self.transform.inverse(z)))

    def cells_of(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least continuous value that rounds to y or more, and the greatest to y or less."""
        y, own = self._unscaled(z), self.own
        mirrored = Support(-own.ends[::-1], -own.starts[::-1], -own.values[::-1], own.is_whole)
        return self._scaled(-mirrored.greatest_at_most(-y)), self._scaled(own.greatest_at_most(y))
