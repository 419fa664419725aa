"""The second walker: the same packed forest, walked in stock TensorFlow ops.

A gather costs far more than arithmetic here, so a step takes two: the node, as one int64, and the
row's key. The node's threshold lies in its high half, and keys are shifted up to match, so the
two compare as they are. Each feature has two columns of keys, with missing values lowest in one
and highest in the other.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_forest_var.core.packed_forest import TERM_WORDS, Kind, PackedForest
from tf_forest_var.engines.portable_steps import ordered_keys
from tf_forest_var.util.variables import new_variable

_STEPS_PER_ROUND = 2
_LOWEST, _HIGHEST = np.iinfo(np.int32).min, np.iinfo(np.int32).max
_CATEGORY_MASK = 0x7FFFFF
_and, _shift_right = tf.bitwise.bitwise_and, tf.bitwise.right_shift


def _signed(unsigned_keys: np.ndarray) -> np.ndarray:
    return (unsigned_keys ^ np.uint32(0x80000000)).view(np.int32)


def _keys(values: tf.Tensor, missing: int) -> tf.Tensor:
    return ordered_keys(values, missing, tf.int32)


class PortableWalker(tf.Module):
    def __init__(self, packed: PackedForest) -> None:
        super().__init__()
        kind, jump = packed.nodes.kind, packed.nodes.jump.astype(np.int64)
        self._has_sets = bool(np.isin(kind, (Kind.SMALL_SET, Kind.LARGE_SET)).any())
        self._has_projections = bool((kind == Kind.OBLIQUE).any())
        self._slots = len(packed.slot_columns)
        self._roots = packed.roots.astype(np.int32)
        self._slot_columns = packed.slot_columns.astype(np.int32)

        # A leaf reads slot 0, whose key passes nothing, and jumps by 0: it stays where it is.
        self._column_bits = (2 * self._slots - 1).bit_length()
        kind_bits = 2 if kind.any() else 0
        self._jump_shift = self._column_bits + kind_bits
        low = packed.nodes.slot + packed.nodes.missing_is_positive * self._slots
        low |= kind.astype(np.int64) << self._column_bits
        self.jumps = None
        if int(jump.max()).bit_length() + self._jump_shift > 31:
            self.jumps = new_variable("jumps", jump.astype(np.int32))
        else:
            low |= jump << self._jump_shift
        is_key = (kind == Kind.THRESHOLD) & (jump > 0)
        high = np.where(is_key, _signed(packed.nodes.payload), packed.nodes.payload.view(np.int32))
        tree_of_node = np.repeat(
            np.arange(packed.num_trees), np.diff(packed.roots, append=len(jump))
        )
        high = high + np.where(jump == 0, packed.leaf_offsets[tree_of_node], 0)
        self.nodes = new_variable("nodes", high.astype(np.int64) << 32 | low)
        self.pool = new_variable("pool", packed.pool.view(np.int32))

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        """`[trees, rows]`: the leaves, numbered through all trees."""
        nodes, pool = self.nodes.value(), self.pool.value()
        jumps = None if self.jumps is None else self.jumps.value()
        rows, trees = tf.shape(x)[0], len(self._roots)
        values = tf.pad(
            tf.gather(x, self._slot_columns[1:], axis=1), [[0, 0], [1, 0]], "CONSTANT", np.nan
        )
        keys = tf.concat([_keys(values, _LOWEST), _keys(values, _HIGHEST)], axis=1)
        keys = tf.reshape(tf.cast(keys, tf.int64) * (1 << 32), [-1])
        values = tf.reshape(tf.concat([values, values], axis=1), [-1])

        def jump_of(index: tf.Tensor, low: tf.Tensor) -> tf.Tensor:
            return _shift_right(low, self._jump_shift) if jumps is None else tf.gather(jumps, index)

        def step(index: tf.Tensor, node: tf.Tensor, row_start: tf.Tensor) -> tuple:
            low = tf.cast(node, tf.int32)
            column = _and(low, (1 << self._column_bits) - 1)
            key = tf.gather(keys, row_start + column)
            positive = key > node
            if self._has_sets or self._has_projections:
                kind = _and(_shift_right(low, self._column_bits), 3)
                payload = tf.cast(_shift_right(node, 32), tf.int32)
            if self._has_sets:
                positive = tf.where(kind == 0, positive, _is_in_set(pool, kind, payload, key))
            if self._has_projections:
                at = tf.where(kind == Kind.OBLIQUE.value)
                picked = (tf.gather_nd(v, at) for v in (payload, row_start, column >= self._slots))
                positive = tf.tensor_scatter_nd_update(
                    positive, at, _projects(pool, values, *picked)
                )
            index += jump_of(index, low) + tf.cast(positive, tf.int32)
            return index, tf.gather(nodes, index)

        def one_round(index: tf.Tensor, node: tf.Tensor, row_start: tf.Tensor) -> tuple:
            for _ in range(_STEPS_PER_ROUND):
                index, node = step(index, node, row_start)
            return index, node, jump_of(index, tf.cast(node, tf.int32)) > 0

        # Tree by tree, so that neighbouring walks read the same nodes.
        row_starts = tf.tile(tf.range(rows) * (2 * self._slots), [trees])
        at_roots = (self._roots, tf.gather(nodes, self._roots))
        index, node = (tf.reshape(tf.tile(v[:, None], [1, rows]), [-1]) for v in at_roots)
        node = _walk_to_leaves(one_round, index, node, row_starts)
        return tf.reshape(tf.cast(_shift_right(node, 32), tf.int32), [trees, rows])


def _walk_to_leaves(
    one_round: Callable, index: tf.Tensor, node: tf.Tensor, row_starts: tf.Tensor
) -> tf.Tensor:
    """All walks step together while most are moving. After that only the moving ones do."""

    def mostly_moving(*state: tf.Tensor) -> tf.Tensor:
        return 2 * tf.reduce_sum(tf.cast(state[2], tf.int32)) > tf.size(state[2])

    start = (index, node, tf.ones_like(index, tf.bool))
    index, node, moving = tf.while_loop(
        mostly_moving, lambda index, node, _: one_round(index, node, row_starts), start
    )

    def move_some(places: tf.Tensor, index: tf.Tensor, nodes: tf.Tensor) -> tuple:
        index, node, moving = one_round(
            index, *(tf.gather_nd(v, places) for v in (nodes, row_starts))
        )
        nodes = tf.tensor_scatter_nd_update(nodes, places, node)
        return tf.boolean_mask(places, moving), tf.boolean_mask(index, moving), nodes

    places = tf.where(moving)
    shapes = tuple(map(tf.TensorShape, ([None, 1], [None], [None])))
    start = (places, tf.gather_nd(index, places), node)
    return tf.while_loop(lambda places, *_: tf.size(places) > 0, move_some, start, shapes)[2]


def _is_in_set(pool: tf.Tensor, kind: tf.Tensor, payload: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    code = _and(tf.cast(_shift_right(key, 32), tf.int32), _CATEGORY_MASK)
    is_large = kind == Kind.LARGE_SET.value
    place = tf.minimum(payload + _shift_right(code, 5), tf.size(pool) - 1)
    word = tf.where(is_large, tf.gather(pool, tf.where(is_large, place, 0)), payload)
    return _and(_shift_right(word, _and(code, 31)), 1) == 1


def _projects(
    pool: tf.Tensor,
    values: tf.Tensor,
    head: tf.Tensor,
    row_start: tf.Tensor,
    missing_is_positive: tf.Tensor,
) -> tf.Tensor:
    """Adds the terms one at a time, since a reduction could round differently."""
    terms = tf.gather(pool, head + 1)

    def add_term(term: tf.Tensor, total: tf.Tensor, lacks_value: tf.Tensor) -> tuple:
        is_real = term < terms
        at = tf.where(is_real, head + 2 + term * TERM_WORDS, 0)
        slot, weight, replacement = (tf.gather(pool, at + word) for word in range(TERM_WORDS))
        value = tf.gather(values, row_start + tf.where(is_real, slot, 0))
        value = tf.where(tf.math.is_nan(value), tf.bitcast(replacement, tf.float32), value)
        total += tf.where(is_real, tf.bitcast(weight, tf.float32) * value, 0.0)
        return term + 1, total, lacks_value | (is_real & tf.math.is_nan(value))

    most = tf.reduce_max(terms)
    start = (0, tf.zeros_like(head, tf.float32), tf.zeros_like(head, tf.bool))
    _, total, lacks_value = tf.while_loop(lambda term, *_: term < most, add_term, start)
    passes = _keys(total, _LOWEST) > tf.gather(pool, head) ^ _LOWEST
    return tf.where(lacks_value, missing_is_positive, passes)
