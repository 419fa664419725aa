"""Copies of just the tables that an export needs."""

import numpy as np
import tensorflow as tf

from tf_forest_var.engines.portable import PortableEngine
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


class Frozen:
    """What an export serves in place of a layer."""

    def __init__(self, live: Predictor, native: bool) -> None:
        engine = live.engine if native or not live.engine.ensemble else PortableEngine(live.engine)
        self.tables = FrozenTables(live.statistics)
        self.predictor = Predictor(engine, live.statistics, self.tables)

    @property
    def resources(self) -> list[tf.Module | tf.Variable]:
        return [*self.predictor.engine.resources, *self.tables.variables.values()]
