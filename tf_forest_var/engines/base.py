"""What the stages need from a way of reaching leaves, and how stock ops provide most of it."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from tf_forest_var import native
from tf_forest_var.core.aggregation import Aggregation
from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.leaf_table import EXACT
from tf_forest_var.core.moments import Moments
from tf_forest_var.core.target_transform import TargetTransform, Transforms
from tf_forest_var.data.encoding import Encoder
from tf_forest_var.data.sketch import Grid
from tf_forest_var.engines.row_blocks import map_row_blocks
from tf_forest_var.util.types import Array

T = TypeVar("T")


class TableReader(Protocol):
    """A layer's tables by name."""

    def tensor(self, name: str) -> tf.Tensor:
        """For ops to read."""

    def array(self, name: str) -> np.ndarray:
        """For deciding which ops to use."""


class Summary(NamedTuple):
    """A `LeafTable`, summed up over each row's trees."""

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


def as_output(values: tf.Tensor, targets: int, dtype: tf.DType) -> tf.Tensor:
    """Gives `[rows, targets]` values the shape and type of an output."""
    if targets == 1 and values.shape.rank != 1:
        values = tf.reshape(values, [-1])
    elif targets > 1:
        values = tf.ensure_shape(values, [None, targets])
    return values if values.dtype == dtype else tf.cast(values, dtype)


def weight_sets(weights: np.ndarray | None) -> np.ndarray:
    """Weights as the moments ops take them: no row, one for all trees, or one for each."""
    return np.empty((0, 0)) if weights is None else np.atleast_2d(weights)


def moments_by_leaf(
    leaf_ids: Array, num_leaves: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> Moments:
    sums = native.ops.tfv_leaf_moments(leaf_ids, num_leaves, y, weight_sets(weights))
    return Moments(*map(np.asarray, sums))


class Engine(abc.ABC):
    """Takes encoded rows to their leaves. A subclass needs only `leaves`."""

    def __init__(
        self, encoder: Encoder, leaf_offsets: np.ndarray, ensemble: Ensemble | None
    ) -> None:
        self.encoder = encoder
        self.leaf_offsets = leaf_offsets  # [trees + 1]
        self.ensemble = ensemble  # None where the leaves are given.
        self.aggregation = ensemble.aggregation if ensemble else Aggregation()
        self.is_sum = self.aggregation.is_sum
        self.has_variances = ensemble is None or ensemble.has_variances
        # What a SavedModel of a graph that uses this engine must hold.
        self.resources: list[tf.Module | tf.Variable] = list(encoder.tables)

    @property
    def num_trees(self) -> int:
        return len(self.leaf_offsets) - 1

    @property
    def num_leaves(self) -> int:
        return int(self.leaf_offsets[-1])

    @property
    def targets(self) -> int | None:
        return self.ensemble.targets if self.ensemble else None

    @property
    def fingerprint(self) -> int:
        return self.trees.fingerprint

    @property
    def trees(self) -> Ensemble:
        if self.ensemble is None:
            raise ValueError("LeafVariance has leaf indices only, and no trees.")
        return self.ensemble

    @functools.cached_property
    def grid(self) -> Grid:
        return Grid.of(self.ensemble)

    def with_leaves(self, total: int) -> "Engine":
        """This engine, once statistics have shown how many leaves there are in all."""
        return self

    def reset_variables(self) -> None:  # noqa: B027
        """Undoes what a checkpoint of another forest has written."""

    def predict(self, x: tf.Tensor) -> np.ndarray:
        """The model's own prediction, `[rows, targets]`, before any inverse of y's transform."""
        return np.asarray(self.aggregation.prediction(self.scores(x)[0]))

    def scores(self, x: tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the trees' values, and of their absolute values, as `[rows, targets]`."""
        values = self.trees.leaf_values
        table = EXACT.join(prediction=values, variance=abs(values))
        means = self._before_link(x, table, values.shape[1], tf.float64)[:2]
        score, size = (np.reshape(mean, (-1, values.shape[1])) for mean in means)
        return score, size

    def leaves_of(self, trees: range) -> slice:
        return slice(self.leaf_offsets[trees.start], self.leaf_offsets[trees.stop])

    def offsets_of(self, trees: range) -> np.ndarray:
        """The leaf offsets of these trees alone."""
        return self.leaf_offsets[trees.start : trees.stop + 1] - self.leaf_offsets[trees.start]

    def tree_ranges(self, rows: int, cells: int = 1 << 23) -> Iterator[range]:
        """Splits the trees so that a rows x trees matrix of each part stays small."""
        step = max(8, cells // max(rows, 1))
        return (range(t, min(t + step, self.num_trees)) for t in range(0, self.num_trees, step))

    def in_blocks(self, work: Callable[[tf.Tensor], T], x: tf.Tensor) -> T:
        """For work that holds a rows x trees matrix."""
        return map_row_blocks(work, x, max(64, (1 << 17) // self.num_trees))

    def stepped(self, x: tf.Tensor) -> tf.Tensor:
        """The matrix that the trees read."""
        return x

    @abc.abstractmethod
    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        """`[rows, trees]` int32, numbered within each tree."""

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        """`[trees, rows]`: the leaves, numbered through all trees."""
        leaves = tf.transpose(self.leaves(x, range(self.num_trees)))
        return leaves + self.leaf_offsets[:-1, None].astype(np.int32)

    def moments(
        self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        """`weights` is `[rows]` or `[trees, rows]`."""
        trees = trees or range(self.num_trees)
        return moments_by_leaf(self.leaves(x, trees), np.diff(self.offsets_of(trees)), y, weights)

    def summarise(self, x: tf.Tensor, table: Array, targets: int, dtype: tf.DType) -> Summary:
        """Its `mean` is the prediction, before any inverse of y's transform. It may be float64."""
        if self.aggregation.link == "identity":
            return self._before_link(x, table, targets, dtype)
        summary = self._before_link(x, table, targets, tf.float64)
        return summary._replace(mean=self.aggregation.prediction(summary.mean))

    def _before_link(self, x: tf.Tensor, table: Array, targets: int, dtype: tf.DType) -> Summary:
        if len(runs := self.aggregation.trees_by_target()) < 2:
            return self._over_trees(x, table, targets, dtype, [range(self.num_trees)])[0]
        *exact, extras = zip(*self._over_trees(x, table, targets, dtype, runs), strict=True)
        # Every tree has something to say on the size of each target's residuals.
        shares = [len(run) / self.num_trees * part for run, part in zip(runs, extras, strict=True)]
        own = (tf.stack([part[:, k] for k, part in enumerate(parts)], 1) for parts in exact)
        return Summary._make([*own, tf.add_n(shares)])

    def transforms(self, targets: int) -> Transforms:
        return self.encoder.transforms or (TargetTransform(),) * targets

    def _over_trees(
        self, x: tf.Tensor, table: Array, targets: int, dtype: tf.DType, runs: list[range]
    ) -> list[Summary]:
        """One summary for each run of trees."""
        table = tf.convert_to_tensor(table)

        def of_trees(values: tf.Tensor, trees: int) -> Summary:
            shifted = values - (pivot := values[0])
            shift = tf.reduce_sum(shifted, axis=0) / trees
            means, squares = pivot + shift, tf.zeros_like(shift)
            if self.has_variances or not self.is_sum:
                squares = tf.nn.relu(
                    tf.reduce_sum(tf.square(shifted), axis=0) / trees - tf.square(shift)
                )
            between = EXACT.column(squares, "prediction", targets)
            mean, within = (EXACT.column(means, name, targets) for name in EXACT.names)
            exact = (
                as_output(v, targets, dtype) for v in (mean, within, between, within + between)
            )
            return Summary._make([*exact, means[:, EXACT.width(targets) :]])

        def of_block(block: tf.Tensor) -> list[Summary]:
            values, sizes = tf.gather_nd(table, self.table_rows(block)[:, :, None]), map(len, runs)
            parts = [values] if len(runs) == 1 else tf.split(values, list(map(len, runs)))
            return list(map(of_trees, parts, sizes))

        return self.in_blocks(of_block, x)

    def two_tree(self, x: tf.Tensor, tables: TableReader) -> tf.Tensor:
        """The mean over trees of h·μ − μ², with h from the second trees."""
        raise TypeError("Leaf indices alone give no way through second trees.")
