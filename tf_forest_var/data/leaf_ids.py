"""Reads and checks leaf indices, which are LeafVariance's input."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import tensorflow as tf

from tf_forest_var.core.target_transform import Transforms
from tf_forest_var.data import tensor_columns
from tf_forest_var.data.containers import as_matrix
from tf_forest_var.util import checks
from tf_forest_var.util.types import Features, Values

_USUAL_TREES = 256  # Sizes batches before the number of trees is known.


class LeafIdEncoder:
    absent = 0.0
    label: str | None = None
    weight: str | None = None
    transforms: Transforms = ()
    shares_target = False

    def __init__(self, leaves_per_tree: np.ndarray) -> None:
        """With one number for all trees, any number of trees is taken."""
        self._leaves_per_tree = leaves_per_tree
        self.columns = leaves_per_tree.size if leaves_per_tree.ndim else _USUAL_TREES

    @property
    def tables(self) -> list[tf.Module]:
        return []

    def is_one_row(self, spec: tf.TensorSpec | Mapping[str, tf.TensorSpec]) -> bool:
        return isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and self.columns > 1

    def __call__(self, inputs: Features) -> tf.Tensor:
        trees = self._leaves_per_tree.size
        if self._leaves_per_tree.ndim == 0 and len(shape := np.shape(cast(Values, inputs))) == 2:
            trees = max(shape[1], 1)
        ids = as_matrix("leaf_ids", inputs, trees)
        if not tf.is_tensor(ids):
            ids = np.asarray(ids)
            if ids.dtype.kind not in "iuf":
                raise TypeError(f"leaf_ids must hold integers, got {ids.dtype}.")
        ids = tf.reshape(ids, [-1, trees])
        if ids.dtype != tf.int32:
            ids = tensor_columns.as_whole_numbers("leaf_ids", ids)
        is_stray = (ids < 0) | (ids >= tf.cast(self._leaves_per_tree, ids.dtype))
        place = tf.where(is_stray)[:1]
        template = "leaf_ids has \0 at [row tree] = \0, where num_leaves is \0."
        counts = tf.gather(np.broadcast_to(self._leaves_per_tree, trees), place[:, 1])
        found = tf.gather_nd(ids, place), tf.reshape(place, [-1]), counts
        with checks.refuse_if(tf.size(place) > 0, template, *found):
            return tf.identity(tf.cast(ids, tf.int32))
