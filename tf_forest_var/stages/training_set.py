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
    is_weighted = count[: context.engine.leaf_offsets[1]].sum() != record.rows
    source = context.source or Source
    least = 1 if is_weighted else source.least_leaf_rows
    count = (count > 0) * 2 if is_weighted else count
    # Other rows that leave many leaves with just enough would leave about as many with too few.
    short, just_enough = int(np.sum(count < least)), int(np.sum(count == least))
    if size == 0 or record.rows % size == 0 or record.rows_with_weight % size == 0:
        return short <= source.stray_rate * just_enough
    return record.rows > size and just_enough > 50 * (short + 1)
