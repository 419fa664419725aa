"""Finds the values of each column that `out_of_range` takes for ordinary ones."""

from typing import NamedTuple

import numpy as np

from forest_var.model.noise_trees import UNSEEN, WIDTH
from forest_var.trees.ensemble import Ensemble
from forest_var.trees.schema import CATEGORY_BASE, Schema
from forest_var.trees.target_transform import FAR
from tf_forest_var.data.extremes import extremes_of
from tf_forest_var.fitting.noise.segments import Segments
from tf_forest_var.fitting.noise.small_trees import Tree

_FLAGGED = 0.005  # The share of ordinary rows that may be.
_TAIL_ROWS = 10
_CELLS_FOR_TAILS = 1 << 18


class Limits(NamedTuple):
    table: np.ndarray  # That of `NoiseTrees`.
    trees: list[Tree]  # For the columns whose known categories have gaps.


def _margins(x: np.ndarray, rows: int) -> np.ndarray:
    """`[columns, 2]`. A new row passes each extreme of n rows with a chance of 1 / n.

    Where those chances add up to too much, each limit moves out by a multiple of the mean distance
    between its outermost values, which is enough for a tail as heavy as a square law.
    """
    if (excess := 2 * x.shape[1] / rows / _FLAGGED) <= 1:
        return np.zeros((x.shape[1], 2))
    some = x[:: 1 + len(x) // max(_CELLS_FOR_TAILS // x.shape[1], 256)].astype(float)
    some[np.isinf(some)] = np.nan
    tails = np.stack([np.sort(side * some, axis=0)[: _TAIL_ROWS + 1] for side in (1, -1)], axis=-1)
    distances = np.nan_to_num(np.fmax.reduce(tails) - tails).sum(axis=0)
    return 3 * (np.sqrt(excess) - 1) * distances / _TAIL_ROWS


def _coded_categories(ensemble: Ensemble) -> dict[int, np.ndarray]:
    """The columns of numbers that the model reads as categories, and those that it names."""
    found: dict[int, np.ndarray] = {}
    if not (steps := ensemble.steps):
        return found
    for function, values in enumerate(np.split(steps.values, steps.starts[1:])):
        values = np.nan_to_num(values[1:].astype(float), nan=-FAR, neginf=-FAR)
        if len(values) > 2 and np.diff(values).min() < 0 < np.diff(values).max():
            edges = steps.thresholds_of(function, ensemble.schema.dtype)
            column, named = steps.layout[function, 0], np.ceil(edges[values[1:] != values[-1]])
            found[column] = np.append(found.get(column, []), named)
    return found


def _look_like_codes(distinct: np.ndarray, counts: np.ndarray) -> bool:
    are_whole = np.all((np.floor(distinct) == distinct) & (abs(distinct) < 2**24))
    return bool(are_whole and np.sum(counts == 1) <= 0.01 * counts.sum())


def limits_of(
    x: np.ndarray,
    schema: Schema,
    ensemble: Ensemble,
    adapted: np.ndarray | None,
    rows: int,
    is_whole: bool,
) -> Limits:
    """`adapted` has the `Extremes` of `rows` rows. `is_whole` says that x has all of those."""
    extremes, own = extremes_of(x), ensemble.schema.num_columns
    if adapted is not None:
        extremes[:own] = np.maximum(extremes[:own], adapted)
    table = extremes + np.c_[_margins(x, max(rows, len(x))), np.zeros(len(extremes))]
    table, trees, coded = table.clip(-FAR, FAR) * [-1, 1, 1], [], _coded_categories(ensemble)
    for column, words in enumerate(schema.column_categories):
        if not words and column not in coded:
            continue
        known, counts = np.unique_counts(x[:, column][~np.isnan(x[:, column])])
        is_partial = column < own and not is_whole
        if words:
            # Some models give their rarest categories the code of unknown ones.
            was_known = not is_partial or (
                adapted is not None and -adapted[column, 0] == CATEGORY_BASE
            )
            known = known[(known > CATEGORY_BASE) | (was_known & (counts > _FLAGGED * len(x)))]
            last = max(CATEGORY_BASE + words.missing_code - 1, extremes[column, 1])
            known = np.union1d(known, np.arange(CATEGORY_BASE + 1, last + 1) if is_partial else [])
        elif _look_like_codes(known, counts):
            known = np.union1d(known, coded[column] if is_partial else [])
        else:
            continue
        if len(known) and known[-1] - known[0] == len(known) - 1:
            table[column, :2] = known[[0, -1]]
        elif len(known):
            table[column, :2] = -FAR, FAR
            segments = Segments(column, known.astype(np.float32), np.empty(0, np.float32))
            is_unseen = np.arange(segments.size) == len(known)
            trees.append(segments.tree(np.outer(is_unseen, np.arange(WIDTH) == UNSEEN - WIDTH)))
    table[list(schema.ignored)] = -FAR, FAR, 1
    return Limits(table, trees)
