"""A layer's present model, and the ways to serve it. A change that fails changes nothing."""

import contextlib
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Iterator

import tensorflow as tf

from forest_var import Predictor
from forest_var.model.fitted import FittedModel
from forest_var.served.outputs import Outputs
from forest_var.served.settings import Settings
from forest_var.storage.stored import Stored
from forest_var.trees.schema import Dtypes, Schema
from tf_forest_var.graphs.frozen import Frozen
from tf_forest_var.graphs.mirror import Mirror, TreeVariables
from tf_forest_var.graphs.outputs import EagerOutputs, TensorOutputs
from tf_forest_var.graphs.variables import kernel_device, outside_any_scope
from tf_forest_var.sources.base import Source
from tf_forest_var.wrappers import forks, native
from tf_forest_var.wrappers.tensors import shared
from tf_forest_var.wrappers.threads import num_threads


class State:
    def __init__(self, model: FittedModel, source: Source | None) -> None:
        self.lock = threading.RLock()
        self.mirror = outside_any_scope(Mirror)
        self._host: EagerOutputs | None = None
        self._predictor: tuple[FittedModel, Predictor] | None = None
        self._in_graphs: weakref.WeakKeyDictionary[tf.Graph, Frozen] = weakref.WeakKeyDictionary()
        self._refusal: ValueError | None = None  # Of a checkpoint, if it has not been raised yet.
        self._start_over(model, source)
        _STATES.add(self)

    def _start_over(self, model: FittedModel, source: Source | None) -> None:
        self.trees, self.source = outside_any_scope(lambda: TreeVariables(model.trees)), source
        self.mirror.tracked.routing = list(self.trees.resources)
        model = dataclasses.replace(model, trees=self.trees.trees)
        self._model = outside_any_scope(lambda: self.mirror.install(model))
        self.mirror.tracked.further = self.trees.further_tables(model)

    @property
    def model(self) -> FittedModel:
        self.adopt_any_checkpoint()
        if refusal := self._refusal:
            self._refusal = None
            raise refusal
        return self._model

    def adopt_any_checkpoint(self) -> None:
        if forks.is_stranded() or not self.mirror.is_overwritten():
            return
        with self.lock, tf.init_scope():
            if self.mirror.is_overwritten():  # Otherwise another thread was changing the model.
                self.trees.reset()
                try:
                    self.load(self.mirror.restored())
                except ValueError as error:
                    self._refusal = error
                    self.replace(self._model)

    def replace(self, model: FittedModel) -> None:
        forks.require_tensorflow()
        with self.lock:
            try:
                self._model = self.mirror.install(model)
                self.mirror.tracked.further = self.trees.further_tables(model)
                self._host = self._predictor = None
            except BaseException:  # Ctrl-C too.
                self.mirror.install(self._model)
                raise

    def load(self, stored: Stored) -> None:
        with self.for_dtypes(lambda _: stored.header(self._model).dtypes):
            self.replace(stored.into(self._model, shared))

    @contextlib.contextmanager
    def for_dtypes(self, find: Callable[[Schema], Dtypes]) -> Iterator[None]:
        """Surrounds a change. The first statistics settle the dtypes that the model reads."""
        forks.require_tensorflow()
        before, source = self._model, self.source
        if not (source and source.depends_on_dtypes and before.ensemble) or before.leaves:
            yield
            return
        with self.lock:
            dtypes = () if self._model.leaves else find(source.schema)
            if imported := source.for_dtypes(dtypes) if dtypes else None:
                trees = imported.ensemble(before.ensemble.origin)
                self._start_over(dataclasses.replace(before, trees=trees), imported.source)
            try:
                yield
            except BaseException:
                if imported:
                    self._start_over(before, source)
                raise

    def frozen(self, native: bool) -> Frozen:
        return Frozen(self.model, self.trees, native)

    def with_stock_ops(self) -> Frozen:
        """Graphs that are alive together share their variables, as one SavedModel's must."""
        frozen = next(iter(self._in_graphs.values()), None)
        if frozen is None or frozen.model is not self.model:
            frozen, self._in_graphs = self.frozen(native=False), weakref.WeakKeyDictionary()
        self._in_graphs[tf.compat.v1.get_default_graph()] = frozen
        return frozen

    def predictor(self, settings: Settings) -> Predictor:
        model, known = self.model, self._predictor
        if known is None or known[0] is not model:
            self._predictor = known = model, Predictor(model, settings)
        return known[1]

    def host_outputs(self) -> EagerOutputs:
        model, host = self.model, self._host
        if host is None or host.model is not model:
            self._host = host = EagerOutputs(model, self.trees.encoder_for(model), num_threads())
        return host

    def outputs(self) -> Outputs:
        """For the present model, or for the graph that is being traced."""
        is_eager = forks.is_stranded() or tf.executing_eagerly()
        if is_eager and (
            forks.is_stranded() or not native.has_gpu_kernels or kernel_device() == "CPU:0"
        ):
            return self.host_outputs()
        model, trees = self.model, self.trees
        return TensorOutputs(
            model, trees.encoder_for(model), trees.engine(model), self.mirror.reader(model)
        )


_STATES: weakref.WeakSet[State] = weakref.WeakSet()


def _before_fork() -> None:
    """The child could not read a checkpoint out of the variables."""
    for state in list(_STATES):
        state.adopt_any_checkpoint()


os.register_at_fork(before=_before_fork)
