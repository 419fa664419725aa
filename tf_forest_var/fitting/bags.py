"""Recovers which training rows each tree drew, and proves it against the model's leaves."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from forest_var.model.moments import Moments
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.sources.base import Source
from tf_forest_var.wrappers.tensors import shared

_TREES_TO_TRY = 2  # A wrong candidate fails on these, before the other trees' rows are drawn.
_OTHER_Y = "y does not reproduce the values stored in the leaves"


class BagsNotRecovered(ValueError):
    def __init__(self, source: Source, finding: str) -> None:
        super().__init__(
            f"The trees' bootstrap samples cannot be reproduced from x and y: {finding}. Either x "
            "and y are not the forest's training set in its order, or the trees were not all "
            "trained on the same rows, as after a warm start. Pass the rows and any sample_weight "
            f"exactly as they were passed for training.{source.bag_advice}"
        )
        self.finding = finding


@dataclasses.dataclass(frozen=True)
class Bags:
    draws: np.ndarray  # [trees, rows]: how often each tree drew each row
    row_weights: np.ndarray | None
    moments: Moments  # Of each tree's own draws.

    def weights(self, trees: range) -> np.ndarray:
        return _weights(self.draws[trees.start : trees.stop], self.row_weights)


def _weights(draws: np.ndarray, row_weights: np.ndarray | None) -> np.ndarray:
    return draws.astype(np.float64) if row_weights is None else draws * row_weights


def _count_draws(drawn_rows: Iterable[np.ndarray], rows: int) -> list[np.ndarray]:
    counts = (np.bincount(drawn, minlength=rows) for drawn in drawn_rows)
    return [count.astype(np.min_scalar_type(count.max())) for count in counts]


def _proven_moments(
    engine: Walker, source: Source, rows: Rows, weights: np.ndarray, trees: range
) -> Moments:
    """The moments of the trees' draws, which must be those that the model recorded."""
    moments, leaves = engine.moments(rows.x, rows.y, weights, trees), engine.leaves_of(trees)
    recorded = source.leaf_weights[leaves]
    # YDF sums in float32 here and there.
    if np.any(abs(moments.count - recorded) > 1e-4 * recorded):
        raise BagsNotRecovered(source, "the row counts of the leaves differ from those in training")
    values = engine.ensemble.leaf_values[leaves]
    tolerance = 1e-4 * np.ptp(rows.y, axis=0) + 1e-6 * np.abs(rows.y).max(axis=0)
    if source.leaves_hold_means and np.any(abs(moments.mean_or(values) - values) > tolerance):
        raise BagsNotRecovered(source, _OTHER_Y)
    return moments


def _candidates(source: Source, rows: int) -> Iterator[Iterable[np.ndarray]]:
    try:
        yield from source.candidate_bags(rows)
    except Exception as error:  # Each library says in its own way that it cannot tell.
        raise BagsNotRecovered(source, f"the model's library cannot give them ({error})") from error


def recover_bags(engine: Walker, source: Source, rows: Rows) -> Bags:
    rows = dataclasses.replace(rows, x=shared(rows.x))  # It is walked many times.
    failure = BagsNotRecovered(source, f"the forest was not trained on {len(rows):,} rows")
    for candidate in map(iter, _candidates(source, len(rows))):
        first = _count_draws(itertools.islice(candidate, _TREES_TO_TRY), len(rows))
        # Some libraries spend the weights on the draw, and do not apply them again.
        for row_weights in [None] if rows.weights is None else [rows.weights, None]:
            try:
                weights = _weights(np.stack(first), row_weights)
                _proven_moments(engine, source, rows, weights, range(len(first)))
            except BagsNotRecovered as mismatch:
                failure = failure if failure.finding == _OTHER_Y else mismatch
                continue
            draws = np.stack(first + _count_draws(candidate, len(rows)))
            parts = [
                _proven_moments(
                    engine, source, rows, _weights(draws[t.start : t.stop], row_weights), t
                )
                for t in engine.tree_ranges(len(rows), cells=1 << 20)
            ]
            return Bags(draws, row_weights, Moments.concatenate(parts))
    raise failure
