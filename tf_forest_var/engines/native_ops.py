"""Walks the trees with the custom ops."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_forest_var import native
from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.moments import Moments
from tf_forest_var.core.packed_forest import PackedForest
from tf_forest_var.data.encoding import FeatureEncoder
from tf_forest_var.engines.base import Engine, Summary, TableReader, weight_sets
from tf_forest_var.util.types import Array
from tf_forest_var.util.variables import new_variable, outside_any_scope


def walk_to_leaves(x: tf.Tensor, words: Array, trees: range) -> tf.Tensor:
    leaves = native.ops.tfv_forest_leaves(x, words, [trees.start, trees.stop])
    leaves.set_shape([None, len(trees)])
    return leaves


class NativeEngine(Engine):
    def __init__(self, ensemble: Ensemble) -> None:
        self._variable = outside_any_scope(lambda: new_variable("forest", ensemble.packed.words))
        self._words = outside_any_scope(self._variable.value)
        # The variable's own memory, so that the words are held once.
        shared = dataclasses.replace(ensemble, packed=PackedForest(np.asarray(self._words)))
        encoder = outside_any_scope(lambda: FeatureEncoder(ensemble.schema))
        super().__init__(encoder, shared.packed.leaf_offsets, shared)
        self.resources.insert(0, self._variable)

    def reset_variables(self) -> None:
        self._variable.assign(self._words)

    def _read_words(self) -> tf.Tensor:
        """Graphs read the variable, since a constant could not pass 2 GB."""
        return self._words if tf.executing_eagerly() else self._variable.value()

    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        return walk_to_leaves(x, self._read_words(), trees)

    def moments(
        self, x: tf.Tensor, y: np.ndarray, weights: np.ndarray | None, trees: range | None = None
    ) -> Moments:
        bounds = [trees.start, trees.stop] if trees else [0, self.num_trees]
        sums = native.ops.tfv_forest_moments(x, self._read_words(), y, weight_sets(weights), bounds)
        return Moments(*map(np.asarray, sums))

    def summarise(self, x: tf.Tensor, table: Array, targets: int, dtype: tf.DType) -> Summary:
        words = self._read_words()
        if targets == 1:
            return Summary(*native.ops.tfv_forest_variance(x, words, table, T=dtype))
        *outputs, extra_means = native.ops.tfv_multi_target_forest_variance(
            x, words, table, T=dtype, targets=targets
        )
        for output in outputs:
            output.set_shape([None, targets])
        return Summary._make([*outputs, extra_means])

    def two_tree(self, x: tf.Tensor, tables: TableReader) -> tf.Tensor:
        second = map(tables.tensor, ("first_means", "second_forest", "second_values"))
        return native.ops.tfv_forest_two_tree(x, self._read_words(), *second)
