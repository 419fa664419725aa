"""Chooses the source of honest residuals, from proof or from the user's word.

A model's residuals on its own training rows are too small, and give intervals that do not cover.
"""

import dataclasses
import enum

import numpy as np

from tf_forest_var.data import repeats
from tf_forest_var.data.rows import Rows
from tf_forest_var.stages.bags import Bags, BagsNotRecovered, recover_bags
from tf_forest_var.stages.base import Context
from tf_forest_var.stages.calibration.options import Options
from tf_forest_var.stages.calibration.out_of_bag import has_enough_trees
from tf_forest_var.stages.calibration.overlap import Overlap
from tf_forest_var.stages.shard import Shard

_WAYS_OUT = (
    "If the model never saw these rows, pass held_out=True. If it did, pass the whole training set "
    "with cv=5, which refits the model on each fold."
)


class Method(enum.Enum):
    """The order is stored."""

    UNKNOWN = "not recorded"
    OUT_OF_BAG = "out of bag"
    HELD_OUT = "held out"
    CROSS_VALIDATION = "cross-validation"
    GIVEN_PREDICTIONS = "given predictions"


@dataclasses.dataclass(frozen=True)
class Plan:
    method: Method
    rows: Rows
    groups: np.ndarray | None  # The user's, or else those of copies.
    bags: Bags | None = None
    adapt_saw_rows: bool = False  # Of held-out rows.


def _proven_bags(context: Context, rows: Rows) -> Bags | None:
    try:
        return recover_bags(context.engine, context.source, rows) if context.source else None
    except BagsNotRecovered:
        return None


def _refuse(finding: str, context: Context) -> ValueError:
    note = "" if context.source else " cv= needs the source model, which this layer does not have."
    return ValueError(
        f"calibrate cannot get honest residuals, because {finding}. {_WAYS_OUT}{note}"
    )


def plan(context: Context, adapted: Shard, rows: Rows, options: Options) -> Plan:
    if options.groups is None:
        groups = repeats.groups_of_copies(rows)
    else:
        groups = repeats.read_groups(options.groups, len(rows))
    if options.predictions is not None:
        return Plan(Method.GIVEN_PREDICTIONS, rows, groups)
    if options.cv is not None:
        return Plan(Method.CROSS_VALIDATION, rows, groups)

    bags = _proven_bags(context, rows)
    if bags and not options.held_out:
        if has_enough_trees(bags, groups):
            return Plan(Method.OUT_OF_BAG, rows, groups, bags)
        return Plan(Method.CROSS_VALIDATION, rows, groups)

    overlap, has_training_set = Overlap.of(context, adapted, rows), adapted.record.has_training_set
    is_seen = overlap.is_beyond_chance or overlap.is_identical
    if options.held_out:
        is_adapts_own = overlap.is_identical or (is_seen and overlap.is_same_set)
        # LeafVariance's predictions are the means of the rows that adapt saw.
        if (
            bags
            or (has_training_set and is_adapts_own)
            or (is_seen and not context.engine.ensemble)
        ):
            raise ValueError(
                "held_out=True, but x holds the rows that the model was trained on. Leave held_out "
                "out, or pass rows that it never saw."
            )
        return Plan(Method.HELD_OUT, rows, groups, adapt_saw_rows=is_seen)

    if is_seen and overlap.is_same_set and context.source:
        return Plan(Method.CROSS_VALIDATION, rows, groups)
    if is_seen:
        raise _refuse(
            "x holds rows that adapt has seen, and no tree is known to have left them out", context
        )
    if overlap.shares_features:
        raise _refuse(
            "x holds rows that adapt has seen, though with another or a rounded y", context
        )
    if not has_training_set:
        finding = "x may hold training rows: adapt is not known to have seen the whole training set"
        raise _refuse(finding, context)
    fresh = np.flatnonzero(~overlap.is_copy)
    return Plan(Method.HELD_OUT, rows[fresh], None if groups is None else groups[fresh])
