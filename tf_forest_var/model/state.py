"""A layer's current statistics, and the variables through which graphs read them."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.core.schema import Dtypes, Schema
from tf_forest_var.engines.native_ops import NativeEngine
from tf_forest_var.model import storage
from tf_forest_var.model.header import Header
from tf_forest_var.model.migration import CHECKPOINT_KEYS
from tf_forest_var.model.statistics import TABLES, Statistics
from tf_forest_var.stages.base import Context
from tf_forest_var.util import forks
from tf_forest_var.util.types import Array
from tf_forest_var.util.variables import kernel_device, new_variable


def _absent(name: str) -> np.ndarray:
    return np.empty((0,) * TABLES[name].rank, TABLES[name].dtype)


class State:
    """The statistics and the variables share their memory.

    Eager calls take the whole set at once. A traced graph gets all the exact outputs from one
    variable, so it too sees either the old statistics or the new.
    """

    def __init__(self, context: Context) -> None:
        self.lock = threading.RLock()
        self.context = context
        self._current = Statistics(context.engine, {})
        self.variables = {name: new_variable(name, _absent(name)) for name in TABLES}
        self.header = new_variable("header", self.live_header(self._current))
        # What checkpoints and SavedModels see. Its attributes' names are part of the stored format.
        self.tracked = tf.Module()
        self.tracked.header = self.header
        self.tracked.tables = {CHECKPOINT_KEYS.get(k, k): v for k, v in self.variables.items()}
        self.tracked.routing = list(context.engine.resources)

    def _switch_to(self, context: Context) -> None:
        self.context, self.tracked.routing = context, list(context.engine.resources)

    @contextlib.contextmanager
    def for_dtypes(self, find: Callable[[Schema], Dtypes]) -> Iterator[None]:
        """Surrounds a change. The first statistics settle the dtypes that the model reads."""
        before, source = self.context, self.context.source
        if not (source and source.depends_on_dtypes) or self._current.stages:
            yield
            return
        with self.lock:
            dtypes = () if self._current.stages else find(source.schema)
            if imported := dtypes and source.for_dtypes(dtypes):
                engine = NativeEngine(imported.ensemble(before.engine.trees.origin))
                self._switch_to(dataclasses.replace(before, engine=engine, source=imported.source))
            try:
                yield
            except BaseException:
                self._switch_to(before)
                raise

    def load(self, stored: storage.Stored) -> None:
        with self.for_dtypes(lambda _: stored.header(self.context).dtypes):
            self.replace(stored.tables(self.context))

    def live_header(self, statistics: Statistics) -> np.ndarray:
        """The stored header, the shape that graphs are traced for, and last of all a stamp."""
        shape = [len(statistics.get("count", ())), statistics.targets]
        return np.append(Header.of(self.context).words(), [*shape, statistics.stamp])

    def current(self) -> Statistics:
        forks.require_tensorflow()
        if tf.executing_eagerly():
            return self._current_eagerly()
        with tf.init_scope():
            return self._current_eagerly()

    def _current_eagerly(self) -> Statistics:
        # A checkpoint writes the variables without telling anyone; the stamp gives it away.
        current = self._current
        if self._stamp() == current.stamp:
            return current
        with self.lock:
            if self._stamp() != self._current.stamp:
                self._adopt_checkpoint()
            return self._current

    def _stamp(self) -> int:
        """By the raw op, since every call pays for it."""
        return memoryview(tf.raw_ops.ReadVariableOp(resource=self.header.handle, dtype=tf.int64))[
            -1
        ]

    def _adopt_checkpoint(self) -> None:
        restored = {name: np.asarray(variable.value()) for name, variable in self.variables.items()}
        self.context.engine.reset_variables()
        try:
            self.load(storage.from_checkpoint(np.asarray(self.header.value()), restored))
        except ValueError:
            self._install(self._current)
            raise

    def replace(self, tables: Mapping[str, Array]) -> None:
        with self.lock, tf.init_scope(), tf.device(kernel_device()):
            old, new = self._current, Statistics(self.context.engine, tables)
            try:
                self._install(new)
            except BaseException:  # Ctrl-C too.
                self._install(old)
                raise

    def _install(self, statistics: Statistics) -> None:
        # What is dropped goes first, so that it is never served beside the new leaf table.
        for name in sorted(TABLES, key=lambda name: name in statistics.tensors):
            self.variables[name].assign(statistics.tensors.get(name, _absent(name)))
        self.header.assign(self.live_header(statistics))
        self._current = statistics


class LiveTables:
    """Reads the variables in one graph, which then follows later changes or says why it cannot."""

    def __init__(self, state: State, statistics: Statistics) -> None:
        self._state, self._statistics = state, statistics
        self._tensors: dict[str, tf.Tensor] = {}
        same = tf.raw_ops.Equal(
            x=state.header.value()[:-1],
            y=state.live_header(statistics)[:-1],
            incompatible_shape_error=False,
        )
        message = (
            "The layer no longer holds statistics like those that this graph was traced with. "
            "Either a checkpoint of another forest, ddof, shrinkage or format version was "
            "restored, or the number of targets has changed. Call the layer itself to check the "
            "checkpoint, or trace again."
        )
        self._is_same_layer = tf.Assert(tf.reduce_all(same), [message])

    def tensor(self, name: str) -> tf.Tensor:
        if name not in self._tensors:
            with tf.control_dependencies([self._is_same_layer]):
                value = self._state.variables[name].value()
            self._tensors[name] = value if name == "leaf_table" else _if_present(name, value)
        return self._tensors[name]

    def array(self, name: str) -> np.ndarray:
        return self._statistics[name]


def _if_present(name: str, value: tf.Tensor) -> tf.Tensor:
    message = (
        f"The layer no longer holds the {name} that this graph was traced with, because its "
        "statistics have changed. Call adapt as before, and calibrate if it was used."
    )
    with tf.control_dependencies([tf.Assert(tf.size(value, tf.int64) > 0, [message])]):
        return tf.identity(value)
