"""Walks the trees with the custom ops."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from forest_var.model.noise_trees import NoiseTrees
from forest_var.model.second_trees import SecondTrees
from forest_var.trees.ensemble import Ensemble
from forest_var.walk.engine import FLOAT64, Engine, Reader, Summary
from tf_forest_var.graphs.refusals import unless_refused
from tf_forest_var.wrappers import native


class NativeEngine(Engine):
    def __init__(
        self, ensemble: Ensemble, words: tf.Variable, steps: Sequence[tf.Variable]
    ) -> None:
        """Graphs read the trees from variables, since a constant could not pass 2 GB."""
        super().__init__(ensemble)
        self._words, self._steps = words, steps

    def _stepped(self, x: tf.Tensor) -> tf.Tensor:
        if not self._steps:
            return x
        return unless_refused(self.ensemble, native.ops.tfv_steps(x, *self._steps))

    def table_rows(self, x: tf.Tensor) -> tf.Tensor:
        leaves = native.ops.tfv_forest_leaves(self._stepped(x), self._words, [0, self.num_trees])
        leaves.set_shape([None, self.num_trees])
        return self._numbered(leaves, self.leaf_offsets)

    def _over_trees(
        self, x: tf.Tensor, table: tf.Tensor, targets: int, dtype: np.dtype, runs: list[range]
    ) -> list[Summary]:
        inputs = self._stepped(x), self._words.value(), table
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

    def noise_means(self, x: tf.Tensor, noise: NoiseTrees, read: Reader) -> list[Summary | None]:
        """The runs may be variables, so that a graph follows a later `calibrate`."""
        runs = read(noise.runs)
        if isinstance(runs, np.ndarray) and not any(noise.ranges):
            return [None] * len(runs)
        inputs = tf.cast(x, tf.float32), read(noise.words), read(noise.values)

        def of_run(ends: tf.Tensor) -> Summary | None:
            def walk() -> list[tf.Tensor]:
                *exact, extras = native.ops.tfv_tree_range_variance(
                    *inputs, ends, T=FLOAT64, targets=1
                )
                return [
                    *(tf.reshape(sums, [-1]) for sums in exact),
                    tf.ensure_shape(extras, [None, 2]),
                ]

            def zeros() -> list[tf.Tensor]:
                return [
                    *[tf.zeros(rows := tf.shape(x)[:1], FLOAT64)] * 4,
                    tf.zeros([rows[0], 2], FLOAT64),
                ]

            if isinstance(ends, np.ndarray):
                return Summary._make(walk()) if ends[0] < ends[1] else None
            return Summary._make(tf.cond(ends[0] < ends[1], walk, zeros))

        return [of_run(runs[number]) for number in range(len(noise.runs))]

    def two_tree(self, x: tf.Tensor, second: SecondTrees, read: Reader) -> tf.Tensor:
        tables = map(read, (second.mu, second.words, second.h))
        return native.ops.tfv_forest_two_tree(self._stepped(x), self._words, *tables)
