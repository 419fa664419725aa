"""Computes a layer's outputs with a given engine and tables."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
import scipy.sparse
import tensorflow as tf

from tf_forest_var.data.rows import dense_pieces
from tf_forest_var.data.tables import in_batches
from tf_forest_var.engines.base import Engine, TableReader
from tf_forest_var.model.statistics import Statistics
from tf_forest_var.stages.base import Batch, Stage
from tf_forest_var.util.types import Features

# TensorFlow copies an array. Small copies reuse their memory, and a large one waits for new pages.
_BYTES_PER_PIECE = 1 << 22
_FEWEST_ROWS = 2048


@dataclasses.dataclass
class Predictor:
    engine: Engine
    statistics: Statistics
    tables: TableReader  # Those statistics, or the variables that hold them.
    # Is told of each call's inputs, so that an export can ask more about the same rows.
    on_call: Callable[[Features], None] | None = None

    def batch(self, inputs: Features, stages: Collection[Stage]) -> Batch:
        """Encodes rows, to be walked with the one table that serves all these stages."""
        walked = "leaf_table"
        for stage in self.statistics.stages:
            walked = stage.walks if stage.walks and stage in stages else walked
        x = self.engine.encoder(inputs)
        return Batch(self.engine, x, self.tables, self.statistics.targets, walked)

    def _pieces(self, inputs: Features) -> Iterator[Features] | None:
        if type(inputs) is not np.ndarray:
            is_sparse = scipy.sparse.issparse(inputs)
            return dense_pieces(inputs, self.engine.encoder) if is_sparse else None
        if inputs.nbytes <= _BYTES_PER_PIECE or not tf.executing_eagerly():
            return None
        rows = max(len(inputs) * _BYTES_PER_PIECE // inputs.nbytes, _FEWEST_ROWS)
        return in_batches(inputs, rows) if len(inputs) > 2 * rows else None

    def outputs(
        self, inputs: Features, selected: Sequence[str] | None, dtype: tf.DType
    ) -> dict[str, tf.Tensor]:
        """Does only the work that the selected keys need."""
        keys = self.statistics.available(selected)
        if self.on_call:
            self.on_call(inputs)
        if pieces := self._pieces(inputs):
            parts = [self.outputs(piece, keys, dtype) for piece in pieces]
            return {key: tf.concat([part[key] for part in parts], 0) for key in keys}
        needed: dict[Stage, list[str]] = {}
        for key in keys:
            needed.setdefault(self.statistics.stage_of[key], []).append(key)
        batch, results = self.batch(inputs, needed), {}
        # Last stage first: they need the walk's sums in float64, and the exact stage takes either.
        for stage in reversed(self.statistics.stages):
            if stage in needed:
                results.update(stage.compute(batch, needed[stage], dtype))
        return {key: results[key] for key in keys}
