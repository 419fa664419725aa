"""Step functions, which stand between the encoded columns and the float32 walk.

Trees only ask on which side of their thresholds a value lies. So its rank among them takes it to
the same leaves, whatever its own precision.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from forest_var.trees.schema import CATEGORY_BASE
from forest_var.trees.step_table import LOWEST_KEY, StepTable, ordered


def above(values: np.ndarray | float) -> np.ndarray:
    """x > value is x >= this. Nothing lies above infinity, hence NaN."""
    return np.where(values == np.inf, np.nan, np.nextafter(values, np.inf))


def rounded_up(values: np.ndarray, dtype: type | str) -> np.ndarray:
    """For an x of `dtype`, x >= value is x >= this."""
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
        return np.where(
            nearest < values, np.nextafter(nearest, nearest.dtype.type(np.inf)), nearest
        )


def as_code(numbers: np.ndarray) -> np.ndarray:
    """Floats in the order of the numbers, whose low bits are those numbers."""
    return (np.float32(CATEGORY_BASE).view(np.int32) + numbers).astype(np.int32).view(np.float32)


@dataclasses.dataclass(frozen=True)
class Steps:
    """A function of one encoded column."""

    column: int
    edges: np.ndarray  # float64, never falling
    values: np.ndarray  # float32: below the first edge, and then from each edge on
    missing: float = np.nan  # Its value for NaN.

    @classmethod
    def of_ranges(
        cls, column: int, starts: np.ndarray, ends: np.ndarray, values: np.ndarray, other: float
    ) -> "Steps":
        """Has each value from its start to just before its end, and `other` between them."""
        by_edge = np.append(other, np.c_[values, np.full(len(values), other)])
        return cls(column, np.c_[starts, ends].ravel().astype(float), by_edge.astype(np.float32))

    @classmethod
    def of_numbers(
        cls, column: int, numbers: Sequence[object], values: np.ndarray, other: float
    ) -> "Steps":
        """Has a value at each of these numbers, and `other` at all the rest."""
        order = np.argsort(points := np.array(numbers, float))
        return cls.of_ranges(column, points[order], above(points[order]), values[order], other)

    @classmethod
    def of_codes(cls, column: int, values: np.ndarray) -> "Steps":
        """Has a value for each code of a column of categories."""
        edges = as_code(np.arange(1, len(values))).astype(float)
        return cls(column, edges, values.astype(np.float32))

    def __call__(self, x: np.ndarray | float) -> np.ndarray:
        found = self.values[np.searchsorted(self.edges, x, side="right")]
        return np.where(np.isnan(x), np.float32(self.missing), found)

    def after(self, first: "Steps") -> "Steps":
        return Steps(first.column, first.edges, self(first.values), float(self(first.missing)))

    def with_range(self, start: float, end: float, value: float) -> "Steps":
        """Has this value from `start` to just before `end`."""
        edges = np.union1d(self.edges, [start, end])
        values = np.where((start <= edges) & (edges < end), np.float32(value), self(edges))
        return Steps(self.column, edges, np.append(self.values[:1], values), self.missing)

    def after_rounding_to(self, dtype: type | str) -> "Steps":
        """This function of a float64 value that is first rounded to the nearest of `dtype`."""
        if np.dtype(dtype) == np.float64:
            return self
        upper, beyond = rounded_up(self.edges, dtype), 2.0 ** np.finfo(dtype).maxexp
        with np.errstate(over="ignore"):
            ends = np.array([np.nextafter(upper, upper.dtype.type(-np.inf)), upper], float)
            middle = ends.clip(-beyond, beyond).mean(axis=0)
            least = np.where(middle.astype(dtype) >= upper, middle, above(middle))
        return dataclasses.replace(self, edges=np.where(upper == -np.inf, -np.inf, least))

    def simplified(self) -> "Steps":
        """The same function, without the edges at which nothing changes."""
        edges = np.unique(self.edges)
        values = np.append(self.values[:1], self(edges))
        changes = np.diff(values.view(np.int32)) != 0
        return Steps(self.column, edges[changes], values[np.append(True, changes)], self.missing)


def step_table(functions: Sequence[Steps], dtype: str) -> StepTable:
    functions = [function.simplified() for function in functions]

    def keys(function: Steps) -> np.ndarray:
        edges = rounded_up(function.edges, dtype)
        edges[edges == 0] = -0.0
        return np.concatenate([[LOWEST_KEY, LOWEST_KEY + 1], ordered(edges)], dtype=np.int64)

    return StepTable(
        np.array([[f.column, len(f.edges) + 2] for f in functions], np.int64),
        np.concatenate([keys(function) for function in functions]),
        np.concatenate([np.append(np.float32(f.missing), f.values) for f in functions]),
    )
