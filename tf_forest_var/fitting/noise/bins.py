"""Cuts the columns that noise trees may read into a few bins each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forest_var.trees.schema import CATEGORY_BASE, Schema

BINS = 64
_ROWS_FOR_EDGES = 4096


class Bins(NamedTuple):
    """Bin 0 holds NaN, or the rarer categories."""

    column: int
    starts: np.ndarray  # The least value of each other bin, or its category.
    categories: int  # How many codes the column has, or 0 for numbers.

    @classmethod
    def of(cls, column: int, values: np.ndarray, categories: int) -> "Bins":
        rising = np.sort(values[:: 1 + len(values) // _ROWS_FOR_EDGES])
        distinct, counts = np.unique_counts(rising := rising[~np.isnan(rising)])
        if categories:
            return cls(column, np.sort(distinct[np.argsort(-counts)[: BINS - 1]]), categories)
        if len(distinct) >= BINS:
            distinct = np.unique(rising[np.arange(BINS - 1) * len(rising) // (BINS - 1)])
        return cls(column, np.append(np.float32(-np.inf), np.sort(distinct)[1:]), 0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        found = self.starts.searchsorted(values, "right")
        is_inside = self.starts[found - 1] == values if self.categories else ~np.isnan(values)
        return found * is_inside

    def test(self, cut: int) -> float | np.ndarray:
        """That of the split which sets apart the bins above `cut`, or that one category."""
        if not self.categories:
            return float(self.starts[cut])
        return np.arange(self.categories) == self.starts[cut - 1] - CATEGORY_BASE


def bins_of(x: np.ndarray, schema: Schema, columns: Sequence[int]) -> list[Bins]:
    codes = schema.codes_per_column()
    return [Bins.of(column, x[:, column], codes[column]) for column in columns]


def binned(x: np.ndarray, bins: Sequence[Bins]) -> np.ndarray:
    """`[rows, columns]`"""
    return np.stack([each(x[:, each.column]) for each in bins], axis=1, dtype=np.int32)
