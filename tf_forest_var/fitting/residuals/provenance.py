"""Chooses the source of honest residuals, from proof or from the user's word.

A model's residuals on its own training rows are too small, and give intervals that do not cover.
"""

import dataclasses

import numpy as np

from forest_var.model.calibration import Method
from tf_forest_var.data import copies, repeats
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.bags import Bags, BagsNotRecovered, recover_bags
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.options import Options
from tf_forest_var.fitting.refits import CannotRefit, Refitter
from tf_forest_var.fitting.residuals.folds import (
    DEFAULT_FOLDS,
    Fold,
    folds_for_booster,
    folds_of,
)
from tf_forest_var.fitting.residuals.out_of_bag import has_enough_trees
from tf_forest_var.fitting.residuals.overlap import Overlap
from tf_forest_var.fitting.shard import Seen, Shard
from tf_forest_var.fitting.training_set import what_is_seen
from tf_forest_var.wrappers.tensors import row_hashes

_WAYS_OUT = (
    "If the model never saw these rows, pass held_out=True. If it did, pass the whole training set "
    "with cv=5, which refits the model on each fold."
)


@dataclasses.dataclass(frozen=True)
class Plan:
    method: Method
    rows: Rows
    groups: np.ndarray | None  # The user's, or else those of copies.
    bags: Bags | None = None
    adapt_saw_rows: bool = False  # Of held-out rows.
    folds: list[Fold] | None = None


def _proven_bags(context: Context, rows: Rows) -> Bags | None:
    try:
        return recover_bags(context.engine, context.source, rows) if context.source else None
    except BagsNotRecovered:
        return None


def _refuse(finding: str, context: Context) -> ValueError:
    note = "" if context.source else " cv= needs the source model, which this layer does not have."
    return ValueError(
        f"calibrate needs residuals from rows that the model was not trained on, but {finding}. "
        f"{_WAYS_OUT}{note}"
    )


def _looks_like_training_set(context: Context, rows: Rows) -> bool:
    """By the leaves' counts, which other rows with the same features would match too."""
    size = context.source.training_rows if context.source else None
    if size is None or (size and abs(len(rows) - size) > 0.03 * size):
        return False
    return what_is_seen(context, Shard.of(context, rows)) is Seen.TRAINING_SET_ALONE


def _refits_the_same(context: Context, rows: Rows) -> bool:
    if not context.source:
        return False
    try:
        refit = Refitter(context.engine, context.source, rows).on_all().predict(rows.x)
    except CannotRefit:
        return False
    own = context.engine.predict(rows.x)
    return bool(np.all(abs(refit - own).mean(axis=0) < 1e-3 * abs(rows.y - own).mean(axis=0)))


def _was_trained_on(context: Context, seen: int, overlap: Overlap, rows: Rows) -> bool:
    """`seen` is what adapt's rows are known to be."""
    is_among = overlap.is_beyond_chance or overlap.is_identical
    is_all = is_among and overlap.is_same_set
    if (is_among and seen == Seen.TRAINING_SET_ALONE) or (is_all and seen):
        return True
    has_no_size = not (context.source and context.source.training_rows)
    is_suspect = (is_all and has_no_size) or _looks_like_training_set(context, rows)
    return is_suspect and _refits_the_same(context, rows)


def _one_pass(rows: Rows, size: int) -> Rows:
    """Of a dataset that repeats the training set, on which a refit would be another model."""
    if not 0 < size < len(rows) or len(rows) % size:
        return rows
    passes, keys = len(rows) // size, row_hashes(rows.x) ^ row_hashes(rows.y)
    if np.any(repeats.multiplicity(keys) % passes):
        return rows
    return rows[np.sort(np.argsort(keys, kind="stable")[::passes])]


def _cross_validation(
    context: Context, rows: Rows, groups: np.ndarray | None, options: Options
) -> Plan:
    if context.source is None:
        raise ValueError(
            "cv needs the source model, which LeafVariance and loaded layers do not have. Make a "
            "new layer with ForestVariance(model), or replace cv with out-of-fold predictions= or "
            "with held-out rows and held_out=True."
        )
    default = DEFAULT_FOLDS if context.engine.is_one_forest else folds_for_booster(len(rows))
    folds = folds_of(default if options.cv is None else options.cv, rows, groups)
    return Plan(Method.CROSS_VALIDATION, rows, groups, folds=folds)


def plan(context: Context, adapted: Shard, rows: Rows, options: Options) -> Plan:
    if options.groups is None and options.predictions is None and options.cv is None:
        rows = _one_pass(rows, context.source.training_rows if context.source else 0)
    if options.groups is None:
        groups = copies.groups_of_copies(rows)
    else:
        groups = repeats.read_groups(options.groups, len(rows))
    if options.predictions is not None:
        return Plan(Method.GIVEN_PREDICTIONS, rows, groups)
    if options.cv is not None:
        return _cross_validation(context, rows, groups, options)

    bags = _proven_bags(context, rows)
    if bags and not options.held_out:
        if has_enough_trees(bags, groups):
            return Plan(Method.OUT_OF_BAG, rows, groups, bags)
        return _cross_validation(context, rows, groups, options)

    if context.is_training_set:
        return _cross_validation(context, rows, groups, options)

    overlap, has_training_set = Overlap.of(context, adapted, rows), adapted.record.has_training_set
    is_seen = overlap.is_beyond_chance or overlap.is_identical
    if options.held_out:
        has_splits = context.engine.leaf_offsets[-1] > context.engine.num_trees
        if (bags and has_splits) or _was_trained_on(context, has_training_set, overlap, rows):
            raise ValueError(
                "held_out=True, but x holds rows that the model was trained on. Remove "
                "held_out=True, or pass only rows that the model never saw."
            )
        return Plan(Method.HELD_OUT, rows, groups, adapt_saw_rows=is_seen)

    if has_training_set and not (is_seen or overlap.shares_features):
        fresh = np.flatnonzero(~overlap.is_copy)
        return Plan(Method.HELD_OUT, rows[fresh], None if groups is None else groups[fresh])
    # Cross-validation goes on to prove that these are the model's rows.
    is_adapts = is_seen and (overlap.is_same_set or len(rows) == adapted.record.rows)
    if context.source and (is_adapts or _looks_like_training_set(context, rows)):
        return _cross_validation(context, rows, groups, options)
    if is_seen:
        finding = "x holds rows that adapt has seen, and no tree is known to have left them out"
    elif overlap.shares_features:
        finding = "x holds rows that adapt has seen, though with a different or rounded y"
    else:
        finding = "x may hold training rows: adapt is not known to have seen the whole training set"
    raise _refuse(finding, context)
