"""Step functions in stock TensorFlow ops."""

import numpy as np
import tensorflow as tf

from forest_var.trees.step_table import LOWEST_KEY, StepTable
from tf_forest_var.graphs.portable.keys import ordered_keys
from tf_forest_var.graphs.variables import new_variable


class PortableSteps(tf.Module):
    """One search serves functions of about the same length, padded with their last step."""

    def __init__(self, table: StepTable) -> None:
        super().__init__()
        columns, counts = table.layout.T
        sizes = np.ceil(np.log(counts) / np.log(16)).clip(2)
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._columns = tuple(columns[group] for group in groups)
        self._order = np.argsort(np.concatenate(groups))
        self.edges, self.values = [], []
        for group in groups:
            padded = np.minimum(np.arange(counts[group].max()), counts[group, None] - 1)
            places = table.starts[group, None] + padded
            self.edges.append(new_variable("step_edges", table.edges[places[:, 1:]]))
            self.values.append(new_variable("step_values", table.values[places]))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        by_column, parts = tf.transpose(x), []
        for columns, edges, values in zip(self._columns, self.edges, self.values, strict=True):
            keys = ordered_keys(tf.gather(by_column, columns), LOWEST_KEY)
            parts.append(tf.gather(values, tf.searchsorted(edges, keys, "right"), batch_dims=1))
        stepped = parts[0] if len(parts) == 1 else tf.gather(tf.concat(parts, 0), self._order)
        return tf.transpose(stepped)
