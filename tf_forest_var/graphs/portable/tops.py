"""Takes rows through the first 63 splits of every tree at once, as QuickScorer does.

The ways out of a tree's top are bits of a word, negative children first. A split that a row passes
rules out those below its negative child, and the lowest that is left is the row's. For each
feature, one search finds a row of such words for all trees, and whole rows are cheap to look up.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from forest_var.trees.packed_forest import Kind, PackedForest
from tf_forest_var.graphs.portable.keys import look_up
from tf_forest_var.graphs.variables import new_variable
from tf_forest_var.trees.packing import ordered_key
from tf_forest_var.trees.steps import as_code

_PLACES = 127
# A table has a row for each threshold and a word for each tree, so it grows as their square.
_TREES_PER_TABLE = 128
_MOST_WORDS_PER_TREE = 1 << 14
_FEATURES_WORTH_A_STEP = 7
_ALL = ~np.uint64(0)


class _Shape(NamedTuple):
    """The first nodes of each tree, as `[trees, _PLACES]` arrays."""

    node: np.ndarray
    is_split: np.ndarray
    is_exit: np.ndarray
    first_exit: np.ndarray  # The lowest bit below it.
    ruled_out: np.ndarray  # uint64: the bits below its negative child.

    @classmethod
    def of(cls, packed: PackedForest) -> "_Shape":
        trees, places = np.arange(packed.num_trees), np.arange(_PLACES)
        node = np.minimum(packed.roots[:, None] + places, len(packed.nodes) - 1)
        jump = packed.nodes[node.ravel()].jump.reshape(node.shape)
        can_split = (jump > 0) & (places + jump + 1 < _PLACES)
        child = np.where(can_split, places + jump, 0)
        is_reached, exits = np.tile(places == 0, (len(trees), 1)), np.ones(node.shape, int)
        first = np.zeros(node.shape, int)
        for at in places[::-1]:
            below = exits[trees, child[:, at]] + exits[trees, child[:, at] + 1]
            exits[:, at] = np.where(can_split[:, at], below, 1)
        for at in places:
            some = np.flatnonzero(is_reached[:, at] & can_split[:, at])
            negative = child[some, at]
            is_reached[some, negative] = is_reached[some, negative + 1] = True
            first[some, negative] = first[some, at]
            first[some, negative + 1] = first[some, at] + exits[some, negative]
        count = np.take_along_axis(exits, child, 1).clip(max=63).astype(np.uint64)
        ruled_out = ((np.uint64(1) << count) - np.uint64(1)) << first.astype(np.uint64)
        return cls(node, is_reached & can_split, is_reached & ~can_split, first, ruled_out)


def _table(
    packed: PackedForest, shape: _Shape, tree: np.ndarray, place: np.ndarray, codes: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """For some splits on one feature: rising keys, and the words from none of them and each on."""
    nodes, kept = packed.nodes[shape.node[tree, place]], ~shape.ruled_out[tree, place]
    is_set, tree = nodes.kind != Kind.THRESHOLD, tree % width
    least_to_pass = nodes.payload[~is_set].astype(np.int64) + 1
    of_codes = ordered_key(as_code(np.arange(codes * is_set.any())))
    edges = np.unique(np.r_[1, least_to_pass, of_codes])  # Only a missing value's key is below 1.
    words = np.full((len(edges) + 1, width), _ALL)
    np.bitwise_and.at(words, (1 + edges.searchsorted(least_to_pass), tree[~is_set]), kept[~is_set])
    np.bitwise_and.accumulate(words, out=words)
    takes_missing = nodes.missing_is_positive & ~is_set
    np.bitwise_and.at(words[0], tree[takes_missing], kept[takes_missing])
    code = np.append(0, edges - of_codes[0]).clip(0, codes - 1) if is_set.any() else edges
    for at in np.flatnonzero(is_set):
        payload = nodes.payload[at]
        word = packed.pool[payload + code // 32] if nodes.kind[at] == Kind.LARGE_SET else payload
        words[(word >> code % 32 & 1) == 1, tree[at]] &= kept[at]
    return edges, words


class Tops(tf.Module):
    def __init__(
        self, packed: PackedForest, shape: _Shape, codes: np.ndarray, at_exits: np.ndarray
    ):
        super().__init__()
        self._trees, groups = packed.num_trees, -(-packed.num_trees // _TREES_PER_TABLE)
        width = -(-self._trees // groups)
        tree, place = np.nonzero(shape.is_split)
        slot = packed.nodes[shape.node[tree, place]].slot
        self._slots, tables = np.unique(slot), []
        for each in self._slots:
            of_slot = np.flatnonzero(slot == each)
            for at in np.split(of_slot, tree[of_slot].searchsorted(np.arange(1, groups) * width)):
                count = codes[packed.slot_columns[each]]
                tables.append(_table(packed, shape, tree[at], place[at], count, width))
        edges = np.full((len(tables), max(len(own) for own, _ in tables)), 1 << 32)
        for row, (own, _) in zip(edges, tables, strict=True):
            row[: len(own)] = own
        sizes = np.array([len(words) for _, words in tables], np.int32)
        self._starts, self._groups = (sizes.cumsum(dtype=np.int32) - sizes)[:, None], groups
        bits = 32 if shape.is_exit.sum(axis=1).max() <= 32 else 64
        words = np.concatenate(
            [words for _, words in tables], dtype=f"i{bits // 8}", casting="unsafe"
        )
        self.edges, self.words = new_variable("edges", edges), new_variable("words", words)
        exits = np.zeros((self._trees, bits), at_exits.dtype)
        exits[np.nonzero(shape.is_exit)[0], shape.first_exit[shape.is_exit]] = at_exits
        self.exits = new_variable("exits", exits.reshape(-1, 1))
        self._before_exits = np.arange(self._trees, dtype=np.int32)[:, None] * bits - 1

    @classmethod
    def if_faster(
        cls, packed: PackedForest, codes: np.ndarray, depth: np.ndarray, value_of: Callable
    ) -> tuple["Tops | None", np.ndarray]:
        """Also returns the nodes at which rows go on. `value_of` gives what to return for them."""
        if packed.highest_kind == Kind.OBLIQUE or not depth.any():
            return None, packed.roots
        shape = _Shape.of(packed)
        exits, nodes = shape.node[shape.is_exit], packed.nodes[shape.node[shape.is_split]]
        set_slots = np.unique(nodes.slot[nodes.kind != Kind.THRESHOLD])
        is_small = codes[packed.slot_columns[set_slots]].sum() <= _MOST_WORDS_PER_TREE
        if (
            not is_small
            or len(np.unique(nodes.slot)) > _FEATURES_WORTH_A_STEP * depth[exits].mean()
        ):
            return None, packed.roots
        return cls(packed, shape, codes, value_of(exits)), exits

    def __call__(self, keys: tf.Tensor) -> tf.Tensor:
        """Takes keys `[rows, slots but the first]`. Gives `[trees × rows, 1]`."""
        rows, table = tf.shape(keys)[0], self.words.value()
        by_table = tf.gather(
            tf.transpose(keys), np.repeat(self._slots - 1, self._groups).astype(int)
        )
        found = tf.raw_ops.UpperBound(sorted_inputs=self.edges, values=by_table) + self._starts
        first, *others = tf.split(tf.reshape(found, [-1, 1]), len(self._slots))
        left = look_up(table, first)
        for indices in others:
            # One at a time, so that each is still in the cache when it is used.
            with tf.control_dependencies([left]):
                left = tf.bitwise.bitwise_and(left, look_up(table, indices))
        up_to_lowest = tf.raw_ops.PopulationCount(x=tf.bitwise.bitwise_xor(left, left - 1))
        if self._groups == 1:
            by_tree = tf.transpose(up_to_lowest)
        else:
            by_group = tf.reshape(up_to_lowest, [self._groups, rows, tf.shape(table)[1]])
            by_tree = tf.transpose(by_group, [0, 2, 1])
            by_tree = tf.reshape(by_tree, [self._groups * tf.shape(table)[1], rows])[: self._trees]
        places = tf.cast(by_tree, tf.int32) + self._before_exits
        return look_up(self.exits, tf.reshape(places, [-1, 1]))
