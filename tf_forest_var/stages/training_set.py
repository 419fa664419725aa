"""Whether a set of leaf moments includes the model's whole training set, in whatever order."""

import numpy as np

from tf_forest_var.stages.base import Context
from tf_forest_var.stages.shard import Shard

# Rounded features, and missing values in some releases, take a few rows to other leaves.
_STRAY_SHARE = 0.03


def includes_training_set(context: Context, shard: Shard) -> bool:
    """Every leaf was grown from training rows, so all of them must arrive there again."""
    ensemble, record = context.engine.ensemble, shard.record
    if record.has_training_set or ensemble is None or shard.moments is None:
        return True  # LeafVariance learns all that it predicts from these rows.
    count, size = shard.moments.count, ensemble.training_rows
    is_weighted = count[: context.engine.leaf_offsets[1]].sum() != record.rows
    least = context.source.least_leaf_rows if context.source and not is_weighted else None
    short = int(np.sum(count == 0 if least is None else count < least))
    if size == 0 or record.rows % size == 0 or record.rows_with_weight % size == 0:
        return short <= (0 if least is None else _STRAY_SHARE * len(count))
    # Other rows that leave so many leaves with just enough would leave many with too few.
    just_enough = int(np.sum(count == (1 if least is None else least)))
    return record.rows > size and not is_weighted and just_enough > 50 * (short + 1)
