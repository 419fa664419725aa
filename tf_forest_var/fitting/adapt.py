"""The steps of `adapt`, `update` and `merge`. Each drops what was built on earlier statistics."""

import dataclasses
from collections.abc import Collection

import numpy as np

from forest_var.model.extremes import Extremes
from forest_var.model.fitted import FittedModel
from forest_var.model.leaf_statistics import LeafStatistics, exact_table
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.bags import recover_bags
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.jackknife import fit_jackknife
from tf_forest_var.fitting.parity import check_parity
from tf_forest_var.fitting.shard import Shard, accumulate
from tf_forest_var.fitting.training_set import what_is_seen
from tf_forest_var.fitting.two_tree import train_second_trees
from tf_forest_var.sources.base import Source
from tf_forest_var.util.progress import Verbose

# Each option of adapt, and what it needs that a booster does not have.
OPTIONS = {
    "in_bag": "trees that were each fitted to y on a sample of their own",
    "two_tree": "leaves that hold means of y",
    "jackknife": "trees that were grown independently, on bootstrap samples",
}


def with_shard(context: Context, shard: Shard) -> FittedModel:
    model, moments = context.model, shard.moments
    if moments is None or not moments.count.any():
        raise ValueError(
            "x has no rows with any weight. Pass at least one row whose sample_weight is above 0."
        )
    if not np.isfinite(moments.deviations).all():
        raise ValueError("y is too large: its sums of squares overflow float64. Rescale it.")
    record = np.array(
        shard.record._replace(has_training_set=what_is_seen(context, shard)), np.int64
    )
    table = exact_table(model.trees, moments, model.ddof, model.shrinkage)
    leaves = LeafStatistics(
        moments.count, moments.mean, moments.deviations, shard.sketch, record, table
    )
    extremes = None if shard.extremes is None else Extremes(shard.extremes)
    return FittedModel(model.trees, model.ddof, model.shrinkage, leaves, extremes=extremes)


def with_added(context: Context, shard: Shard) -> FittedModel:
    model = context.model
    if model.leaves and (shard.moments is None or not shard.moments.count.any()):
        return model
    return with_shard(context, Shard.behind(model).merged(shard))


def check_options(context: Context, chosen: list[str]) -> Source:
    if not context.engine.is_one_forest:
        raise ValueError(
            f"{chosen[0]}=True does not apply to a boosted or multi-output model, because it needs "
            f"{OPTIONS[chosen[0]]}. Use calibrate for this model's error bars."
        )
    if chosen != ["in_bag"] and not context.model.trees.has_variances:
        raise ValueError(
            f"{chosen[-1]}=True does not apply to a model with a transformed target: its "
            "variances would not be in y's units. Pass model.regressor_ with the transformed y."
        )
    if context.source is None:
        raise ValueError(
            f"{chosen[0]}=True needs the source model, which LeafVariance and loaded layers do not "
            "have. Make a new layer with ForestVariance(model)."
        )
    return context.source


def with_options(
    context: Context, source: Source, rows: Rows, chosen: Collection[str], verbose: Verbose
) -> FittedModel:
    engine, bags = context.engine, None
    if "in_bag" in chosen:
        check_parity(engine, source, rows)
        bags = recover_bags(engine, source, rows)
    shard = Shard.of(context, rows, bags.moments) if bags else accumulate(context, [rows], verbose)
    model = with_shard(context, shard)
    # First, so that the jackknife's refusals come before second trees are trained.
    if "jackknife" in chosen:
        draws = (bags or recover_bags(engine, source, rows)).draws
        fitted = fit_jackknife(engine, rows, draws, model.statistics.table)
        model = dataclasses.replace(model, jackknife=fitted)
    if "two_tree" in chosen:
        values = engine.ensemble.leaf_values
        mu = values if bags else model.statistics.moments.mean_or(values)
        second = train_second_trees(engine, source, rows, bags, mu, verbose)
        model = dataclasses.replace(model, second_trees=second)
    return model
