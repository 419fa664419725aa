"""Recovers which training rows each tree drew, and proves it against the model's leaves."""

import dataclasses
import itertools
from collections.abc import Iterable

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


def _count_draws(drawn_rows: Iterable[np.ndarray], rows: int) -> list[np.ndarray]:
    counts = (np.bincount(drawn, minlength=rows) for drawn in drawn_rows)
    return [count.astype(np.min_scalar_type(count.max())) for count in counts]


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
    drawn_rows = forest.source.drawn_rows(len(rows))
    if drawn_rows is None:
        raise NotTheTrainingSet(forest, f"it did not have {len(rows)} rows")
    drawn_rows = iter(drawn_rows)
    first = _count_draws(itertools.islice(drawn_rows, _TREES_TO_PROVE), len(rows))
    weights = rows.weights
    try:
        in_bag_moments(forest, rows, Bags(np.stack(first), weights), range(len(first)))
    except NotTheTrainingSet:
        if weights is None:
            raise
        # Some libraries spend the weights on the draw, and do not apply them again.
        weights = None
        in_bag_moments(forest, rows, Bags(np.stack(first), None), range(len(first)))
    return Bags(np.stack(first + _count_draws(drawn_rows, len(rows))), weights)
