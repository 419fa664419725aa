"""The exact variance, by the law of total variance.

variance(x) = mean over trees of Var(y | leaf(x)) + variance over trees of prediction(x)
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_forest_var.core.forest import tree_runs
from tf_forest_var.core.leaf_table import EXACT
from tf_forest_var.core.moments import Moments
from tf_forest_var.core.target_transform import to_own_scale
from tf_forest_var.engines.base import Engine
from tf_forest_var.stages.base import Arrays, Batch, Context, Shape, Stage, Table
from tf_forest_var.stages.shard import Record, Shard
from tf_forest_var.stages.training_set import what_is_seen


def moments_of(tables: Arrays) -> Moments:
    return Moments(*(np.asarray(tables[name]) for name in ("count", "mean", "deviations")))


def shard_of(tables: Arrays) -> Shard:
    return Shard(moments_of(tables), tables["row_sketch"], Record(*tables["row_record"].tolist()))


def leaf_table(context: Context, moments: Moments) -> np.ndarray:
    engine = context.engine.with_leaves(len(moments.count))
    table = np.empty((engine.num_leaves, EXACT.width(moments.targets)))
    for trees in tree_runs(engine.leaf_offsets):
        leaves, offsets = engine.leaves_of(trees), engine.offsets_of(trees)
        part = moments[leaves]
        if engine.ensemble:
            prediction = engine.ensemble.leaf_values[leaves]
        else:
            prediction = part.mean_or(part.tree_means(offsets))
        variance = part.variance(offsets, context.ddof, context.shrinkage)
        table[leaves] = EXACT.join(prediction=prediction, variance=variance)
    return table


class Exact(Stage):
    name = "adapt"
    outputs = ("mean", "within_variance", "between_variance", "variance")
    fitted_by = "adapt(x, y)"
    walks = "leaf_table"
    tables: Mapping[str, Table] = {
        "count": Table(np.float64, 1, can_be_negative=False),
        "mean": Table(np.float64, 2),
        "deviations": Table(np.float64, 2, can_be_negative=False),
        "row_sketch": Table(np.int64, 1),
        "row_record": Table(np.int64, 1, can_be_negative=False),
        "leaf_table": Table(np.float64, 2, is_stored=False),
    }

    def possible(self, engine: Engine) -> Sequence[str]:
        return self.outputs if engine.has_variances else self.outputs[:1]

    def fit(self, context: Context, shard: Shard) -> dict[str, np.ndarray]:
        moments = shard.moments
        if moments is None or not moments.count.any():
            raise ValueError("x has no rows with any weight, so there is nothing to learn from.")
        if not np.isfinite(moments.deviations).all():
            raise ValueError("y is too large: its sums of squares overflow float64. Rescale it.")
        record = shard.record._replace(has_training_set=what_is_seen(context, shard))
        return vars(moments) | {
            "row_sketch": shard.sketch,
            "row_record": np.array(record, np.int64),
            "leaf_table": leaf_table(context, moments),
        }

    def shapes(self, engine: Engine, targets: int, stored: Arrays) -> Mapping[str, Shape]:
        by_leaf = dict.fromkeys(["mean", "deviations"], (engine.num_leaves, targets))
        of_rows = {"row_sketch": (None,), "row_record": (len(Record._fields),)}
        return {"count": (engine.num_leaves,), **by_leaf, **of_rows}

    def restored(self, context: Context, tables: Mapping[str, tf.Tensor]) -> Arrays:
        return {"leaf_table": leaf_table(context, moments_of(tables))}

    def compute(self, batch: Batch, keys: Collection[str], dtype: tf.DType) -> dict[str, tf.Tensor]:
        if transforms := batch.engine.encoder.transforms:
            return {"mean": tf.cast(to_own_scale(transforms, batch.summary().mean), dtype)}
        # The usual case is one op, with no cast after it.
        summary = batch.summary(dtype if dtype.size >= 4 else tf.float64)
        results = {
            key: value for key, value in zip(self.outputs, summary, strict=False) if key in keys
        }
        if summary.mean.dtype is dtype:
            return results
        return {key: tf.cast(value, dtype) for key, value in results.items()}


STAGE = Exact()
