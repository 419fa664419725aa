"""Walks the trees with the custom ops."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_forest_var import native
from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.moments import Moments
from tf_forest_var.core.packed_forest import PackedForest
from tf_forest_var.data.encoding import Encoder, FeatureEncoder
from tf_forest_var.engines.base import Engine, Summary, TableReader, weight_sets
from tf_forest_var.engines.refusals import Refusals
from tf_forest_var.util.types import Array
from tf_forest_var.util.variables import new_variable, outside_any_scope


def walk_to_leaves(x: tf.Tensor, words: Array, trees: range) -> tf.Tensor:
    leaves = native.ops.tfv_forest_leaves(x, words, [trees.start, trees.stop])
    leaves.set_shape([None, len(trees)])
    return leaves


class _Fixed:
    """An array that never changes. Graphs read a variable, since a constant could not pass 2 GB."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        self.variable = outside_any_scope(lambda: new_variable(name, array))
        self.tensor = outside_any_scope(self.variable.value)

    def read(self) -> tf.Tensor:
        return self.tensor if tf.executing_eagerly() else self.variable.value()


class NativeEngine(Engine):
    def __init__(self, ensemble: Ensemble, encoder: Encoder | None = None) -> None:
        """`encoder` is one for the same schema, which saves making its lookup tables again."""
        self._words = _Fixed("forest", ensemble.packed.words)
        steps = vars(ensemble.steps) if ensemble.steps else {}
        self._steps = [_Fixed(f"step_{name}", table) for name, table in steps.items()]
        # The variable's own memory, so that the words are held once.
        shared = dataclasses.replace(ensemble, packed=PackedForest(np.asarray(self._words.tensor)))
        encoder = encoder or outside_any_scope(lambda: FeatureEncoder(ensemble.schema))
        super().__init__(encoder, shared.packed.leaf_offsets, shared)
        self._refusals = Refusals(shared)
        self.resources = [self._words.variable, *self.resources, *(s.variable for s in self._steps)]

    def reset_variables(self) -> None:
        for fixed in (self._words, *self._steps):
            fixed.variable.assign(fixed.tensor)

    def stepped(self, x: tf.Tensor) -> tf.Tensor:
        if not self._steps:
            return x
        return self._refusals.checked(x, native.ops.tfv_steps(x, *(s.read() for s in self._steps)))

    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        return walk_to_leaves(self.stepped(x), self._words.read(), trees)

    def moments(
        self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        bounds = [trees.start, trees.stop] if trees else [0, self.num_trees]
        sums = native.ops.tfv_forest_moments(
            self.stepped(x), self._words.read(), y, weight_sets(weights), bounds
        )
        return Moments(*map(np.asarray, sums))

    def _over_trees(
        self, x: tf.Tensor, table: Array, targets: int, dtype: tf.DType, runs: list[range]
    ) -> list[Summary]:
        inputs = self.stepped(x), self._words.read(), table
        if targets == 1:
            return [Summary(*native.ops.tfv_forest_variance(*inputs, T=dtype))]
        if len(runs) == 1:
            parts = [native.ops.tfv_multi_target_forest_variance(*inputs, T=dtype, targets=targets)]
        else:
            parts = [
                native.ops.tfv_tree_range_variance(
                    *inputs, [run.start, run.stop], T=dtype, targets=targets
                )
                for run in runs
            ]
        for output in (output for part in parts for output in part[:-1]):
            output.set_shape([None, targets])
        return list(map(Summary._make, parts))

    def two_tree(self, x: tf.Tensor, tables: TableReader) -> tf.Tensor:
        second = map(tables.tensor, ("first_means", "second_forest", "second_values"))
        return native.ops.tfv_forest_two_tree(self.stepped(x), self._words.read(), *second)
