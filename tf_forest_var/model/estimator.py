"""Everything that a layer does, free of either Keras. A call that fails changes nothing."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.data.given import dtypes_in
from tf_forest_var.data.rows import Labelled
from tf_forest_var.engines.base import Engine
from tf_forest_var.model import distribute
from tf_forest_var.model.frozen import Frozen
from tf_forest_var.model.header import Header
from tf_forest_var.model.predictor import Predictor
from tf_forest_var.model.state import LiveTables, State
from tf_forest_var.model.statistics import Statistics
from tf_forest_var.stages import STAGES, exact
from tf_forest_var.stages.base import Adaptation, AdaptOption, Context
from tf_forest_var.stages.calibration import procedure
from tf_forest_var.stages.calibration.options import Options
from tf_forest_var.stages.parity import check_parity
from tf_forest_var.stages.shard import Shard, accumulate
from tf_forest_var.util import checks
from tf_forest_var.util.progress import check_verbose
from tf_forest_var.util.types import Verbose
from tf_forest_var.util.variables import outside_any_scope

_OPTIONS = {stage.name: stage for stage in STAGES if isinstance(stage, AdaptOption)}
_IN_BAG_NEEDS = "it needs trees that were each fitted to y on a sample of their own"


class Estimator:
    def __init__(self, context: Context) -> None:
        self.state = outside_any_scope(lambda: State(context))
        self._home = distribute.Home()
        self._stock_predictor: Callable[[], Predictor | None] = lambda: None
        self._for_graph: weakref.WeakKeyDictionary[tf.Graph, Predictor] = (
            weakref.WeakKeyDictionary()
        )

    @property
    def context(self) -> Context:
        return self.state.context

    @property
    def engine(self) -> Engine:
        return self._engine_for(self.state.current())

    def _engine_for(self, statistics: Statistics) -> Engine:
        engine = self.context.engine
        if engine.ensemble or not statistics.stages:
            return engine
        return engine.with_leaves(len(statistics["count"]))

    def predictor(self) -> Predictor:
        """The one for the current statistics, or for the graph that is being traced."""
        statistics = self.state.current()
        if tf.executing_eagerly():
            return Predictor(self._engine_for(statistics), statistics, statistics)
        graph = tf.compat.v1.get_default_graph()
        while graph is not None:
            if graph in self._for_graph:
                return self._for_graph[graph]
            graph = getattr(graph, "outer_graph", None)
        return Predictor(
            self._engine_for(statistics), statistics, LiveTables(self.state, statistics)
        )

    def use_in_graph(self, graph: tf.Graph, predictor: Predictor) -> None:
        """Calls that are traced into this graph, however deep in a model, use this predictor."""
        self._for_graph[graph] = predictor

    def frozen(self, native: bool) -> Frozen:
        return Frozen(outside_any_scope(self.predictor), native)

    def use_stock_ops_in_graph(self, graph: tf.Graph) -> None:
        """Graphs that are alive together share their variables, as one SavedModel's must."""
        predictor = self._stock_predictor()
        if predictor is None or predictor.statistics is not self.state.current():
            predictor = self.frozen(native=False).predictor
            self._stock_predictor = weakref.ref(predictor)
        self.use_in_graph(graph, predictor)

    @contextlib.contextmanager
    def _reading(self, examples: Labelled) -> Iterator[tuple[Context, Labelled]]:
        """Surrounds a call that reads these rows."""
        self.state.current()
        with self.state.for_dtypes(lambda schema: dtypes_in(examples.x, schema)):
            source = self.context.source
            schema = source.schema if source and source.reads_table else None
            context = dataclasses.replace(
                self.context, engine=self.engine, is_training_set=examples.is_training_set
            )
            yield context, dataclasses.replace(examples, schema=schema)

    def _read_shard(self, context: Context, examples: Labelled, verbose: Verbose) -> Shard:
        engine, workers = context.engine, self._home.workers()

        def read() -> Shard:
            return accumulate(context, examples.batches(engine.encoder, engine.targets), verbose)

        return read() if workers is None else distribute.combine(workers, engine, read)

    def adapt(self, examples: Labelled, options: Mapping[str, object], verbose: Verbose) -> None:
        check_verbose(verbose)
        if unknown := options.keys() - {"in_bag", *_OPTIONS}:
            raise TypeError(f"adapt got an unexpected keyword argument {unknown.pop()!r}.")
        chosen = [name for name, value in options.items() if checks.flag(name, value)]
        with self._reading(examples) as (context, examples):
            if chosen:
                tables = self._with_options(context, examples, chosen, verbose)
            else:
                shard = self._read_shard(context, examples, verbose)
                tables = exact.STAGE.fit(context, shard)
            self.state.replace(tables)

    def _with_options(
        self, context: Context, examples: Labelled, chosen: list[str], verbose: Verbose
    ) -> dict[str, np.ndarray]:
        distribute.refuse(self._home.workers(), f"{chosen[0]}=True")
        engine, source = context.engine, context.source
        if engine.is_sum:
            raise ValueError(
                f"{chosen[0]}=True does not apply to a boosted or multi-output model: "
                f"{_OPTIONS[chosen[0]].needs if chosen[0] in _OPTIONS else _IN_BAG_NEEDS}, and "
                "such a model is the sum of its trees. Use calibrate for its error bars."
            )
        if chosen != ["in_bag"] and not engine.has_variances:
            raise ValueError(
                f"{chosen[-1]}=True does not apply to a model with a transformed target: its "
                "variances would not be in y's units. Pass model.regressor_ with the transformed y."
            )
        if source is None:
            raise ValueError(
                f"{chosen[0]}=True needs the source model, which LeafVariance and loaded layers do "
                "not have. Use a ForestVariance made from the model."
            )
        rows = examples.in_memory(engine.encoder, engine.targets)
        adaptation = Adaptation(engine, source, rows, "in_bag" in chosen, verbose)
        if adaptation.in_bag:
            check_parity(engine, source, rows)
            shard = Shard.of(engine, rows, adaptation.bags.moments)
        else:
            shard = accumulate(context, [rows], verbose)
        tables = exact.STAGE.fit(context, shard)
        # Last stage first, so that the jackknife's refusals come before second trees are trained.
        for name in reversed(_OPTIONS):
            tables |= _OPTIONS[name].fit(adaptation, tables) if name in chosen else {}
        return tables

    def _add(self, shard: Shard) -> None:
        """Whatever was built on the earlier statistics is dropped."""
        with self.state.lock:
            current = self.state.current()
            if current.stages and (shard.moments is None or not shard.moments.count.any()):
                return
            earlier = exact.shard_of(current) if current.stages else Shard()
            self.state.replace(exact.STAGE.fit(self.context, earlier.merged(shard)))

    def update(self, examples: Labelled, verbose: Verbose) -> None:
        check_verbose(verbose)
        with self._reading(examples) as (context, examples):
            self._add(self._read_shard(context, examples, verbose))

    def merge(self, other: "Estimator") -> None:
        if other is self:
            raise ValueError("other is this same layer, whose rows would be counted twice.")
        statistics, header = other.state.current(), Header.of(other.context)
        self.state.current()
        with self.state.for_dtypes(lambda _: header.dtypes):
            Header.of(self.context).require_same(header, "other's moments are")
            if not statistics.stages:
                raise ValueError("other has no statistics yet. Call its adapt first.")
            self._add(exact.shard_of(statistics))

    def calibrate(self, examples: Labelled, options: Options) -> None:
        distribute.refuse(self._home.workers(), "calibrate")
        self.state.current().available(None)
        with self.state.lock, self._reading(examples) as (context, examples):
            current = self.state.current()
            encoder, source = context.engine.encoder, context.source
            if options.cv is None and options.groups is None and options.predictions is None:
                # More rows than the training set has are held out, so a sample of them will do.
                most = source.training_rows if source and not options.held_out else 0
                if source and not (source.knows_size or options.held_out):
                    most = max(most, exact.shard_of(current).record.rows)
                rows = examples.sample(encoder, current.targets, most)
            else:
                rows = examples.in_memory(encoder, current.targets)
            self.state.replace(
                current.tensors
                | procedure.fit(context, current, rows, options, examples.has_own_weights())
            )
