"""Everything that a layer does, free of either Keras."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from tf_forest_var import calibration, checks, distribute, jackknife, outputs, sketch, storage
from tf_forest_var.bags import in_bag_moments, recover_bags
from tf_forest_var.frozen import current_export
from tf_forest_var.imported import ImportedForest
from tf_forest_var.moments import Moments, paired
from tf_forest_var.progress import check_verbose
from tf_forest_var.routing import Routing
from tf_forest_var.rows import Rows, dense_pieces, read_all, read_batches
from tf_forest_var.shard import Shard, accumulate
from tf_forest_var.state import State, Statistics
from tf_forest_var.two_tree import train_second_trees
from tf_forest_var.variables import outside_any_scope


class Estimator:
    def __init__(
        self, routing: Routing, forest: ImportedForest | None, ddof: float, shrinkage: float
    ) -> None:
        self.given_routing, self.forest = routing, forest
        self.ddof, self.shrinkage = ddof, shrinkage
        self.state = outside_any_scope(lambda: State(routing, self._restored))

    @property
    def routing(self) -> Routing:
        return self._routing_for(self.state.current())

    def _routing_for(self, statistics: Statistics) -> Routing:
        count = statistics.tensors.get("count")
        return self.given_routing if count is None else self.given_routing.with_leaves(len(count))

    def predict(self, inputs: Any, selected: Sequence[str] | None, dtype: str) -> dict[str, Any]:
        statistics = self.state.current()
        keys = outputs.available(statistics.stages, selected)
        routing = self._routing_for(statistics)
        table = statistics.tensors.__getitem__ if tf.executing_eagerly() else self._read_in_graph
        if export := current_export.get():
            frozen = export.frozen(self, routing, statistics, keys)
            routing, table = frozen.routing, frozen.table

        def of(piece: Any) -> dict[str, tf.Tensor]:
            x = routing.encode(piece)
            return outputs.compute(routing, x, table, keys, statistics.targets, dtype)

        if not scipy.sparse.issparse(inputs):
            return of(inputs)
        return tf.nest.map_structure(lambda *v: tf.concat(v, 0), *map(of, dense_pieces(inputs)))

    def _read_in_graph(self, name: str) -> tf.Tensor:
        value = self.state.variables[name].value()
        if name == "leaf_table" and self.given_routing.leaf_values is not None:
            return value  # The native walk makes the same check.
        message = (
            f"The layer no longer holds the {name} that this graph was traced with, because its "
            "statistics have changed. Call adapt as before, and calibrate if it was used."
        )
        with tf.control_dependencies([tf.Assert(tf.size(value, tf.int64) > 0, [message])]):
            return tf.identity(value)

    def _leaf_table(self, moments: Moments) -> np.ndarray:
        routing = self.given_routing.with_leaves(len(moments.count))
        offsets, predictions = routing.leaf_offsets, routing.leaf_values
        if predictions is None:
            predictions = moments.mean_or(moments.tree_means(offsets))
        return paired(predictions, moments.variance(offsets, self.ddof, self.shrinkage))

    def _restored(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        tables = storage.checked_statistics(self.given_routing, arrays)
        if tables:
            moments = Moments(tables["count"], tables["mean"], tables["deviations"])
            tables["leaf_table"] = self._leaf_table(moments)
        return tables

    def _tables(self, shard: Shard, *, in_bag: bool) -> dict[str, np.ndarray]:
        moments = shard.moments
        if moments is None or not moments.count.any():
            raise ValueError("x has no rows with any weight, so there is nothing to learn from.")
        if not np.isfinite(moments.deviations).all():
            raise ValueError("y is too large: its sums of squares overflow float64. Rescale it.")
        return vars(moments) | {
            "row_sketch": shard.sketch,
            "in_bag": np.array([in_bag], np.int64),
            "leaf_table": self._leaf_table(moments),
        }

    def _read_shard(self, x: Any, y: Any, weights: Any, verbose: Any, strategy: Any) -> Shard:
        def read() -> Shard:
            return accumulate(self.routing, read_batches(self.routing, x, y, weights), verbose)

        return read() if strategy is None else distribute.combine(strategy, self.routing, read)

    def _source(self, option: str) -> ImportedForest:
        if self.forest is None:
            raise ValueError(
                f"{option}=True needs the source model, which LeafVariance and loaded layers do "
                "not have. Use a ForestVariance made from the model."
            )
        return self.forest

    def adapt(
        self, x: Any, y: Any, weights: Any, options: Mapping[str, bool], verbose: Any, strategy: Any
    ) -> None:
        check_verbose(verbose)
        for option, value in options.items():
            if not isinstance(value, bool | np.bool_):
                raise TypeError(f"{option} must be True or False, got {value!r}.")
        chosen = [option for option, value in options.items() if value]
        if not chosen:
            shard = self._read_shard(x, y, weights, verbose, strategy)
            return self.state.replace(self._tables(shard, in_bag=False))
        distribute.refuse(strategy, f"{chosen[0]}=True")
        forest, rows = self._source(chosen[0]), read_all(self.routing, x, y, weights)
        self.state.replace(self._adapted_in_memory(forest, rows, verbose, **options))

    def _adapted_in_memory(
        self, forest: ImportedForest, rows: Rows, verbose: Any, **options: bool
    ) -> dict[str, np.ndarray]:
        in_bag, values = options["in_bag"], forest.routing.leaf_values
        bags = recover_bags(forest, rows) if in_bag or options["jackknife"] else None
        if in_bag and bags:
            ranges = self.routing.tree_ranges(len(rows))
            moments = Moments.concatenate([in_bag_moments(forest, rows, bags, r) for r in ranges])
            shard = Shard(moments, sketch.with_rows(sketch.EMPTY, rows))
        else:
            shard = accumulate(self.routing, [rows], verbose)
        tables = self._tables(shard, in_bag=in_bag)
        if options["jackknife"] and bags:
            tables |= jackknife.fit(forest.routing, rows, bags, tables["leaf_table"])
        if options["two_tree"] and shard.moments:
            mu = values if in_bag else shard.moments.mean_or(values)
            tables |= train_second_trees(forest, rows, mu, bags if in_bag else None, verbose)
        return tables

    def _add(self, shard: Shard) -> None:
        """Whatever was built on the earlier statistics is dropped."""
        with self.state.lock:
            current = self.state.current()
            if current.stages and (shard.moments is None or not shard.moments.count.any()):
                return
            whole = _shard_of(current).merged(shard)
            self.state.replace(self._tables(whole, in_bag=_is_in_bag(current)))

    def update(self, x: Any, y: Any, weights: Any, verbose: Any, strategy: Any) -> None:
        check_verbose(verbose)
        self._add(self._read_shard(x, y, weights, verbose, strategy))

    def merge(self, other: "Estimator") -> None:
        if other is self:
            raise ValueError("other is this same layer, whose rows would be counted twice.")
        if other.given_routing.fingerprint != self.given_routing.fingerprint:
            raise ValueError("other holds the moments of another forest.")
        for setting in ("ddof", "shrinkage"):
            ours, theirs = getattr(self, setting), getattr(other, setting)
            if ours != theirs:
                raise ValueError(f"other has {setting}={theirs:g}, but this layer has {ours:g}.")
        statistics = other.state.current()
        if not statistics.stages:
            raise ValueError("other has no statistics yet. Call its adapt first.")
        if _is_in_bag(statistics) or _is_in_bag(self.state.current()):
            raise ValueError("Moments from in_bag=True are a whole training set, not a shard.")
        self._add(_shard_of(statistics))

    def calibrate(self, x: Any, y: Any, weights: Any, coverage: float, strategy: Any) -> None:
        coverage = checks.fraction("coverage", coverage)
        distribute.refuse(strategy, "calibrate")
        with self.state.lock:
            current = self.state.current()
            outputs.available(current.stages, None)
            rows = read_all(self.routing, x, y, weights)
            if rows.y.shape[1] != current.targets:
                raise ValueError(f"y must have {current.targets} targets, got {rows.y.shape[1]}.")
            table, adapted = current["leaf_table"], current["row_sketch"]
            fitted = calibration.fit(self.routing, self.forest, table, adapted, rows, coverage)
            self.state.replace(current.tensors | fitted)


def _shard_of(statistics: Statistics) -> Shard:
    return Shard(statistics.moments, statistics["row_sketch"]) if statistics.stages else Shard()


def _is_in_bag(statistics: Statistics) -> bool:
    return bool(statistics.stages and statistics["in_bag"][0])
