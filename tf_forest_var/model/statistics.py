"""One unchanging set of a layer's tables."""

import secrets
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_forest_var.engines.base import Engine
from tf_forest_var.model.outputs import check_possible, stages_of
from tf_forest_var.stages import STAGES
from tf_forest_var.util.types import Array

TABLES = {name: table for stage in STAGES for name, table in stage.tables.items()}


class Statistics(Mapping[str, np.ndarray]):
    """Holds tensors, and shows their memory as arrays."""

    def __init__(self, engine: Engine, tables: Mapping[str, Array]) -> None:
        self.tensors = {name: tf.convert_to_tensor(table) for name, table in tables.items()}
        self.stages = [stage for stage in STAGES if stage.tables.keys() <= tables.keys()]
        self.targets: int = self.tensors["mean"].shape[1] if self.stages else 0
        self.stage_of = {key: stage for stage in self.stages for key in stage.ready(engine, self)}
        self.outputs = list(self.stage_of)
        self._engine = engine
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

    def available(self, selected: Sequence[str] | None) -> Sequence[str]:
        """The selected keys, which must be ready, or else all that are."""
        if not self.outputs:
            raise RuntimeError("The layer has no statistics yet. Call adapt(x, y) first.")
        for key in selected or ():
            if key not in self.stage_of:
                check_possible(self._engine, [key])
                raise RuntimeError(
                    f"The output {key!r} needs {stages_of(self._engine)[key].how_to_get(key)}, "
                    "called after the last change to the layer's statistics."
                )
        return selected or self.outputs

    def output_shapes(self) -> dict[str, list[int]]:
        """Without the axis of the rows."""
        last = [self.targets] if self.targets > 1 else []
        return {key: stage.output_shape(key, self) + last for key, stage in self.stage_of.items()}

    def stored(self) -> dict[str, np.ndarray]:
        return {name: array for s in self.stages for name, array in s.stored(self).items()}
