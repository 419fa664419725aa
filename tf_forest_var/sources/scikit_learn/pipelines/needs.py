"""What the trees need from each column, at some point along a pipeline.

Folding starts at the trees, and carries these functions back through one step after another.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from forest_var.trees.schema import NONE_CATEGORY, word_of
from tf_forest_var.sources.boosters.columns import are_numbers
from tf_forest_var.trees.steps import Steps


@dataclasses.dataclass(frozen=True)
class Lookup:
    """A function of a column of categories."""

    column: int
    categories: Sequence[object]
    values: np.ndarray  # float32: for each category
    other: float
    missing: float  # For NaN.
    none: float | None = None  # For None, where a step has learnt what to do with that.
    knows_nan: bool = False  # Whether one has learnt so for NaN.
    is_pandas_category: bool = False  # Whether the model needs the column to have that dtype.

    def __call__(self, cells: Sequence[object]) -> np.ndarray:
        known = dict(zip(map(word_of, self.categories), self.values, strict=True))
        return np.array([known.get(word_of(cell), self.other) for cell in cells], np.float32)


type Function = Steps | Lookup
# By the trees' column. The key of a column that only refitting reads is negative.
type Needs = list[tuple[int, Function]]
UNUSED = -1


def constant(column: int, value: float = 0, missing: float = 0) -> Steps:
    return Steps(column, np.empty(0), np.array([value], np.float32), missing)


def of_categories(lookup: Lookup) -> Function:
    """Numbers are read as such, unless None may have to be told from NaN among them."""
    plain = [float(c) if isinstance(c, bool | np.bool_) else c for c in lookup.categories]
    if not are_numbers(plain) or lookup.none is not None:
        return lookup
    return as_steps(dataclasses.replace(lookup, categories=plain))


def _settled(lookup: Lookup) -> Function:
    """A pipeline that knows one kind of empty cell gets that kind for any."""
    if lookup.none is None:
        return lookup
    if not lookup.knows_nan:
        settled = dataclasses.replace(lookup, missing=lookup.none)
        return as_steps(settled) if are_numbers(lookup.categories) else settled
    values = np.append(lookup.values, np.float32(lookup.none))
    categories = [*lookup.categories, NONE_CATEGORY]
    return dataclasses.replace(lookup, categories=categories, values=values)


def with_none_settled(needs: Needs) -> Needs:
    return [(key, _settled(f) if isinstance(f, Lookup) else f) for key, f in needs]


def as_steps(function: Function) -> Steps:
    if isinstance(function, Steps):
        return function
    if not are_numbers(function.categories):
        raise ValueError(
            f"model reads a column both as numbers and as text, like {function.categories[0]!r}."
        )
    steps = Steps.of_numbers(function.column, function.categories, function.values, function.other)
    return dataclasses.replace(steps, missing=function.missing)


def at(function: Function, cells: Sequence[object]) -> np.ndarray:
    """Its values for cells that are not empty."""
    if isinstance(function, Lookup):
        return function(cells)
    if not len(function.edges):
        return np.full(len(cells), function.values[0])
    return function(np.array(cells, float))


def moved(needs: Needs, columns: Sequence[int] | np.ndarray) -> Needs:
    return [(key, dataclasses.replace(f, column=int(columns[f.column]))) for key, f in needs]
