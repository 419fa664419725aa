"""The two-tree approximation of the variance within a leaf.

With μ the mean of y in a row's leaf, a second tree h learns y² / μ. Where both trees have the
same leaves, h·μ − μ² = E[y²] − μ² is the leaf's variance. Where they do not, h's error is
multiplied by μ.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from forest_var.model.tables import Part, table
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.validation import validate


class Tally(NamedTuple):
    """Counts of row-and-tree pairs."""

    pairs: int
    left_out: int
    in_matching_leaves: int


@dataclasses.dataclass(frozen=True, eq=False)
class SecondTrees(Part):
    words: np.ndarray = table("second_forest", np.uint32, None)  # Of a `PackedForest`.
    h: np.ndarray = table("second_values", np.float64, "second leaves", "targets")
    mu: np.ndarray = table("first_means", np.float64, "leaves", "targets")
    tally: np.ndarray = table("second_tally", np.int64, len(Tally._fields))

    @classmethod
    def sizes(cls, trees: Trees, stored: Mapping[str, np.ndarray]) -> dict[str, int]:
        if not isinstance(trees, Ensemble):
            raise ValueError("it has second trees, but no first ones")
        validate(second := PackedForest(stored["second_forest"]), trees.walked_codes())
        if second.num_trees != (first := trees.packed.num_trees):
            raise ValueError(f"it has {second.num_trees} second trees for {first} trees")
        return {"second leaves": second.leaf_offsets[-1]}
