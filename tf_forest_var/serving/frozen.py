"""Copies of just the tables that an export needs, and the layers that get them."""

import inspect

import numpy as np
import tensorflow as tf

from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.portable import PortableEngine
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.model.predictor import Predictor
from tf_forest_var.model.statistics import Statistics
from tf_forest_var.util.variables import new_variable, outside_any_scope


class FrozenTables:
    """Statistics as they stood when the export began. Each table that is read gets a variable."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self.variables: dict[str, tf.Variable] = {}

    def tensor(self, name: str) -> tf.Tensor:
        if name not in self.variables:
            value = self._statistics.tensor(name)
            self.variables[name] = outside_any_scope(lambda: new_variable(name, value))
        return self.variables[name].value()

    def array(self, name: str) -> np.ndarray:
        return self._statistics[name]


class FrozenLayer:
    def __init__(self, layer: VarianceLayer, native: bool) -> None:
        self.layer = layer
        live = outside_any_scope(layer.estimator.predictor)
        engine: Engine = live.engine
        if engine.ensemble and not native:
            engine = PortableEngine(engine)
        self._tables = FrozenTables(live.statistics)
        self.predictor = Predictor(engine, live.statistics, self._tables)

    @property
    def is_used(self) -> bool:
        return bool(self._tables.variables)

    @property
    def resources(self) -> list[tf.Module | tf.Variable]:
        return [*self.predictor.engine.resources, *self._tables.variables.values()]


def layers_in(subject: tf.Module) -> list[VarianceLayer]:
    """Our layers at any depth of a model, those that a Lambda layer's function names included."""
    found = tf.train.TrackableView(subject).descendants()
    for function in [getattr(part, "function", None) for part in found]:
        if inspect.isfunction(function):
            names = inspect.getclosurevars(function)
            found += [*names.nonlocals.values(), *names.globals.values()]
    return list({id(part): part for part in found if isinstance(part, VarianceLayer)}.values())
