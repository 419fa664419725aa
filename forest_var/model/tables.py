"""Declares the arrays of a fitted model, for storage and for the variables of a layer."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from forest_var.trees.ensemble import Trees


class Table(NamedTuple):
    name: str  # In files and checkpoints.
    dtype: type
    shape: tuple[int | str | None, ...]  # A name is one of `Part.sizes`. None is any size but 0.
    can_be_negative: bool = True
    is_stored: bool = True  # Otherwise it follows from the others.

    def check(self, array: np.ndarray, sizes: Mapping[str, int]) -> None:
        shape = tuple(sizes[size] if isinstance(size, str) else size for size in self.shape)
        fits = array.ndim == len(shape) and all(
            size > 0 if wanted is None else size == wanted
            for size, wanted in zip(array.shape, shape, strict=True)
        )
        if array.dtype != self.dtype or not fits:
            raise ValueError(
                f"{self.name} should be {np.dtype(self.dtype)} of shape {shape}, but is "
                f"{array.dtype} of shape {array.shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{self.name} has a value that is not finite")
        if not self.can_be_negative and array.min() < 0:
            raise ValueError(f"{self.name} has a negative value")


def table(name: str, dtype: type, *shape: int | str | None, **rules: bool) -> np.ndarray:
    """A field of a `Part`."""
    return dataclasses.field(metadata={Table: Table(name, dtype, shape, **rules)})


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Arrays that one step of fitting makes. A model has all of them or none."""

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    @classmethod
    def tables(cls) -> list[Table]:
        return [field.metadata[Table] for field in dataclasses.fields(cls)]

    def arrays(self) -> dict[str, np.ndarray]:
        return {f.metadata[Table].name: getattr(self, f.name) for f in dataclasses.fields(self)}

    @classmethod
    def sizes(cls, trees: Trees, stored: Mapping[str, np.ndarray]) -> dict[str, int]:
        """Those besides "leaves", "trees" and "targets". Raises ValueError for damage."""
        return {}
