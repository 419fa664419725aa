"""A layer's statistics: the named tables, and the variables through which graphs read them."""

import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_forest_var.moments import Moments
from tf_forest_var.routing import Routing
from tf_forest_var.variables import kernel_device, new_variable

FORMAT_VERSION = 1

# Name: dtype and rank, by stage. A stage's tables are all present or all absent.
STAGES: dict[str, dict[str, tuple[type, int]]] = {
    "adapt": {
        "count": (np.float64, 1),
        "mean": (np.float64, 2),
        "deviations": (np.float64, 2),
        "row_sketch": (np.int64, 1),
        "in_bag": (np.int64, 1),
    },
    "two_tree": {
        "second_forest": (np.uint32, 1),
        "second_values": (np.float64, 2),
        "first_means": (np.float64, 2),
        "second_tally": (np.int64, 1),
    },
    "jackknife": {"jackknife_matrix": (np.float64, 2), "jackknife_prior": (np.float64, 2)},
    "calibrate": {
        "calibration_table": (np.float64, 2),
        "calibration_curves": (np.float64, 2),
        "coverage": (np.float64, 1),
    },
}
STORED = {name: kind for tables in STAGES.values() for name, kind in tables.items()}
# The leaf table follows from the moments and the layer's settings, so files leave it out.
TABLES = STORED | {"leaf_table": (np.float64, 2)}


class Statistics:
    """An unchanging set of tables."""

    def __init__(self, tables: Mapping[str, Any], stamp: int = 0) -> None:
        self.tensors = {name: tf.convert_to_tensor(table) for name, table in tables.items()}
        self.stages = {stage for stage, names in STAGES.items() if names.keys() <= tables.keys()}
        self.stamp = stamp or secrets.randbits(62) + 1

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.tensors[name])

    @property
    def moments(self) -> Moments:
        return Moments(self["count"], self["mean"], self["deviations"])

    @property
    def targets(self) -> int:
        return self.tensors["mean"].shape[1]

    def stored(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in STORED if name in self.tensors}


def _absent(name: str) -> np.ndarray:
    dtype, rank = TABLES[name]
    return np.empty((0,) * rank, dtype)


class State:
    """Holds the current statistics. They and the variables share their memory.

    Eager calls take the whole set at once. A traced graph gets all the exact outputs from one
    variable, so it too sees either the old statistics or the new.
    """

    def __init__(self, routing: Routing, restore: Callable[[dict], dict]) -> None:
        """`restore` checks the stored form, and returns all the tables."""
        self.lock = threading.RLock()
        self._routing = routing
        self._restore = restore
        self._current = Statistics({})
        self.variables = {name: new_variable(name, _absent(name)) for name in TABLES}
        self.header = new_variable("header", self._header(self._current))

    def _header(self, statistics: Statistics) -> np.ndarray:
        return np.array([FORMAT_VERSION, self._routing.fingerprint, statistics.stamp], np.int64)

    def current(self) -> Statistics:
        if tf.executing_eagerly():
            return self._current_eagerly()
        with tf.init_scope():
            return self._current_eagerly()

    def _current_eagerly(self) -> Statistics:
        # A checkpoint writes the variables without telling anyone; the stamp gives it away.
        current = self._current
        if np.asarray(self.header.value())[-1] == current.stamp:
            return current
        with self.lock:
            if np.asarray(self.header.value())[-1] != self._current.stamp:
                self._adopt_checkpoint()
            return self._current

    def _adopt_checkpoint(self) -> None:
        restored = {name: np.asarray(self.variables[name].value()) for name in STORED}
        try:
            self.load({"header": np.asarray(self.header.value()), **restored})
        except ValueError:
            self._routing.reset_variables()
            self._install(self._current)
            raise

    def as_arrays(self) -> dict[str, np.ndarray]:
        """The stored form: a header and the tables that are present."""
        current = self.current()
        return {"header": self._header(current)[:2], **current.stored()}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.replace(self._restore(dict(arrays)))

    def replace(self, tables: Mapping[str, Any]) -> None:
        with self.lock, tf.init_scope(), tf.device(kernel_device()):
            old, new = self._current, Statistics(tables)
            try:
                self._install(new)
            except BaseException:  # Ctrl-C too.
                self._install(old)
                raise

    def _install(self, statistics: Statistics) -> None:
        # What is dropped goes first, so that it is never served beside the new leaf table.
        for name in sorted(TABLES, key=lambda name: name in statistics.tensors):
            self.variables[name].assign(statistics.tensors.get(name, _absent(name)))
        self.header.assign(self._header(statistics))
        self._current = statistics
