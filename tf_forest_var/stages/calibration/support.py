"""The values that a target can take, and the rounding of quantiles to them.

The curves give a continuous value. A value inside a cell becomes that cell's own, which makes a
point mass: a floor, a cap, a value that many rows share, or each of a few distinct values.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.util import randomness
from tf_forest_var.util.types import Array

CELLS = 64
FAR = 1e300  # Stands for infinity, since stored values are finite.


class Support(NamedTuple):
    starts: Array  # [CELLS], in rising order. The first cell is the floor, and the last the cap.
    ends: Array
    values: Array
    is_whole: Array  # [1]: whether values outside the cells are rounded to whole numbers.

    @classmethod
    def of_cells(cls, cells: list[tuple[float, float, float]], is_whole: bool) -> "Support":
        padded = np.array(cells + cells[-1:] * (CELLS - len(cells)))
        return cls._make([*padded.clip(-FAR, FAR).T.copy(), np.array([float(is_whole)])])

    @classmethod
    def between(cls, low: float, high: float, is_whole: bool = False) -> "Support":
        return cls.of_cells([(-FAR, low, low), (high, FAR, high)], is_whole)

    @classmethod
    def found_in(cls, y: np.ndarray, limits: tuple[float, float] | None) -> "Support":
        values, counts = np.unique(y, return_counts=True)
        is_whole = bool(np.all(values == values.round()))
        is_common = counts > max(4, 0.01 * len(y))
        if (
            limits is None
            and len(values) <= CELLS
            and counts.min() > 1
            and is_common[[0, -1]].all()
        ):
            # No value was seen only once, so hardly any remain unseen.
            edges = [-FAR, *(values[:-1] + np.diff(values) / 2), FAR]
            return cls.of_cells(list(zip(edges[:-1], edges[1:], values, strict=True)), False)

        floor = values[0] if is_common[0] else 0 if values[0] >= 0 else -FAR
        low, high = limits or (floor, values[-1] if is_common[-1] else FAR)
        if is_whole:
            return cls.between(np.ceil(low), np.floor(high), is_whole)
        cells = [(-FAR, low, low)]
        for atom in values[(counts > max(4, 0.05 * len(y))) & (low < values) & (values < high)]:
            reach = np.quantile(abs(y[y != atom] - atom), 0.02) / 2 if len(values) > 1 else 0
            start, end = max(atom - reach, cells[-1][1]), min(atom + reach, high)
            cells += [(start, end, atom)] if start <= atom else []
        return cls.of_cells([*cells, (high, FAR, high)], False)

    @property
    def low(self) -> Array:
        return self.values[0]

    @property
    def high(self) -> Array:
        return self.values[-1]

    @property
    def is_discrete(self) -> bool:
        has_no_gaps = np.all(self.ends[:-1] >= self.starts[1:])
        return bool((self.is_whole[0] or has_no_gaps) and self.low < self.high)

    def rounded(self, continuous: tf.Tensor) -> tf.Tensor:
        values = tf.where(tf.cast(self.is_whole, tf.bool), tf.math.rint(continuous), continuous)
        values = tf.clip_by_value(values, self.low, self.high)

        def to_inner_cells() -> tf.Tensor:
            flat = tf.reshape(values, [-1])
            cell = tf.searchsorted(self.ends, flat)
            inside = tf.where(
                flat >= tf.gather(self.starts, cell), tf.gather(self.values, cell), flat
            )
            return tf.reshape(inside, tf.shape(values))

        # Most targets have none, and the search would take as long as all the curves.
        return tf.cond(tf.less(self.starts[1], self.high), to_inner_cells, lambda: values)

    def greatest_at_most(self, thresholds: tf.Tensor) -> tf.Tensor:
        """The greatest continuous value that is rounded to each threshold or less."""
        flat = tf.clip_by_value(tf.reshape(thresholds, [-1]), -FAR, FAR)
        flat_or_half = tf.where(tf.cast(self.is_whole, tf.bool), tf.floor(flat) + 0.5, flat)
        # It lies between the last cell whose value is at most the threshold, and the next.
        after = tf.searchsorted(self.values, flat, side="right")
        least = tf.gather(tf.pad(self.ends, [[1, 0]], constant_values=-FAR), after)
        most = tf.gather(tf.pad(self.starts, [[0, 1]], constant_values=FAR), after)
        return tf.reshape(tf.maximum(least, tf.minimum(flat_or_half, most)), tf.shape(thresholds))

    def spread_out(self, y: np.ndarray) -> np.ndarray:
        """A discrete y, each moved at random among the values that round to it."""
        if self.is_whole[0]:
            below = above = np.full(len(y), 0.5)
        else:
            values = np.unique(self.values)
            # Halfway to the neighbours, and at each end as far outward as inward.
            gaps, place = np.pad(np.diff(values) / 2, 1, "edge"), np.searchsorted(values, y)
            below, above = gaps[place], gaps[place + 1]
        return y + randomness.generator().uniform(-below, above)

    def cells_of(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least continuous value that rounds to y or more, and the greatest to y or less."""
        mirrored = Support(-self.ends[::-1], -self.starts[::-1], -self.values[::-1], self.is_whole)
        return -mirrored.greatest_at_most(-y).numpy(), self.greatest_at_most(y).numpy()
