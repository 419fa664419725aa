"""Small trees with several values in each leaf, and how they become a packed forest."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forest_var.model.noise_trees import WIDTH
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.schema import Schema
from forest_var.walk.host import leaves_in
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.packing import pack
from tf_forest_var.wrappers.threads import num_threads


class Split(NamedTuple):
    """NaN takes the negative child."""

    column: int
    test: float | np.ndarray  # The least value that is positive, or a flag for each category.
    negative: "Tree"
    positive: "Tree"


type Tree = Split | np.ndarray  # A leaf is its values, which add up over the trees.


def lookup(column: int, edges: np.ndarray, values: np.ndarray) -> Tree:
    """Gives the first of `values` for NaN and below the first edge, and one from each edge on."""
    if np.all(values == values[0]):
        return values[0]
    half = len(edges) // 2
    below, above = (edges[:half], values[: half + 1]), (edges[half + 1 :], values[half + 1 :])
    return Split(column, edges[half], lookup(column, *below), lookup(column, *above))


def scaled(tree: Tree, factor: float) -> Tree:
    if not isinstance(tree, Split):
        return tree * factor
    return Split(*tree[:2], scaled(tree.negative, factor), scaled(tree.positive, factor))


def _forest(trees: Sequence[Tree]) -> Forest:
    nodes: list[Tree] = []
    children: list[list[int]] = []

    def add(node: Tree) -> int:
        nodes.append(node)
        children.append(own := [-1, -1])
        place = len(nodes) - 1
        if isinstance(node, Split):
            own[:] = add(node.negative), add(node.positive)
        return place

    roots = np.array(list(map(add, trees)))
    column, threshold, sets = np.zeros(len(nodes), int), np.zeros(len(nodes), np.float32), {}
    for place, node in enumerate(nodes):
        if isinstance(node, Split):
            column[place] = node.column
            if isinstance(node.test, np.ndarray):
                sets[place] = node.test
            else:
                threshold[place] = node.test
    leaves = [node for node in nodes if not isinstance(node, Split)]
    values = np.array([[*leaf, *[0.0] * (WIDTH - len(leaf))] for leaf in leaves], float)
    never = np.zeros(len(nodes), bool)
    return Forest(roots, np.array(children), column, threshold, never, values, np.empty(0), sets)


def packed(
    runs: Sequence[Sequence[Tree]], columns: Schema
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The words, values and runs of `NoiseTrees`, whose walk takes means and not sums."""
    forest = _forest([*itertools.chain(*runs)] or [np.zeros(WIDTH)])
    words, sizes = pack(forest, columns.num_columns), np.array(list(map(len, runs)))
    of_tree = np.repeat(sizes, sizes) if sizes.any() else [1]
    values = forest.leaf_values * np.repeat(of_tree, np.diff(words.leaf_offsets))[:, None]
    return words.words, values, np.c_[sizes.cumsum() - sizes, sizes.cumsum()]


def sums(trees: Sequence[Tree], columns: Schema, x: np.ndarray) -> np.ndarray:
    """`[rows, WIDTH]`"""
    words, values, _ = packed([trees], columns)
    offsets = PackedForest(words).leaf_offsets[:-1]
    leaves = leaves_in(words, x, range(len(offsets)), num_threads()) + offsets
    return np.sum([values.take(of_tree, axis=0) for of_tree in leaves.T], axis=0) / len(offsets)
