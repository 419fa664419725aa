"""Computes a layer's outputs with a given engine and tables."""

import dataclasses
from collections.abc import Sequence

import scipy.sparse
import tensorflow as tf

from tf_forest_var.data.rows import dense_pieces
from tf_forest_var.engines.base import Engine, TableReader, as_output
from tf_forest_var.model import outputs
from tf_forest_var.model.statistics import Statistics
from tf_forest_var.stages.base import Batch
from tf_forest_var.util.types import Features


@dataclasses.dataclass(frozen=True)
class Predictor:
    engine: Engine
    statistics: Statistics
    tables: TableReader  # Those statistics, or the variables that hold them.

    def outputs(
        self, inputs: Features, selected: Sequence[str] | None, dtype: tf.DType
    ) -> dict[str, tf.Tensor]:
        """Does only the work that the selected keys need."""
        keys = outputs.available(self.statistics.stages, selected)
        if not scipy.sparse.issparse(inputs):
            return self._of_encoded(self.engine.encoder(inputs), keys, dtype)
        parts = [self.outputs(piece.toarray(), keys, dtype) for piece in dense_pieces(inputs)]
        return {key: tf.concat([part[key] for part in parts], 0) for key in keys}

    def _of_encoded(
        self, x: tf.Tensor, keys: Sequence[str], dtype: tf.DType
    ) -> dict[str, tf.Tensor]:
        fitted, targets = self.statistics.stages, self.statistics.targets
        needed = {outputs.STAGE_OF[key] for key in keys}
        walked = [s.walks for s in fitted if s.walks and (s in needed or s is fitted[0])][-1]
        batch, results = Batch(self.engine, x, self.tables, targets, walked), {}
        # Last stage first: they need the walk's sums in float64, and the exact stage takes either.
        for stage in reversed(fitted):
            if stage in needed:
                results.update(stage.compute(batch, keys, dtype))
        return {key: as_output(results[key], targets, dtype) for key in keys}
