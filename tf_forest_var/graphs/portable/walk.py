"""The second walker: the same packed forest, walked in stock TensorFlow ops.

A lookup costs ten times as much as arithmetic here, so a step takes just two: the row's key, and
the next node. A node is one int64. From the top, it holds its negative child, the complement of its
threshold, and which key to read. So adding the key carries into the child if the row goes positive.
Each feature has two keys, with missing values lowest in one and highest in the other.
"""

import numpy as np
import tensorflow as tf

from forest_var.trees.packed_forest import Kind, PackedForest, tree_runs
from tf_forest_var.graphs.portable.keys import look_up, ordered_keys
from tf_forest_var.graphs.portable.other_splits import is_in_set, projects
from tf_forest_var.graphs.portable.tops import Tops
from tf_forest_var.graphs.variables import new_variable

_STEPS_PER_ROUND = 3
_MOST_STEPS_IN_LINE = 24
_NODE_BITS = 63
_KEY_BITS = 32
_HIGHEST_KEY = (1 << _KEY_BITS) - 1
_and, _shift_right = tf.bitwise.bitwise_and, tf.bitwise.right_shift


def _depths(packed: PackedForest, starts: np.ndarray) -> np.ndarray:
    """How many splits lie between each node and the last of `starts` above it."""
    nodes, depth, level, steps = packed.nodes, np.zeros(len(packed.nodes), np.int32), starts, 0
    while len(level):
        depth[level], jump = steps, nodes[level].jump
        negative = (level + jump)[jump > 0]
        level, steps = np.c_[negative, negative + 1].ravel(), steps + 1
    return depth


class PortableWalker(tf.Module):
    def __init__(self, packed: PackedForest, codes: np.ndarray) -> None:
        """`codes` has each column's number of category codes."""
        super().__init__()
        self._trees, self._slots = packed.num_trees, len(packed.slot_columns) - 1
        self._columns = packed.slot_columns[1:].astype(np.int32)
        self._reads_all = self._slots == packed.num_columns
        self._highest_kind = packed.highest_kind
        self._key_index_bits = (2 * self._slots).bit_length()
        test_bits = self._key_index_bits + 2 * (self._highest_kind > Kind.THRESHOLD)
        # Where they do not fit into a node, the key's index and the kind take a third lookup.
        fits = len(packed.nodes).bit_length() + _KEY_BITS + test_bits <= _NODE_BITS
        self._test_bits = test_bits * fits
        nodes, tests, pool = self._restated(packed)

        def at_exits(exits: np.ndarray) -> np.ndarray:
            if not packed.nodes[exits].jump.any():
                return (nodes[exits] >> self._test_bits & _HIGHEST_KEY).astype(np.int32)
            return nodes[exits] if fits else exits

        self.tops, starts = Tops.if_faster(packed, codes, _depths(packed, packed.roots), at_exits)
        self._roots = (nodes[packed.roots] if fits else packed.roots)[:, None]
        left = _depths(packed, starts)[packed.nodes.jump == 0]
        # Most walks end within these steps. The others go on in a loop, which has its own costs.
        usual, most = int(np.quantile(left, 0.7)), int(left.max())
        self._steps = min(most if most <= usual + _STEPS_PER_ROUND else usual, _MOST_STEPS_IN_LINE)
        self._has_stragglers = most > self._steps
        self.nodes = self.tests = self.pool = None
        if most or not self.tops:
            self.nodes = new_variable("nodes", nodes[:, None])
            self.tests = None if fits else new_variable("tests", tests[:, None])
            self.pool = new_variable("pool", pool.view(np.int32)) if self._highest_kind else None

    def _restated(self, packed: PackedForest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A leaf is its own child, has its number for a threshold, and reads a key of 0."""
        words, tests = np.empty(len(packed.nodes), np.int64), np.empty(len(packed.nodes), np.int32)
        starts, offsets, pools = (
            np.append(packed.roots, len(words)),
            packed.leaf_offsets,
            [packed.pool],
        )
        for run in tree_runs(starts):
            part = slice(starts[run.start], starts[run.stop])
            nodes, sizes = packed.nodes[part], np.diff(starts[run.start : run.stop + 1])
            kind, payload = nodes.kind, nodes.payload.astype(np.int64)
            small_sets, place = np.unique(
                nodes.payload[kind == Kind.SMALL_SET], return_inverse=True
            )
            payload[kind == Kind.SMALL_SET] = sum(map(len, pools)) + place
            pools.append(small_sets)
            payload = np.where(kind == Kind.THRESHOLD, _HIGHEST_KEY - payload, payload)
            leaf = nodes.payload + np.repeat(offsets[run.start : run.stop], sizes)
            # As in the native walk, a missing value has the code 0 in any set.
            is_high = nodes.missing_is_positive & np.isin(kind, (Kind.THRESHOLD, Kind.OBLIQUE))
            tests[part] = nodes.slot + is_high * self._slots | kind << self._key_index_bits
            child = np.arange(part.start, part.stop) + nodes.jump
            words[part] = (
                child << _KEY_BITS | np.where(nodes.jump, payload, leaf)
            ) << self._test_bits
            words[part] |= tests[part] if self._test_bits else 0
        return words, tests, np.concatenate(pools)

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        """`[trees, rows]`: the leaves, numbered through all trees."""
        rows = tf.shape(x)[0]
        values = x if self._reads_all else tf.gather(x, self._columns, axis=1)
        keys = ordered_keys(values, tf.int32.min) - tf.int32.min
        at = self.tops(keys) if self.tops else tf.reshape(tf.tile(self._roots, [1, rows]), [-1, 1])
        if self.nodes is not None:
            at = _Walks(self, values, keys).to_leaves(at)
        return tf.reshape(at, [self._trees, rows])


class _Walks:
    """Those of one block of rows. A walk is at a node, or at its index if tests are kept apart."""

    def __init__(self, walker: PortableWalker, values: tf.Tensor, keys: tf.Tensor) -> None:
        self._of, self._bits = walker, walker._test_bits
        self._nodes, self._tests, self._pool = (
            None if table is None else table.value()
            for table in (walker.nodes, walker.tests, walker.pool)
        )
        high = tf.where(keys == 0, np.int64(_HIGHEST_KEY), keys)
        both = tf.pad(tf.concat([keys, high], axis=1), [[0, 0], [1, 0]])
        self._keys = tf.reshape(both * (1 << self._bits), [-1, 1])
        self._values = tf.reshape(tf.pad(values, [[0, 0], [1, walker._slots]]), [-1])
        starts = tf.range(0, tf.size(both, tf.int64), 2 * walker._slots + 1, tf.int64)
        # Tree by tree, so that neighbouring walks read the same nodes.
        self._row_starts = tf.tile(starts[:, None], [walker._trees, 1])

    def _read(self, at: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self._tests is None:
            return at, _and(at, (1 << self._bits) - 1)
        return look_up(self._nodes, at), tf.cast(look_up(self._tests, at), tf.int64)

    def _step(self, at: tf.Tensor, row_start: tf.Tensor) -> tf.Tensor:
        (node, test), walker = self._read(at), self._of
        index = _and(test, (1 << walker._key_index_bits) - 1) if walker._highest_kind else test
        key = look_up(self._keys, row_start + index)
        if walker._highest_kind:
            kind = _shift_right(test, walker._key_index_bits)
            payload = _and(_shift_right(node, self._bits), _HIGHEST_KEY)
            is_set = _and(_shift_right(kind + 1, 1), 1)
            positive = is_in_set(self._pool, is_set, payload, _shift_right(key, self._bits))
            if walker._highest_kind == Kind.OBLIQUE:
                some = tf.where(kind == Kind.OBLIQUE.value)
                head, start, read = (
                    tf.cast(look_up(v, some), tf.int32) for v in (payload, row_start, index)
                )
                passes = projects(self._pool, self._values, head, start, read > walker._slots)
                positive = tf.tensor_scatter_nd_update(positive, some, tf.cast(passes, tf.int64))
            key += tf.minimum(kind, 1) * (positive * (1 << _KEY_BITS + self._bits) - key)
        child = _shift_right(node + key, _KEY_BITS + self._bits)
        return look_up(self._nodes, child) if self._tests is None else child

    def _steps(self, at: tf.Tensor, row_start: tf.Tensor, count: int) -> tf.Tensor:
        if self._of._highest_kind == Kind.THRESHOLD:
            for _ in range(count):
                at = self._step(at, row_start)
            return at

        # Other splits take so many ops that copies of them would make an export slow to load.
        def step(done: tf.Tensor, at: tf.Tensor) -> tuple:
            return done + 1, tf.ensure_shape(self._step(at, row_start), [None, 1])

        start = 0, tf.ensure_shape(at, [None, 1])
        return tf.while_loop(
            lambda done, _: done < count,
            step,
            start,
            (tf.TensorShape([]), tf.TensorShape([None, 1])),
        )[1]

    def _finish(self, at: tf.Tensor) -> tf.Tensor:
        """Only the walks that are still moving take steps."""

        def moving(at: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(self._read(at)[1], [-1]))

        def one_round(places: tf.Tensor, some: tf.Tensor, at: tf.Tensor) -> tuple:
            some = self._steps(some, look_up(self._row_starts, places), _STEPS_PER_ROUND)
            kept = moving(some)
            at = tf.tensor_scatter_nd_update(at, places, some)
            return tuple(
                tf.ensure_shape(v, [None, 1])
                for v in (look_up(places, kept), look_up(some, kept), at)
            )

        start = (places := moving(at)), look_up(at, places), at
        start = tuple(tf.ensure_shape(v, [None, 1]) for v in start)
        return tf.while_loop(lambda places, *_: tf.size(places) > 0, one_round, start)[2]

    def to_leaves(self, at: tf.Tensor) -> tf.Tensor:
        at = self._steps(at, self._row_starts, self._of._steps)
        node = self._read(self._finish(at) if self._of._has_stragglers else at)[0]
        return tf.cast(_shift_right(node, self._bits), tf.int32)
