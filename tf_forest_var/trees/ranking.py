"""Restates a forest over step functions of its columns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.steps import Steps, as_code

_MISSING, _OTHER = 0, 1  # The codes before those of the categories that the splits name.


class CategorySplits(NamedTuple):
    """Splits on sets of whole numbers. Other numbers go the other way."""

    members: Mapping[int, np.ndarray]  # By node.
    members_are_positive: bool
    # For each category, the least value that stands for it. The next whole number ends it.
    starts: Callable[[np.ndarray], np.ndarray] = np.asarray


def _by_category(
    forest: Forest, column: int, nodes: list[int], splits: CategorySplits
) -> tuple[Steps, dict[int, np.ndarray]]:
    if not all(node in splits.members for node in nodes):
        raise ValueError(f"model splits its column {column} both by category and by threshold.")
    named = np.unique(np.concatenate([splits.members[node] for node in nodes]))
    missing, other = as_code(np.array([_MISSING, _OTHER]))
    codes = as_code(_OTHER + 1 + np.arange(len(named)))
    steps = Steps.of_ranges(column, splits.starts(named), named + 1, codes, other)
    sets = {}
    for node in nodes:
        sets[node] = flags = np.full(_OTHER + 1 + len(named), not splits.members_are_positive)
        flags[_OTHER + 1 + named.searchsorted(splits.members[node])] = splits.members_are_positive
        flags[_MISSING] = forest.missing_is_positive[node]
    return dataclasses.replace(steps, missing=missing), sets


def nodes_by_column(forest: Forest) -> dict[int, np.ndarray]:
    splits = np.flatnonzero(~forest.is_leaf)
    groups = pd.Series(splits).groupby(forest.column[splits]).indices
    return {int(column): splits[places] for column, places in groups.items()}


def ranked(forest: Forest, categories: CategorySplits | None = None) -> Forest:
    """Takes a forest whose thresholds may be float64. The result reads just the columns it uses."""
    categories = categories or CategorySplits({}, True)
    categorical = {int(forest.column[node]) for node in categories.members}
    column, threshold = np.zeros_like(forest.column), np.full(len(forest.column), np.nan, "f4")
    functions = []
    sets: dict[int, np.ndarray] = {}
    for place, (source, nodes) in enumerate(nodes_by_column(forest).items()):
        column[nodes] = place
        if source in categorical:
            steps, of_column = _by_category(forest, source, nodes.tolist(), categories)
            sets |= of_column
        else:
            nodes = nodes[~np.isnan(forest.threshold[nodes])]
            edges, ranks = np.unique(forest.threshold[nodes], return_inverse=True)
            threshold[nodes] = as_code(ranks + 1)
            steps = Steps(source, edges.astype(float), as_code(np.arange(len(edges) + 1)))
        functions.append(steps)
    constant = Steps(0, np.empty(0), np.zeros(1, np.float32))  # For trees without any split.
    return dataclasses.replace(
        forest,
        column=column,
        threshold=threshold,
        category_sets=sets,
        steps=tuple(functions) or (constant,),
    )


def with_inputs(forest: Forest, inputs: Mapping[int, Steps]) -> Forest:
    """Feeds some columns of a ranked forest from functions of the encoded ones."""
    steps = tuple(s.after(inputs[s.column]) if s.column in inputs else s for s in forest.steps)
    return dataclasses.replace(forest, steps=steps)


def with_missing_range(forest: Forest, columns: set[int], start: float, end: float) -> Forest:
    steps = (
        s.with_range(start, end, s.missing) if s.column in columns else s for s in forest.steps
    )
    return dataclasses.replace(forest, steps=tuple(steps))
