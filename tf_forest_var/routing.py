"""The two ways from a layer's input to leaves: walk a forest, or be given the leaves."""

import abc
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var import checks, limits, native, tensor_columns
from tf_forest_var.encoding import Encoder, as_matrix
from tf_forest_var.moments import Moments
from tf_forest_var.packing import PackedForest
from tf_forest_var.row_blocks import map_row_blocks
from tf_forest_var.schema import Schema
from tf_forest_var.variables import new_variable, outside_any_scope

_NO_WEIGHTS = np.empty((0, 0))
_USUAL_TREES = 256  # Sizes batches before the number of trees is known.


class Summary(NamedTuple):
    """A leaf table, summed up over each row's trees.

    The table holds a prediction and a variance per target, then any extra columns in pairs.
    """

    mean: tf.Tensor
    within_variance: tf.Tensor
    between_variance: tf.Tensor
    variance: tf.Tensor
    extra_means: tf.Tensor


def centred(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean over axis 0 and the deviations from it, both exact for equal values."""
    shifted = values - values[0]
    shift = tf.reduce_mean(shifted, axis=0)
    return values[0] + shift, shifted - shift


def summarise_leaves(leaves: tf.Tensor, table: tf.Tensor, targets: int, dtype: Any) -> Summary:
    """`leaves` is `[trees, rows]`, and indexes the table's rows."""
    means, deviations = centred(tf.gather(table, leaves))
    between = tf.reduce_mean(tf.square(deviations), axis=0)[:, : 2 * targets : 2]
    mean, within = means[:, : 2 * targets : 2], means[:, 1 : 2 * targets : 2]
    outputs = (mean, within, between, within + between)
    return Summary._make([*(finished(v, targets, dtype) for v in outputs), means[:, 2 * targets :]])


def finished(values: tf.Tensor, targets: int, dtype: Any) -> tf.Tensor:
    """Gives `[rows, targets]` values the shape and type of an output."""
    if targets == 1 and values.shape.rank != 1:
        values = tf.reshape(values, [-1])
    elif targets > 1:
        values = tf.ensure_shape(values, [None, targets])
    return values if values.dtype == dtype else tf.cast(values, dtype)


def walk_to_leaves(x: tf.Tensor, words: Any, trees: range) -> tf.Tensor:
    leaves = native.ops.tfv_forest_leaves(x, words, [trees.start, trees.stop])
    leaves.set_shape([None, len(trees)])
    return leaves


class Routing(abc.ABC):
    leaf_offsets: np.ndarray  # [trees + 1]
    leaf_values: np.ndarray | None = None  # The trees' own predictions, where there are trees.
    label: str | None = None
    training_rows = 0  # Where known.
    fingerprint: int
    resources: list  # What a SavedModel of a graph that uses this must hold.
    columns: int

    @property
    def num_trees(self) -> int:
        return len(self.leaf_offsets) - 1

    @property
    def num_leaves(self) -> int:
        return int(self.leaf_offsets[-1])

    def with_leaves(self, total: int) -> "Routing":
        """This routing, once statistics have shown how many leaves there are in all."""
        return self

    def reset_variables(self) -> None:  # noqa: B027
        """Undoes what a checkpoint of another forest has written."""

    def is_one_row(self, spec: Any) -> bool:
        """Whether a dataset's inputs have a feature of several columns, but no batch axis."""
        return isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and self.columns > 1

    def leaves_of(self, trees: range) -> slice:
        return slice(self.leaf_offsets[trees.start], self.leaf_offsets[trees.stop])

    def tree_ranges(self, rows: int, cells: int = 1 << 23) -> Iterator[range]:
        """Splits the trees so that a rows x trees matrix of each part stays small."""
        step = max(8, cells // max(rows, 1))
        return (range(t, min(t + step, self.num_trees)) for t in range(0, self.num_trees, step))

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        """`[trees, rows]`: the leaves, numbered through all trees."""
        leaves = tf.transpose(self.leaves(x, range(self.num_trees)))
        return leaves + self.leaf_offsets[:-1, None].astype(np.int32)

    def moments(
        self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        """`weights` is `[rows]` or `[trees, rows]`."""
        weights = _NO_WEIGHTS if weights is None else np.atleast_2d(weights)
        outputs = self._moments(x, y, weights, trees or range(self.num_trees))
        return Moments(*map(np.asarray, outputs))

    def summarise(self, x: tf.Tensor, table: tf.Tensor, targets: int, dtype: Any) -> Summary:
        table = tf.convert_to_tensor(table)
        return self.in_blocks(
            lambda block: summarise_leaves(self.table_rows(block), table, targets, dtype), x
        )

    def in_blocks(self, work: Callable[[tf.Tensor], Any], x: tf.Tensor) -> Any:
        """For work that holds a rows x trees matrix."""
        return map_row_blocks(work, x, max(64, (1 << 17) // self.num_trees))

    def two_tree(self, x: tf.Tensor, table: Callable[[str], tf.Tensor]) -> tf.Tensor:
        """The mean over trees of h·μ − μ²."""
        raise TypeError("Leaf indices alone give no way through second trees.")

    @abc.abstractmethod
    def encode(self, inputs: Any) -> tf.Tensor: ...

    @abc.abstractmethod
    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        """`[rows, trees]` int32, numbered within each tree."""

    @abc.abstractmethod
    def _moments(self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray, trees: range) -> Any: ...


class ForestRouting(Routing):
    """Walks a forest with the native ops."""

    leaf_values: np.ndarray

    def __init__(
        self, packed: PackedForest, leaf_values: np.ndarray, schema: Schema, training_rows: int
    ) -> None:
        self.schema = schema
        self.label = schema.label
        self.columns = schema.num_columns
        self.leaf_offsets = packed.leaf_offsets
        self.leaf_values = leaf_values
        self.training_rows = training_rows
        self.fingerprint = zlib.crc32(packed.words.data) << 31 ^ zlib.crc32(leaf_values.data)
        self.words = outside_any_scope(lambda: new_variable("forest", packed.words))
        self._words = outside_any_scope(self.words.value)  # The variable's own memory.
        self.encoder = outside_any_scope(lambda: Encoder(schema))
        self.resources = [self.words, *self.encoder.tables]

    @property
    def packed(self) -> PackedForest:
        return PackedForest(np.asarray(self._words))

    def reset_variables(self) -> None:
        self.words.assign(self._words)

    def is_one_row(self, spec: Any) -> bool:
        if not isinstance(spec, Mapping):
            return super().is_one_row(spec)
        wide = (f.name for f in self.schema.features if f.num_columns > 1 and f.name in spec)
        return any(spec[name].shape.rank == 1 for name in wide)

    def _read_words(self) -> tf.Tensor:
        """Graphs read the variable, since a constant could not pass 2 GB."""
        return self._words if tf.executing_eagerly() else self.words.value()

    def encode(self, inputs: Any) -> tf.Tensor:
        return self.encoder(inputs)

    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        return walk_to_leaves(x, self._read_words(), trees)

    def _moments(self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray, trees: range) -> Any:
        bounds = [trees.start, trees.stop]
        return native.ops.tfv_forest_moments(x, self._read_words(), y, weights, bounds)

    def summarise(self, x: tf.Tensor, table: tf.Tensor, targets: int, dtype: Any) -> Summary:
        words, dtype = self._read_words(), tf.as_dtype(dtype)
        if targets == 1:
            return Summary(*native.ops.tfv_forest_variance(x, words, table, T=dtype))
        *outputs, extra_means = native.ops.tfv_multi_target_forest_variance(
            x, words, table, T=dtype, targets=targets
        )
        for output in outputs:
            output.set_shape([None, targets])
        return Summary._make([*outputs, extra_means])

    def two_tree(self, x: tf.Tensor, table: Callable[[str], tf.Tensor]) -> tf.Tensor:
        tables = map(table, ("first_means", "second_forest", "second_values"))
        return native.ops.tfv_forest_two_tree(x, self._read_words(), *tables)


class LeafRouting(Routing):
    """Takes leaf indices as they are.

    Given one number of leaves for all trees, it takes the number of trees from its input, until
    `with_leaves` settles it.
    """

    def __init__(self, num_leaves: Any) -> None:
        given = np.asarray(num_leaves)
        if given.dtype.kind not in "iu" or given.ndim > 1 or not given.size or given.min() < 1:
            raise ValueError(
                f"num_leaves must be a positive integer, or one per tree, got {num_leaves!r}."
            )
        limits.check_limit("trees", given.size, limits.MAX_TREES)
        limits.check_limit("leaves", int(given.sum(dtype=float)), limits.MAX_LEAF_CELLS)
        self.leaves_per_tree = given.astype(np.int64)
        self.leaf_offsets = np.append(0, self.leaves_per_tree.cumsum())
        self.columns = given.size if given.ndim else _USUAL_TREES
        self.fingerprint = zlib.crc32(self.leaf_offsets.data)
        self.resources = []

    def with_leaves(self, total: int) -> Routing:
        each = self.leaves_per_tree
        return self if each.ndim else LeafRouting(np.full(total // each, each))

    def encode(self, inputs: Any) -> tf.Tensor:
        trees = self.num_trees
        if self.leaves_per_tree.ndim == 0 and len(shape := np.shape(inputs)) == 2:
            trees = max(shape[1], 1)
        ids = as_matrix("leaf_ids", inputs, trees)
        if not tf.is_tensor(ids):
            ids = np.asarray(ids)
            if ids.dtype.kind not in "iuf":
                raise TypeError(f"leaf_ids must hold integers, got {ids.dtype}.")
        ids = tf.reshape(ids, [-1, trees])
        if ids.dtype != tf.int32:
            ids = tensor_columns.as_whole_numbers("leaf_ids", ids)
        is_stray = (ids < 0) | (ids >= tf.cast(self.leaves_per_tree, ids.dtype))
        place = tf.where(is_stray)[:1]
        template = "leaf_ids has \0 at [row tree] = \0, where num_leaves is \0."
        counts = tf.gather(np.broadcast_to(self.leaves_per_tree, trees), place[:, 1])
        found = tf.gather_nd(ids, place), tf.reshape(place, [-1]), counts
        with checks.refuse_if(tf.size(place) > 0, template, *found):
            return tf.identity(tf.cast(ids, tf.int32))

    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        return x if len(trees) == self.num_trees else x[:, trees.start : trees.stop]

    def _moments(self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray, trees: range) -> Any:
        num_leaves = np.broadcast_to(self.leaves_per_tree, x.shape[1])
        if len(trees) < self.num_trees:
            x, num_leaves = self.leaves(x, trees), num_leaves[trees.start : trees.stop]
        return native.ops.tfv_leaf_moments(x, num_leaves, y, weights)
