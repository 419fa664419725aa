"""A source model, imported: its native routing, and the way back to its library."""

import dataclasses
from typing import Any

import numpy as np

from tf_forest_var.packing import pack
from tf_forest_var.routing import ForestRouting
from tf_forest_var.sources import Source, open_source


@dataclasses.dataclass(frozen=True)
class ImportedForest:
    source: Source
    routing: ForestRouting
    leaf_weights: np.ndarray


def import_forest(model: Any, learner: Any) -> ImportedForest:
    source = open_source(model, learner)
    forest = source.read_forest()
    if not np.isfinite(forest.leaf_values).all():
        raise ValueError("model has a leaf whose value is not finite.")
    packed = pack(forest, source.schema.num_columns)
    values = np.ascontiguousarray(forest.leaf_values, np.float64)
    routing = ForestRouting(packed, values, source.schema, source.training_rows)
    return ImportedForest(source, routing, forest.leaf_weights.astype(np.float32))
