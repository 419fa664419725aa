"""The numbers that a walk looks up in each leaf."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from forest_var.types import Array


@dataclasses.dataclass(frozen=True)
class LeafTable:
    """Names the columns of a `[leaves, width]` matrix.

    The ops read columns in pairs. Each pair of names takes two columns for each target, with
    the first target's pair first.
    """

    pairs: tuple[tuple[str, str], ...]

    def width(self, targets: int) -> int:
        return 2 * len(self.pairs) * targets

    def join(self, **columns: np.ndarray) -> np.ndarray:
        """Makes the matrix from `[leaves, targets]` arrays."""
        leaves, targets = next(iter(columns.values())).shape
        matrix = np.empty((leaves, self.width(targets)))
        for name in self.names:
            matrix[:, self.place(name, targets)] = columns[name]
        return matrix

    @property
    def names(self) -> Sequence[str]:
        return [name for pair in self.pairs for name in pair]

    def place(self, name: str, targets: int) -> slice:
        pair, side = divmod(self.names.index(name), 2)
        return slice(2 * pair * targets + side, 2 * (pair + 1) * targets, 2)

    def column(self, matrix: Array, name: str, targets: int) -> Array:
        """`[rows, targets]`, from the matrix or from its means over the trees."""
        return matrix[:, self.place(name, targets)]


# Every table that is walked begins with these.
EXACT = LeafTable((("prediction", "variance"),))
