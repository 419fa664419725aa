"""Makes layers trace copies of just the tables that an export needs."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_forest_var.packing import PackedForest
from tf_forest_var.portable import PortableRouting
from tf_forest_var.routing import ForestRouting, Routing
from tf_forest_var.state import Statistics
from tf_forest_var.variables import new_variable, outside_any_scope


class FrozenLayer:
    """One layer's statistics as they stood when the export began."""

    def __init__(
        self, routing: Routing, statistics: Statistics, keys: Sequence[str], native: bool
    ) -> None:
        self.statistics = statistics
        self.routing = routing
        self._variables: dict[str, tf.Variable] = {}
        if isinstance(routing, ForestRouting) and not native:
            needs_second = any(key.startswith("approx_") for key in keys)
            second = PackedForest(statistics["second_forest"]) if needs_second else None
            self.routing = outside_any_scope(lambda: PortableRouting(routing, second))

    def table(self, name: str) -> tf.Tensor:
        if name not in self._variables:
            value = self.statistics.tensors[name]
            self._variables[name] = outside_any_scope(lambda: new_variable(name, value))
        return self._variables[name].value()

    @property
    def resources(self) -> list:
        return [*self.routing.resources, *self._variables.values()]


class Export:
    def __init__(self, native: bool) -> None:
        self.native = native
        self.layers: dict[Any, FrozenLayer] = {}

    def frozen(
        self, owner: Any, routing: Routing, statistics: Statistics, keys: Sequence[str]
    ) -> FrozenLayer:
        if owner not in self.layers:
            self.layers[owner] = FrozenLayer(routing, statistics, keys, self.native)
        return self.layers[owner]


# Ambient, because a layer may lie at any depth of a model that knows nothing of exports.
current_export: contextvars.ContextVar[Export | None] = contextvars.ContextVar(
    "export", default=None
)


@contextlib.contextmanager
def exporting(native: bool) -> Iterator[Export]:
    token = current_export.set(export := Export(native))
    try:
        yield export
    finally:
        current_export.reset(token)
