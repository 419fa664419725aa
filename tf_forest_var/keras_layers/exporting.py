"""Tells every layer that `tfv.export` traces, however deep in a model, what to serve."""

import contextvars

import tensorflow as tf

from forest_var.types import Features
from tf_forest_var.graphs.frozen import Frozen
from tf_forest_var.keras_layers.state import State


class Export:
    def __init__(self, native: bool) -> None:
        self._native = native
        self.frozen: dict[State, Frozen] = {}
        # Each call of a layer in the latest graph: its input, and the graph or inner one it was in.
        self.calls: list[tuple[Frozen, Features, tf.Graph]] = []

    def stand_in(self, state: State, x: Features) -> Frozen:
        if state not in self.frozen:
            self.frozen[state] = state.frozen(self._native)
        self.calls.append((self.frozen[state], x, tf.compat.v1.get_default_graph()))
        return self.frozen[state]


current_export: contextvars.ContextVar[Export | None] = contextvars.ContextVar(
    "export", default=None
)
