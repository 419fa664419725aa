"""Lets the served arithmetic be written once, for NumPy and for other array libraries.

A function asks for the namespace of its input, and calls NumPy's functions on that. It must not
change an array in place.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from forest_var.types import Array


class Namespace:
    """NumPy itself, and a few functions that a graph must provide in its own way."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return getattr(np, name)

    def relu6(self, values: Array) -> Array:
        return np.minimum(np.maximum(values, 0.0), 6.0)

    def erfc(self, values: Array) -> Array:
        return np.vectorize(math.erfc, [float])(values)

    def count_at_most(self, rising: Array, values: Array) -> Array:
        """For each row's values, how many of that row of `rising` are no greater."""
        return np.sum(np.transpose(rising)[:, :, None] <= values, axis=0)

    def take_by_row(self, table: Array, places: Array) -> Array:
        """For each row's places, the values there in that row of `table`."""
        shape = self.shape(table)
        flat = self.arange(shape[0])[:, None] * shape[1] + places
        return self.take(self.reshape(table, [-1]), flat, axis=0)

    def with_shape(self, values: Array, shape: Sequence[int | None]) -> Array:
        """Tells a graph the sizes that it cannot infer."""
        return values

    def choose[T](self, flag: Array, if_set: Callable[[], T], otherwise: Callable[[], T]) -> T:
        """Computes only one of the two. `flag` has one element."""
        return if_set() if flag else otherwise()

    def checked(self, values: Array, is_bad: Array, rule: str) -> Array:
        """Returns the values, or refuses the first bad one."""
        if is_bad.any():
            place = f" at {np.argwhere(is_bad)[0].tolist()}" * (values.ndim == 2)
            raise ValueError(f"{rule}, got {values[is_bad][0]}{place}.")
        return values

    def in_row_blocks(
        self, work: Callable[..., Sequence[Array]], arrays: Sequence[Array], block_rows: int
    ) -> Sequence[Array]:
        """Bounds the memory of `work`. Its arguments and results all have the rows first."""
        if (rows := arrays[0].shape[0]) <= block_rows:
            return work(*arrays)
        starts = range(0, rows, block_rows)
        parts = [work(*(array[start : start + block_rows] for array in arrays)) for start in starts]
        return [self.concat(blocks, axis=0) for blocks in zip(*parts, strict=True)]


_NUMPY = Namespace()


@functools.singledispatch
def namespace_of(array: object) -> Namespace:
    return _NUMPY


def stacked(by_target: Sequence[Array]) -> Array:
    """Several targets add a last axis, and one does not."""
    first = by_target[0]
    return first if len(by_target) == 1 else namespace_of(first).stack(by_target, axis=-1)


def unstacked(values: Array, targets: int) -> Sequence[Array]:
    return [values] if targets == 1 else list(namespace_of(values).unstack(values, axis=-1))
