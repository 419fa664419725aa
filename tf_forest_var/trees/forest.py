"""The neutral description of a forest, which every importer produces."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from forest_var.trees.aggregation import Aggregation
from tf_forest_var.trees.steps import Steps


@dataclasses.dataclass(frozen=True)
class Projection:
    """The float32 dot product of an oblique split, summed in the order given."""

    columns: np.ndarray
    weights: np.ndarray
    replacements: np.ndarray  # Stand in for missing values; NaN where there is none.


@dataclasses.dataclass(frozen=True)
class Forest:
    """Binary trees over the columns of an encoded feature matrix, or over `steps` of them.

    The nodes of all trees share one index space, each tree's run starting at its root. A
    split takes its positive child when its column (or projection) is >= its threshold, or
    when its column's category is in its set. No number passes a NaN threshold. Leaves are
    numbered in the order of their nodes.
    """

    roots: np.ndarray  # [trees]
    children: np.ndarray  # [nodes, 2]: negative, positive; -1 at a leaf
    column: np.ndarray  # [nodes]
    threshold: np.ndarray  # [nodes] float32, or float64 until it is `ranked`
    missing_is_positive: np.ndarray  # [nodes] bool
    leaf_values: np.ndarray  # [leaves, targets]: each tree's own prediction
    leaf_weights: np.ndarray  # [leaves]: the training weight that the source recorded
    # By node: one flag per category code.
    category_sets: Mapping[int, np.ndarray] = dataclasses.field(default_factory=dict)
    projections: Mapping[int, Projection] = dataclasses.field(default_factory=dict)
    steps: tuple[Steps, ...] = ()
    aggregation: Aggregation = dataclasses.field(default_factory=Aggregation)

    @property
    def is_leaf(self) -> np.ndarray:
        return self.children[:, 0] < 0

    @property
    def depth(self) -> int:
        """The most splits on any path."""
        depth, level = -1, self.roots
        while len(level):
            children = self.children[level].ravel()
            depth, level = depth + 1, children[children >= 0]
        return depth

    def summed(self, base: float | np.ndarray, link: str) -> "Forest":
        """The booster that adds these trees to a base score."""
        values = base + len(self.roots) * self.leaf_values.astype(np.float64)
        return dataclasses.replace(self, leaf_values=values, aggregation=Aggregation(True, link))

    @classmethod
    def concatenate(cls, parts: Sequence["Forest"]) -> "Forest":
        starts = np.cumsum([0] + [len(part.children) for part in parts[:-1]]).tolist()
        placed = list(zip(parts, starts, strict=True))

        def joined(field: str) -> np.ndarray:
            return np.concatenate([getattr(part, field) for part in parts])

        return cls(
            roots=np.concatenate([part.roots + at for part, at in placed]),
            children=np.concatenate(
                [np.where(part.children < 0, -1, part.children + at) for part, at in placed]
            ),
            column=joined("column"),
            threshold=joined("threshold"),
            missing_is_positive=joined("missing_is_positive"),
            leaf_values=joined("leaf_values"),
            leaf_weights=joined("leaf_weights"),
            category_sets={n + at: s for p, at in placed for n, s in p.category_sets.items()},
            projections={n + at: s for p, at in placed for n, s in p.projections.items()},
        )
