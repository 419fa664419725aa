"""Step functions of the encoded columns, which the trees read in place of those columns."""

import dataclasses

import numpy as np

from forest_var.trees.schema import CATEGORY_BASE

LOWEST_KEY = np.iinfo(np.int64).min
REFUSED = -np.inf  # A function's value where the model itself raises an error.


def ordered(values: np.ndarray) -> np.ndarray:
    """Maps floats to integers of their size, in the same order."""
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def from_ordered(keys: np.ndarray, dtype: type | str) -> np.ndarray:
    return ordered(keys.astype(f"i{np.dtype(dtype).itemsize}")).view(dtype)


@dataclasses.dataclass(frozen=True)
class StepTable:
    """One function for each column that the trees read, as the engines take them.

    A function's first edge is the key of NaN, and its second the next key up.
    """

    layout: np.ndarray  # [functions, 2] int64: the encoded column, and the number of edges
    edges: np.ndarray  # int64 keys
    values: np.ndarray  # float32: from each edge up to the next

    @property
    def starts(self) -> np.ndarray:
        return self.layout[:, 1].cumsum() - self.layout[:, 1]

    def thresholds_of(self, function: int, dtype: str) -> np.ndarray:
        start = self.starts[function]
        return from_ordered(self.edges[start + 2 : start + self.layout[function, 1]], dtype)

    def codes_per_function(self) -> np.ndarray:
        highest = np.fmax.reduceat(self.values, self.starts).astype(float) - CATEGORY_BASE
        return np.nan_to_num(highest + 1).clip(0, CATEGORY_BASE).astype(int)

    def validate(self, columns: int) -> None:
        kinds = [(part.dtype, part.ndim) for part in (self.layout, self.edges, self.values)]
        if kinds != [(np.int64, 2), (np.int64, 1), (np.float32, 1)]:
            raise ValueError("the step functions have the wrong types")
        column, count = self.layout.T
        is_whole = count.min() >= 2 and count.sum(dtype=object) == len(self.edges) == len(
            self.values
        )
        if not is_whole or column.min() < 0 or column.max() >= columns:
            raise ValueError("the step functions do not fit their layout")
        falls = 1 + np.flatnonzero(self.edges[1:] < self.edges[:-1])
        if np.any(self.edges[self.starts] != LOWEST_KEY) or np.any(falls != self.starts[1:]):
            raise ValueError("the step functions have edges out of order")
