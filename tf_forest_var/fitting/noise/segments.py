"""Divides a column of `by` into the segments that each get their own conformal shift."""

from typing import NamedTuple

import numpy as np

from tf_forest_var.fitting.noise.small_trees import Tree, lookup

_MOST_RANGES, _ROWS_PER_RANGE = 10, 200


class Segments(NamedTuple):
    """Each common value is one. Other categories share one, and other numbers fall into ranges."""

    column: int
    common: np.ndarray  # float32, rising
    cuts: np.ndarray

    @classmethod
    def of(cls, column: int, values: np.ndarray, is_category: bool, least_rows: int) -> "Segments":
        distinct, counts = np.unique_counts(numbers := values[np.isfinite(values)])
        # A measured quantity repeats by rounding alone, unless very many rows share a value.
        if not (is_category or np.all(distinct % 1 == 0)) and len(distinct) > 5 * _MOST_RANGES:
            least_rows = max(least_rows, len(values) // _MOST_RANGES)
        common = np.sort(distinct[counts >= least_rows])
        rest = np.sort(numbers[~np.isin(numbers, common)])
        ranges = (
            1 if is_category else min(len(rest) // max(_ROWS_PER_RANGE, least_rows), _MOST_RANGES)
        )
        return cls(
            column, common, np.unique(rest[np.arange(1, ranges) * len(rest) // max(ranges, 1)])
        )

    @property
    def size(self) -> int:
        return len(self.common) + len(self.cuts) + 2

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Each value's segment. That of NaN is the last."""
        of_range = len(self.common) + self.cuts.searchsorted(values, "right")
        found = np.where(np.isin(values, self.common), self.common.searchsorted(values), of_range)
        return np.where(np.isnan(values), self.size - 1, found)

    def tree(self, values: np.ndarray) -> Tree:
        """Gives each segment its row of `values`."""
        after = np.nextafter(self.common, np.float32(np.inf))
        edges = np.unique(np.r_[-np.inf, self.common, after, self.cuts]).astype(np.float32)
        return lookup(self.column, edges, values[self(np.append(np.float32(np.nan), edges))])


type Members = tuple[Segments, dict[int, np.ndarray]]  # The rows of each segment.
