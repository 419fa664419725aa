"""Whether a set of leaf moments includes the model's whole training set, in whatever order."""

import numpy as np

from tf_forest_var.sources.base import Source
from tf_forest_var.stages.base import Context
from tf_forest_var.stages.shard import Shard


def includes_training_set(context: Context, shard: Shard) -> bool:
    """Every leaf was grown from training rows, so all of them must arrive there again."""
    ensemble, record = context.engine.ensemble, shard.record
    if record.has_training_set or ensemble is None or shard.moments is None:
        return True  # LeafVariance learns all that it predicts from these rows.
    count, size = shard.moments.count, ensemble.training_rows
    source, in_first_tree = context.source or Source, count[: context.engine.leaf_offsets[1]]
    if in_first_tree.sum() == record.rows and np.all(in_first_tree == in_first_tree.round()):
        # Other rows that leave many leaves with just enough would leave about as many with too few.
        least = source.least_leaf_rows
        short, just_enough = int(np.sum(count < least)), int(np.sum(count == least))
    else:  # Weights do not show how many rows a leaf has.
        short, just_enough = int(np.sum(count == 0)), 0
    if ensemble.aggregation.is_sum or not source.knows_size:
        # Any rows would fill such leaves, so it takes their counts and that of the training set.
        if not (context.source and size):
            return False
        size = record.rows if abs(record.rows - size) <= 0.03 * size else size
    if size == 0 or record.rows % size == 0 or record.rows_with_weight % size == 0:
        return short <= source.stray_rate * just_enough
    return record.rows > size and just_enough > 50 * (short + 1)
