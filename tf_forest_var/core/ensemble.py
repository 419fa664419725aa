"""A trained model, in the form that is walked and stored."""

import dataclasses
import functools
import zlib

import numpy as np

from tf_forest_var.core.aggregation import Aggregation
from tf_forest_var.core.forest import Forest
from tf_forest_var.core.packed_forest import PackedForest
from tf_forest_var.core.packing import pack
from tf_forest_var.core.schema import Schema
from tf_forest_var.core.steps import StepTable


@dataclasses.dataclass(frozen=True)
class Ensemble:
    packed: PackedForest
    leaf_values: np.ndarray  # [leaves, targets] float64
    schema: Schema
    steps: StepTable | None  # None where the trees read the encoded columns themselves.
    aggregation: Aggregation
    training_rows: int  # As far as the model shows; 0 where it does not.
    origin: str = ""  # The kind of model that it came from, for people to read.

    @classmethod
    def of(cls, forest: Forest, schema: Schema, training_rows: int, origin: str = "") -> "Ensemble":
        if not np.isfinite(forest.leaf_values).all():
            raise ValueError("model has a leaf whose value is not finite.")
        return cls(
            pack(forest, len(forest.steps) or schema.num_columns),
            np.ascontiguousarray(forest.leaf_values, np.float64),
            schema,
            StepTable.of(forest.steps, schema.dtype) if forest.steps else None,
            forest.aggregation,
            training_rows,
            origin,
        )

    @property
    def targets(self) -> int:
        return self.leaf_values.shape[1]

    @property
    def has_variances(self) -> bool:
        """Whether each target has trees that each predict it, in its own units."""
        aggregation = self.aggregation
        is_averaged = not aggregation.is_sum or aggregation.forest_per_target
        return is_averaged and not self.schema.transforms

    def walked_codes(self) -> np.ndarray:
        return self.steps.codes_per_function() if self.steps else self.schema.codes_per_column()

    @functools.cached_property
    def fingerprint(self) -> int:
        """Ties stored statistics to their trees, so it must not change between releases."""
        routing = zlib.crc32(self.packed.words.data)
        for table in vars(self.steps).values() if self.steps else ():
            routing = zlib.crc32(table.data, routing)
        return routing << 31 ^ zlib.crc32(self.leaf_values.data)
