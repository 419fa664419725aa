"""Runs each way of fitting on a layer's state."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

from forest_var import checks
from forest_var.inputs.encoding import Encoder
from forest_var.storage.header import Header
from tf_forest_var.data.by_columns import ByColumns, check_by
from tf_forest_var.data.rows import Labelled
from tf_forest_var.fitting import adapt
from tf_forest_var.fitting.calibrate import calibrated
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.options import Options
from tf_forest_var.fitting.shard import Shard, accumulate
from tf_forest_var.keras_layers import distribute
from tf_forest_var.keras_layers.state import State
from tf_forest_var.util.progress import Verbose, check_verbose
from tf_forest_var.wrappers.tensors import value_errors


class Estimator:
    def __init__(self, state: State) -> None:
        self.state = state
        # As a Keras model does, the layer remembers the strategy that it was made under.
        self._first_workers = distribute.current_workers()

    @property
    def _workers(self) -> distribute.Workers | None:
        return distribute.current_workers() or self._first_workers

    @property
    def context(self) -> Context:
        return Context(self.state.model, self.state.source)

    @contextlib.contextmanager
    def _reading(self, examples: Labelled) -> Iterator[tuple[Context, Encoder, Labelled]]:
        """Surrounds a call that reads these rows."""
        self.state.adopt_any_checkpoint()
        with value_errors(), self.state.for_dtypes(examples.dtypes):
            model, source = self.state.model, self.state.source
            yield (
                Context(model, source, examples.is_training_set),
                self.state.trees.own_encoder(model),
                dataclasses.replace(examples, keeps_x=bool(source and source.reads_table)),
            )

    def _shard(
        self, context: Context, encoder: Encoder, examples: Labelled, verbose: Verbose
    ) -> Shard:
        def read() -> Shard:
            return accumulate(
                context, examples.batches(encoder, context.model.trees.targets), verbose
            )

        workers, fingerprint = self._workers, context.model.trees.fingerprint
        return read() if workers is None else distribute.combine(workers, fingerprint, read)

    def adapt(self, examples: Labelled, options: Mapping[str, object], verbose: Verbose) -> None:
        check_verbose(verbose)
        chosen = [name for name, value in options.items() if checks.flag(name, value)]
        with self._reading(examples) as (context, encoder, examples):
            if chosen:
                distribute.refuse(self._workers, f"{chosen[0]}=True")
                source = adapt.check_options(context, chosen)
                rows = examples.in_memory(encoder, context.model.trees.targets)
                model = adapt.with_options(context, source, rows, chosen, verbose)
            else:
                model = adapt.with_shard(context, self._shard(context, encoder, examples, verbose))
            self.state.replace(model)

    def _add(self, shard: Shard) -> None:
        with self.state.lock:
            self.state.replace(adapt.with_added(self.context, shard))

    def update(self, examples: Labelled, verbose: Verbose) -> None:
        check_verbose(verbose)
        with self._reading(examples) as reading:
            self._add(self._shard(*reading, verbose))

    def merge(self, other: "Estimator") -> None:
        if other is self:
            raise ValueError("other is this same layer, whose rows would be counted twice.")
        header = Header.of(theirs := other.state.model)
        self.state.adopt_any_checkpoint()
        with self.state.for_dtypes(lambda _: header.dtypes):
            Header.of(self.state.model).require_same(header, "other's statistics are")
            if not theirs.leaves:
                raise ValueError("other has no statistics yet. Call its adapt first.")
            self._add(Shard.behind(theirs))

    def calibrate(self, examples: Labelled, options: Options) -> None:
        distribute.refuse(self._workers, "calibrate")
        self.state.model.available(None)
        with self.state.lock, self._reading(examples) as (context, encoder, examples):
            model, source = context.model, context.source
            by = ByColumns({}, ())
            if check_by(options.by):
                if not model.ensemble:
                    raise ValueError(f"by={options.by!r} needs features, which LeafVariance lacks.")
                by = ByColumns.find(options.by, examples.some_features(), model.trees.schema)
                examples = dataclasses.replace(examples, further=by.further)
            if options.cv is None and options.groups is None and options.predictions is None:
                # More rows than the training set has are held out, so a sample of them will do.
                most = source.training_rows if source and not options.held_out else 0
                if source and not (source.knows_size or options.held_out):
                    most = max(most, Shard.behind(model).record.rows)
                rows = examples.sample(encoder, model.targets, most)
            else:
                rows = examples.in_memory(encoder, model.targets)
            self.state.replace(calibrated(context, rows, options, by, examples.has_own_weights()))
