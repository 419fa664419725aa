"""Whether some leaf moments are those of the model's training set, in whatever order."""

import numpy as np

from forest_var.model.moments import Moments
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.shard import Seen, Shard
from tf_forest_var.sources.base import Source

# Rounding and missing values take a few training rows to other leaves. For each leaf that gets just
# its least rows again, this many may get fewer. Other rows would leave about as many short.
_STRAY_RATE = 0.15
_FEWEST_LEAVES = 6  # Two unknowns are fitted to them.
_FLOAT32_SUMS = 1e-5


def _matches_first_tree(recorded: np.ndarray, first: Moments) -> bool:
    """The first tree saw one score in all rows, so its hessians are linear in weight and in y.

    That holds for every usual loss, and fails for a tree that saw a sample of the rows.
    """
    if len(recorded) < _FEWEST_LEAVES or len(recorded) != len(first.count) or not recorded.all():
        return False
    sums = np.c_[first.count, first.count * first.mean[:, 0]] / recorded[:, None]
    if not np.isfinite(sums).all():
        return False
    sums /= abs(sums).max(axis=0) + 1e-300
    fitted = sums @ np.linalg.lstsq(sums, np.ones(len(sums)), None)[0]
    return bool(np.all(abs(fitted - 1) < _FLOAT32_SUMS))


def what_is_seen(context: Context, shard: Shard) -> Seen:
    """Every leaf was grown from training rows, so all of them must arrive there again."""
    ensemble, record, moments = context.model.ensemble, shard.record, shard.moments
    # LeafVariance learns all that it predicts from these rows.
    if ensemble is None or moments is None or context.is_training_set:
        return Seen.TRAINING_SET_ALONE
    if record.has_training_set:
        return Seen(record.has_training_set)
    source, first = context.source, moments[: context.engine.leaf_offsets[1]]
    if source and _matches_first_tree(source.first_sums[: len(first.count)], first):
        return Seen.TRAINING_SET_ALONE
    count, size, facts = moments.count, ensemble.training_rows, source or Source
    if first.count.sum() == record.rows and np.all(first.count == first.count.round()):
        least = facts.least_leaf_rows
        short, just_enough = int(np.sum(count < least)), int(np.sum(count == least))
    else:  # Weights do not show how many rows a leaf has.
        short, just_enough = int(np.sum(count == 0)), 0
    # A size that is estimated from subsamples is good to a fraction of a per cent.
    is_alone = min(abs(rows - size) for rows in record[:2]) <= 0.002 * size + 2
    if not ensemble.aggregation.is_one_forest or not facts.knows_size:
        # Any rows would fill such leaves, so it takes their counts and that of the training set.
        if not (source and size):
            return Seen.UNKNOWN
        size = record.rows if abs(record.rows - size) <= 0.03 * size else size
    if size == 0 or record.rows % size == 0 or record.rows_with_weight % size == 0:
        is_whole = short <= _STRAY_RATE * just_enough
    else:
        is_whole = record.rows > size and just_enough > 50 * (short + 1)
    return Seen(is_whole + (is_whole and is_alone))
