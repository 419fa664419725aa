"""Joins and checks trees that were read from arrays, which may come from a damaged file."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tf_forest_var.sources.boosters.source import Regressor
from tf_forest_var.trees.forest import Forest


class Unsupported(ValueError):
    """A sound model, which is of a kind that cannot be reproduced."""


def refuse_task(task: str) -> Unsupported:
    return Unsupported(f"model is {task}, but error bars need a regression model.")


def check_wrapper(model: Regressor, classifier: type, ranker: type) -> None:
    """A library's scikit-learn wrapper must be a fitted regressor."""
    name = type(model).__name__
    for kind, task in ((classifier, "a classifier"), (ranker, "a ranking model")):
        if isinstance(model, kind):
            raise refuse_task(f"{task} ({name})")
    if not model.__sklearn_is_fitted__():
        raise ValueError(f"model is not fitted ({name}). Call its fit first.")


def refuse_offsets(argument: str) -> Unsupported:
    return Unsupported(
        f"model was trained with per-row offsets ({argument}), which it does not store. Train it "
        "without them: on y minus the offset or, for a log exposure, on y / exposure with the "
        "exposure as sample weight."
    )


@contextlib.contextmanager
def reporting_damage(library: str) -> Iterator[None]:
    """Parsers raise errors of many types on what they cannot read."""
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:
        raise ValueError(f"model is a damaged {library} model: {error!r}.") from error


@dataclasses.dataclass(frozen=True)
class Tree:
    """Arrays by node, with the root first."""

    children: np.ndarray  # [nodes, 2]: negative, positive; -1 at a leaf
    column: np.ndarray
    threshold: np.ndarray
    missing_is_positive: np.ndarray
    values: np.ndarray  # [nodes, targets]
    rows: np.ndarray  # How many training rows the library counted there.
    members: Mapping[int, np.ndarray]  # The categories that a node's split names.


def joined(trees: Sequence[Tree], columns: int) -> tuple[Forest, dict[int, np.ndarray]]:
    """Returns the forest, without its category sets, and those sets' members."""
    if not trees:
        raise Unsupported("model has no trees.")
    sizes = [len(tree.children) for tree in trees]
    arrays = [field.name for field in dataclasses.fields(Tree)][:-1]
    if not all(
        len(getattr(t, a)) == n > 0 for t, n in zip(trees, sizes, strict=True) for a in arrays
    ):
        raise ValueError("a tree's arrays differ in length")
    local, column, threshold, missing, values, rows = (
        np.concatenate([getattr(tree, name) for tree in trees]) for name in arrays
    )
    roots, is_leaf = np.cumsum([0, *sizes[:-1]]), local[:, 0] < 0
    children = np.where(is_leaf[:, None], -1, local + np.repeat(roots, sizes)[:, None])
    is_inside = (local > 0) & (local < np.repeat(sizes, sizes)[:, None])
    if not is_inside[~is_leaf].all() or np.any(
        np.bincount(np.append(roots, children[~is_leaf]), minlength=len(local)) != 1
    ):
        raise ValueError("its nodes do not form trees")
    column = np.where(is_leaf, 0, column)
    if column.min() < 0 or column.max() >= columns:
        raise ValueError("a split reads a column that does not exist")
    members = {
        root + node: named
        for tree, root in zip(trees, roots.tolist(), strict=True)
        for node, named in tree.members.items()
    }
    forest = Forest(
        roots, children, column, threshold, missing != 0, values[is_leaf], rows[is_leaf]
    )
    return forest, members


def bits_set(words: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
