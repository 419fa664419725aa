"""A trained model, in the form that is walked and stored."""

import dataclasses
import functools
import zlib

import numpy as np
from numpy.typing import ArrayLike

from forest_var import limits
from forest_var.trees.aggregation import Aggregation
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.schema import Schema
from forest_var.trees.step_table import StepTable

_USUAL_TREES = 256  # Sizes batches of leaf indices before the number of trees is known.


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    packed: PackedForest
    leaf_values: np.ndarray  # [leaves, targets] float64
    schema: Schema
    steps: StepTable | None  # None where the trees read the encoded columns themselves.
    aggregation: Aggregation
    training_rows: int  # As far as the model shows; 0 where it does not.
    origin: str = ""  # The kind of model that it came from, for people to read.

    @functools.cached_property
    def leaf_offsets(self) -> np.ndarray:
        """Each tree's first row in the tables of leaves, and then their length."""
        return self.packed.leaf_offsets

    @property
    def targets(self) -> int:
        return self.leaf_values.shape[1]

    @property
    def has_variances(self) -> bool:
        """Whether each target has trees that each predict it, in its own units."""
        return not (self.aggregation.is_boosted or self.schema.transforms)

    def walked_codes(self) -> np.ndarray:
        """For each column that the trees read, its number of category codes."""
        return self.steps.codes_per_function() if self.steps else self.schema.codes_per_column()

    @property
    def is_told_by_splits(self) -> bool:
        """Where targets may have trees of their own, one model's leaf values have several forms."""
        return self.targets > 1 and not self.aggregation.is_one_forest

    @functools.cached_property
    def fingerprint(self) -> int:
        """Ties stored statistics to their trees, so it must not change between releases."""
        routing = zlib.crc32(self.packed.words.data)
        for table in vars(self.steps).values() if self.steps else ():
            routing = zlib.crc32(table.data, routing)
        return routing << 31 ^ (0 if self.is_told_by_splits else zlib.crc32(self.leaf_values.data))

    def with_leaves(self, total: int) -> "Ensemble":
        return self


class GivenLeaves:
    """Stands for a forest of which only the leaf indices are known, as `LeafVariance` takes them.

    With one number of leaves for all trees, it has any number of trees until `with_leaves`.
    """

    aggregation = Aggregation()
    has_variances = True
    targets = None

    def __init__(self, num_leaves: ArrayLike) -> None:
        given = np.asarray(num_leaves)
        if given.dtype.kind not in "iu" or given.ndim > 1 or not given.size or given.min() < 1:
            raise ValueError(
                f"num_leaves must be a positive integer, or one per tree, got {num_leaves!r}."
            )
        limits.check_limit("trees", given.size, limits.MAX_TREES)
        limits.check_limit("leaves", int(given.sum(dtype=float)), limits.MAX_LEAF_CELLS)
        self.leaves_per_tree = given.astype(np.int64)
        self.leaf_offsets = np.append(0, self.leaves_per_tree.cumsum())
        self.schema = Schema.of_matrix(given.size if given.ndim else _USUAL_TREES)
        self.fingerprint = zlib.crc32(self.leaf_offsets.data)

    def with_leaves(self, total: int) -> "GivenLeaves":
        """These trees, once statistics have shown how many leaves there are in all."""
        each = self.leaves_per_tree
        return self if each.ndim else GivenLeaves(np.full(total // each, each))


type Trees = Ensemble | GivenLeaves
