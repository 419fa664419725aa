"""The values that a target can take, and the rounding of quantiles to them.

The curves give a continuous value. A value inside a cell becomes that cell's own, which makes a
point mass: a floor, a cap, a value that many rows share, or each of a few distinct values.
"""

from typing import Annotated, NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.trees.target_transform import FAR
from forest_var.types import Array

CELLS = 64


class Support(NamedTuple):
    starts: Annotated[Array, CELLS]  # Rising. The first cell is the floor, and the last the cap.
    ends: Annotated[Array, CELLS]
    values: Annotated[Array, CELLS]
    is_whole: Annotated[Array, 1]  # Whether values outside the cells are rounded to whole numbers.

    @classmethod
    def of_cells(cls, cells: list[tuple[float, float, float]], is_whole: bool) -> "Support":
        padded = np.array(cells + cells[-1:] * (CELLS - len(cells)))
        return cls._make([*padded.clip(-FAR, FAR).T.copy(), np.array([float(is_whole)])])

    @classmethod
    def unbounded(cls) -> "Support":
        return cls.of_cells([(-FAR, -FAR, -FAR), (FAR, FAR, FAR)], False)

    @property
    def low(self) -> Array:
        return self.values[0]

    @property
    def high(self) -> Array:
        return self.values[-1]

    def rounded(self, continuous: Array) -> Array:
        xp = namespace_of(continuous)
        clipped = xp.clip(continuous, self.low, self.high)
        values = xp.where(self.is_whole > 0, xp.rint(clipped), clipped)

        def to_inner_cells() -> Array:
            cell = xp.minimum(xp.searchsorted(self.ends, clipped), CELLS - 1)
            start, value = (xp.take(v, cell, axis=0) for v in (self.starts, self.values))
            return xp.where(clipped >= start, value, values)

        # Most targets have none, and the search would take as long as all the curves.
        return xp.choose(self.starts[1] < self.high, to_inner_cells, lambda: values)

    def greatest_at_most(self, thresholds: Array) -> Array:
        """The greatest continuous value that is rounded to each threshold or less."""
        xp, far = namespace_of(thresholds), np.array([FAR])
        clipped = xp.clip(thresholds, -FAR, FAR)
        halfway = xp.where(self.is_whole > 0, xp.floor(clipped) + 0.5, clipped)
        # It lies between the last cell whose value is at most the threshold, and the next.
        after = xp.searchsorted(self.values, clipped, side="right")
        least = xp.take(xp.concat([-far, self.ends], axis=0), after, axis=0)
        most = xp.take(xp.concat([self.starts, far], axis=0), after, axis=0)
        return xp.maximum(least, xp.minimum(halfway, most))
