"""Recovers which training rows each tree drew, and proves it against the model's leaves."""

import dataclasses

import numpy as np

from tf_forest_var.imported import ImportedForest
from tf_forest_var.moments import Moments
from tf_forest_var.rows import Rows

_TREES_TO_PROVE = 4


class NotTheTrainingSet(ValueError):
    def __init__(self, forest: ImportedForest, finding: str) -> None:
        super().__init__(
            f"x and y are not the forest's training set in its order: {finding}. Pass the rows "
            f"and any sample_weight exactly as they were trained on.{forest.source.bag_advice}"
        )


@dataclasses.dataclass(frozen=True)
class Bags:
    draws: np.ndarray  # [trees, rows]: how often each tree drew each row
    row_weights: np.ndarray | None

    def weights(self, trees: range) -> np.ndarray:
        draws = self.draws[trees.start : trees.stop].astype(np.float64)
        return draws if self.row_weights is None else draws * self.row_weights


def _count_draws(forest: ImportedForest, rows: int) -> np.ndarray:
    drawn_rows = forest.source.drawn_rows(rows)
    if drawn_rows is None:
        raise NotTheTrainingSet(forest, f"it did not have {rows} rows")
    draws = np.zeros((forest.routing.num_trees, rows), np.uint8)
    for tree, drawn in enumerate(drawn_rows):
        counts = np.bincount(drawn, minlength=rows)
        if counts.max() > np.iinfo(draws.dtype).max:
            draws = draws.astype(np.uint32)
        draws[tree] = counts
    return draws


def in_bag_moments(forest: ImportedForest, rows: Rows, bags: Bags, trees: range) -> Moments:
    """The moments of the trees' own draws, which must be those that the model recorded."""
    routing = forest.routing
    moments = routing.moments(rows.x, rows.y, bags.weights(trees), trees)
    leaves = routing.leaves_of(trees)
    # YDF sums in float32 here and there.
    if not np.allclose(moments.count, forest.leaf_weights[leaves], rtol=1e-4, atol=0):
        raise NotTheTrainingSet(forest, "the leaves get other rows than they did in training")
    values = routing.leaf_values[leaves]
    tolerance = 1e-4 * np.ptp(rows.y, axis=0) + 1e-6 * np.abs(rows.y).max(axis=0)
    if forest.source.leaves_hold_means and np.any(
        abs(moments.mean_or(values) - values) > tolerance
    ):
        raise NotTheTrainingSet(forest, "y does not give the leaves the values that they have")
    return moments


def recover_bags(forest: ImportedForest, rows: Rows) -> Bags:
    bags = Bags(_count_draws(forest, len(rows)), rows.weights)
    first_trees = range(min(_TREES_TO_PROVE, forest.routing.num_trees))
    try:
        in_bag_moments(forest, rows, bags, first_trees)
    except NotTheTrainingSet:
        if rows.weights is None:
            raise
        # Some libraries spend the weights on the draw, and do not apply them again.
        bags = Bags(bags.draws, None)
        in_bag_moments(forest, rows, bags, first_trees)
    return bags
