"""Walks the trees with stock TensorFlow ops, which any TF Serving can load."""

import tensorflow as tf

from forest_var.model.noise_trees import NoiseTrees
from forest_var.model.second_trees import SecondTrees
from forest_var.trees.ensemble import Ensemble
from forest_var.trees.packed_forest import PackedForest
from forest_var.walk.engine import Engine
from tf_forest_var.graphs.portable.steps import PortableSteps
from tf_forest_var.graphs.portable.walk import PortableWalker
from tf_forest_var.graphs.refusals import unless_refused
from tf_forest_var.graphs.variables import outside_any_scope


class PortableEngine(Engine):
    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(ensemble)
        steps = ensemble.steps
        self._steps = steps and outside_any_scope(lambda: PortableSteps(steps))
        # What a SavedModel of a graph that uses this engine must hold.
        self.resources: list[tf.Module] = [self._steps] if self._steps else []
        self._first = self._new_walker(ensemble.packed)
        self._second: PortableWalker | None = None
        self._of_noise: PortableEngine | None = None

    def _stepped(self, x: tf.Tensor) -> tf.Tensor:
        return unless_refused(self.ensemble, self._steps(x)) if self._steps else x

    def _new_walker(self, packed: PackedForest) -> PortableWalker:
        codes = self.ensemble.walked_codes()
        self.resources.append(walker := outside_any_scope(lambda: PortableWalker(packed, codes)))
        return walker

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        return self._first.table_rows(self._stepped(x))

    def of_noise_trees(self, noise: NoiseTrees) -> Engine:
        if not self._of_noise:
            self._of_noise = PortableEngine(noise.ensemble(self.schema))
            self.resources += self._of_noise.resources
        return self._of_noise

    def second_table_rows(self, x: tf.Tensor, second: SecondTrees) -> tf.Tensor:
        self._second = self._second or self._new_walker(PackedForest(second.words))
        return self._second.table_rows(self._stepped(x))
