"""Reads the trees of a YDF model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_forest_var.extras import import_extra
from tf_forest_var.forest import Forest, Projection
from tf_forest_var.schema import Schema

ydf = import_extra("ydf", "ydf")


class NodeReader:
    def __init__(self, data_spec: Any, column_of: Mapping[int, int], schema: Schema) -> None:
        """`column_of` maps the columns of the data spec to those of the schema."""
        self._column_of = column_of
        self._codes = schema.codes_per_column().tolist()
        self._boundaries = [list(c.discretized_numerical.boundaries) for c in data_spec.columns]

    def read_tree(self, tree: Any) -> Forest:
        # Depth first and negative child first, which is how YDF numbers leaves.
        splits: list[tuple] = []
        leaves: list[tuple] = []
        positive_child: dict[int, int] = {}
        sets: dict[int, np.ndarray] = {}
        projections: dict[int, Projection] = {}
        leaf_type, plain_type = ydf.tree.Leaf, ydf.tree.NumericalHigherThanCondition
        column_of, pending, count = self._column_of, [(tree.root, -1)], 0
        while pending:
            node, parent = pending.pop()
            positive_child[parent] = count
            while type(node) is not leaf_type:
                test = node.condition
                if type(test) is plain_type:
                    splits.append((count, column_of[test.attribute], test.threshold, test.missing))
                else:
                    splits.append((count, *self._read_other(test, count, sets, projections)))
                pending.append((node.pos_child, count))
                node, count = node.neg_child, count + 1
            leaves.append((node.value.value, node.value.num_examples))
            count += 1

        table, leaf_table = np.array(splits, np.float64).reshape(-1, 4), np.array(leaves)
        at = table[:, 0].astype(np.int32)
        children = np.full((count, 2), -1, np.int32)
        children[at, 0] = at + 1
        children[at, 1] = [positive_child[split] for split in at.tolist()]
        fields = np.zeros((count, 3))
        fields[at] = table[:, 1:]
        return Forest(
            roots=np.zeros(1, np.int32),
            children=children,
            column=fields[:, 0].astype(np.int32),
            threshold=fields[:, 1].astype(np.float32),
            missing_is_positive=fields[:, 2] != 0,
            leaf_values=leaf_table[:, :1],
            leaf_weights=leaf_table[:, 1],
            category_sets=sets,
            projections=projections,
        )

    def _read_other(self, test: Any, node: int, sets: dict, projections: dict) -> tuple:
        """Returns the column, the threshold and whether a missing value is positive."""
        if isinstance(test, ydf.tree.NumericalSparseObliqueCondition):
            columns = np.array([self._column_of[a] for a in test.attributes], np.int32)
            replacements = list(test.na_replacements) or [np.nan] * len(columns)
            weights = np.array(list(test.weights), np.float32)
            projections[node] = Projection(columns, weights, np.array(replacements, np.float32))
            return columns[0], test.threshold, test.missing

        column = self._column_of[test.attribute]
        if isinstance(test, ydf.tree.DiscretizedNumericalHigherThanCondition):
            return column, self._boundaries[test.attribute][test.threshold_idx - 1], test.missing
        if isinstance(test, ydf.tree.IsTrueCondition):
            return column, 0.5, test.missing
        if isinstance(test, ydf.tree.CategoricalIsInCondition):
            members, missing = list(test.mask), test.missing
        elif isinstance(test, ydf.tree.IsMissingInCondition):
            members, missing = [], True
        else:
            raise ValueError(
                f"model has a {type(test).__name__}, which cannot be walked. Pass its leaf indices "
                "to LeafVariance instead."
            )
        if self._codes[column]:
            flags = sets[node] = np.zeros(self._codes[column], bool)
            flags[members], flags[-1] = True, missing
        return column, np.nan, missing
