"""What an export serves in place of a layer: its model as it stood, and only what is read."""

import numpy as np
import tensorflow as tf

from forest_var.model.fitted import FittedModel
from forest_var.types import Array
from tf_forest_var.graphs.mirror import TreeVariables
from tf_forest_var.graphs.outputs import TensorOutputs
from tf_forest_var.graphs.portable import PortableEngine
from tf_forest_var.graphs.variables import new_variable, outside_any_scope

# These are small. As constants, they let the graph leave out what this model does not need.
_CONSTANTS = (
    "calibration_curves",
    "calibration_record",
    "jackknife_prior",
    "noise_runs",
    "feature_limits",
)


class Frozen:
    def __init__(self, model: FittedModel, trees: TreeVariables, native: bool) -> None:
        self.model, self._trees = model, trees
        self._variables: dict[str, tf.Variable] = {}
        self._encoder, self._further = trees.encoder_for(model), trees.further_tables(model)
        self._portable = PortableEngine(model.ensemble) if model.ensemble and not native else None

    def _read(self, array: np.ndarray) -> Array:
        if (name := self.model.name_of(array)) in _CONSTANTS:
            return array
        if name not in self._variables:
            self._variables[name] = outside_any_scope(lambda: new_variable(name, array))
        return self._variables[name].value()

    def outputs(self) -> TensorOutputs:
        engine = self._portable or self._trees.engine(self.model)
        return TensorOutputs(self.model, self._encoder, engine, self._read)

    @property
    def is_calibrated(self) -> bool:
        """Whether a graph has used it for calibrated outputs."""
        return "calibration_table" in self._variables

    @property
    def resources(self) -> list[tf.Module | tf.Variable]:
        own = self._trees.resources
        if self._portable:
            own = [*self._trees.encoder.tables.values(), *self._portable.resources]
        return [*own, *self._further, *self._variables.values()]
