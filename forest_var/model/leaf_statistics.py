"""The exact variance, by the law of total variance.

variance(x) = mean over trees of Var(y | leaf(x)) + variance over trees of prediction(x)

`Moments.variance` gives each leaf's Var(y | leaf), and the walk takes both terms from `table`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from forest_var.model.leaf_table import EXACT
from forest_var.model.moments import Moments
from forest_var.model.tables import Part, table
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.packed_forest import tree_runs


class RowRecord(NamedTuple):
    """What is known of the rows behind a set of moments."""

    rows: int = 0
    rows_with_weight: int = 0
    in_bag: int = False  # Each tree saw its own draws, and not every row.
    has_training_set: int = 0  # 1 if they include the model's training set, 2 if they are just it.


@dataclasses.dataclass(frozen=True, eq=False)
class LeafStatistics(Part):
    # The fields of `Moments`.
    count: np.ndarray = table("count", np.float64, "leaves", can_be_negative=False)
    mean: np.ndarray = table("mean", np.float64, "leaves", "targets")
    deviations: np.ndarray = table(
        "deviations", np.float64, "leaves", "targets", can_be_negative=False
    )
    # The lowest hashes of the rows, by which calibrate recognises them.
    sketch: np.ndarray = table("row_sketch", np.int64, None)
    record: np.ndarray = table("row_record", np.int64, len(RowRecord()), can_be_negative=False)
    table: np.ndarray = table("leaf_table", np.float64, "leaves", None, is_stored=False)  # `EXACT`

    @property
    def moments(self) -> Moments:
        return Moments(self.count, self.mean, self.deviations)


def exact_table(trees: Trees, moments: Moments, ddof: float, shrinkage: float) -> np.ndarray:
    all_offsets = trees.with_leaves(len(moments.count)).leaf_offsets
    result = np.empty((all_offsets[-1], EXACT.width(moments.targets)))
    for run in tree_runs(all_offsets):
        leaves = slice(all_offsets[run.start], all_offsets[run.stop])
        part, offsets = moments[leaves], all_offsets[run.start : run.stop + 1] - leaves.start
        if isinstance(trees, Ensemble):
            prediction = trees.leaf_values[leaves]
        else:
            prediction = part.mean_or(part.tree_means(offsets))
        variance = part.variance(offsets, ddof, shrinkage)
        result[leaves] = EXACT.join(prediction=prediction, variance=variance)
    return result
