"""Walks the trees with stock TensorFlow ops, which any TF Serving can load."""

import numpy as np
import tensorflow as tf

from tf_forest_var.core.packed_forest import PackedForest
from tf_forest_var.engines.base import Engine, TableReader
from tf_forest_var.engines.portable.steps import PortableSteps
from tf_forest_var.engines.portable.walk import PortableWalker
from tf_forest_var.engines.refusals import Refusals
from tf_forest_var.util.variables import outside_any_scope


class PortableEngine(Engine):
    def __init__(self, like: Engine) -> None:
        """Has the trees and the encoder of another engine."""
        super().__init__(like.encoder, like.leaf_offsets, like.trees)
        self._first = self._new_walker(self.trees.packed)
        self._second: PortableWalker | None = None
        steps = self.trees.steps
        self._steps = steps and outside_any_scope(lambda: PortableSteps(steps))
        self.resources += [self._steps] if self._steps else []

    def stepped(self, x: tf.Tensor) -> tf.Tensor:
        return Refusals(self.trees).checked(x, self._steps(x)) if self._steps else x

    def _new_walker(self, packed: PackedForest) -> PortableWalker:
        codes = self.trees.walked_codes()
        self.resources.append(walker := outside_any_scope(lambda: PortableWalker(packed, codes)))
        return walker

    def leaves(self, x: tf.Tensor, trees: range) -> tf.Tensor:
        leaves = tf.transpose(self.table_rows(x)) - self.leaf_offsets[:-1].astype(np.int32)
        return leaves[:, trees.start : trees.stop]

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        return self._first.table_rows(self.stepped(x))

    def two_tree(self, x: tf.Tensor, tables: TableReader) -> tf.Tensor:
        if self._second is None:
            self._second = self._new_walker(PackedForest(tables.array("second_forest")))
        second = self._second
        first_means, second_values = tables.tensor("first_means"), tables.tensor("second_values")

        def of_block(block: tf.Tensor) -> tf.Tensor:
            mu = tf.gather(first_means, self.table_rows(block))
            h = tf.gather(second_values, second.table_rows(self.stepped(block)))
            return tf.reduce_mean((h - mu) * mu, axis=0)

        return self.in_blocks(of_block, x)
