"""One unchanging set of a layer's tables."""

import secrets
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.engines.base import Engine
from tf_forest_var.stages import STAGES
from tf_forest_var.util.types import Array

TABLES = {name: table for stage in STAGES for name, table in stage.tables.items()}


class Statistics(Mapping[str, np.ndarray]):
    """Holds tensors, and shows their memory as arrays."""

    def __init__(self, engine: Engine, tables: Mapping[str, Array]) -> None:
        self.tensors = {name: tf.convert_to_tensor(table) for name, table in tables.items()}
        self.stages = [stage for stage in STAGES if stage.tables.keys() <= tables.keys()]
        self.targets: int = self.tensors["mean"].shape[1] if self.stages else 0
        self.outputs = [key for stage in self.stages for key in stage.ready(engine, self)]
        self.stamp = secrets.randbits(62)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.tensors[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def tensor(self, name: str) -> tf.Tensor:
        return self.tensors[name]

    def array(self, name: str) -> np.ndarray:
        return self[name]

    def output_shapes(self) -> dict[str, list[int]]:
        """Without the axis of the rows."""
        last = [self.targets] if self.targets > 1 else []
        keys = ((stage, key) for stage in self.stages for key in stage.outputs)
        return {
            key: stage.output_shape(key, self) + last for stage, key in keys if key in self.outputs
        }

    def stored(self) -> dict[str, np.ndarray]:
        return {name: array for s in self.stages for name, array in s.stored(self).items()}
