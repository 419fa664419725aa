"""Reads a `tf.data.Dataset` in large batches."""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from forest_var.inputs.containers import rows_per_batch
from forest_var.trees.schema import Schema
from forest_var.types import Features, Values
from tf_forest_var.data.rows import Labelled, Stream

type Examples = Features | tf.data.Dataset


def labelled(x: Examples, y: Values | None, weights: Values | None) -> Labelled:
    is_dataset = isinstance(x, tf.data.Dataset | tf.distribute.DistributedDataset)
    return Labelled(_Dataset(x) if is_dataset else x, y, weights)


def features_in(dataset: tf.data.Dataset) -> Iterator[Features]:
    _refuse_infinite(dataset)
    return (element[0] if isinstance(element, tuple) else element for element in dataset)


def _refuse_infinite(dataset: tf.data.Dataset) -> None:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The dataset x is infinite. Remove its repeat(), or bound it with take().")


def _is_one_row(spec: tf.TensorSpec | Mapping[str, tf.TensorSpec], schema: Schema) -> bool:
    """Whether the inputs have a feature of several columns, but no batch axis."""
    if not isinstance(spec, Mapping):
        return isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and schema.num_columns > 1
    wide = (f.name for f in schema.features if f.num_columns > 1 and f.name in spec)
    return any(spec[name].shape.rank == 1 for name in wide)


class _Dataset(Stream):
    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset, spec = dataset, dataset.element_spec
        self.has_weights = isinstance(spec, tuple) and len(spec) == 3

    def first_features(self) -> Features:
        is_local = isinstance(self._dataset, tf.data.Dataset)
        first = next(features_in(self._dataset.take(1)), []) if is_local else []
        widen = np.atleast_1d if isinstance(first, Mapping) else np.atleast_2d
        return tf.nest.map_structure(widen, first)

    def batches(self, schema: Schema) -> Iterator[tuple]:
        dataset, spec = self._dataset, self._dataset.element_spec
        is_local = isinstance(dataset, tf.data.Dataset)
        if isinstance(spec, Mapping) and schema.label in spec and is_local:
            dataset = dataset.map(lambda columns: (columns, columns[schema.label]))
            spec = dataset.element_spec
        if not isinstance(spec, tuple) or len(spec) not in (2, 3):
            raise ValueError(f"The dataset x must yield (x, y) or (x, y, weight), got {spec}.")
        if not is_local:
            strategy = tf.distribute.get_strategy()
            return (part for step in dataset for part in strategy.experimental_local_results(step))
        _refuse_infinite(dataset)
        specs, size = tf.nest.flatten(spec), rows_per_batch(schema.num_columns)
        if not all(isinstance(s, tf.TensorSpec) and s.shape.rank is not None for s in specs):
            return iter(dataset)
        is_unbatched = _is_one_row(spec[0], schema) or any(s.shape.rank == 0 for s in specs)
        return iter(dataset.batch(size) if is_unbatched else dataset.rebatch(size))
