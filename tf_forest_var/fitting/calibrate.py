"""The steps of `calibrate`: honest residuals first, and then each target's curves."""

import dataclasses

import numpy as np

from forest_var.model.calibration import Calibrated, CalibrationRecord, Method
from forest_var.model.fitted import FittedModel
from tf_forest_var.data.by_columns import ByColumns
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.curves import level_grid
from tf_forest_var.fitting.curves.distribution_fit import fit_distribution
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport, usual_limits
from tf_forest_var.fitting.curves.target_fit import fit_target
from tf_forest_var.fitting.noise.inputs import Inputs
from tf_forest_var.fitting.options import Options
from tf_forest_var.fitting.refits import Refitter
from tf_forest_var.fitting.residuals import (
    cross_validation,
    given_predictions,
    held_out,
    out_of_bag,
    provenance,
)
from tf_forest_var.fitting.residuals.evidence import (
    Residuals,
)
from tf_forest_var.fitting.residuals.folds import DEFAULT_FOLDS
from tf_forest_var.fitting.residuals.provenance import Plan
from tf_forest_var.fitting.shard import Shard, check_rows
from tf_forest_var.wrappers.threads import one_blas_thread

_FEWEST_RECORDS = 8  # By chance, a part has this many less than once in a hundred times.


class TooFewRows(ValueError):
    """A conformal interval from so few would be the whole line."""


def _require_rows(found: int, needed: int, kind: str, coverage: float) -> None:
    if found < needed:
        raise TooFewRows(
            f"Too few rows for coverage={coverage}: it needs {needed} {kind}, and x has {found}. "
            "Pass more rows, or lower the coverage."
        )


def _residuals(context: Context, leaf_table: np.ndarray, plan: Plan, options: Options) -> Residuals:
    engine, rows, groups = context.engine, plan.rows, plan.groups
    if options.predictions is not None:
        return given_predictions.residuals(context, leaf_table, rows, groups, options.predictions)
    if plan.bags:
        return out_of_bag.residuals(engine, rows, plan.bags, groups)
    if plan.folds and context.source:
        refit = Refitter(engine, context.source, rows)
        return cross_validation.residuals(context, refit, groups, plan.folds, options.verbose)
    needed = 2 * level_grid.rows_for_coverage(options.coverage)
    _require_rows(len(rows), needed, "held-out rows", options.coverage)
    return held_out.residuals(engine, leaf_table, rows, groups, plan.adapt_saw_rows)


def _once_per_group(plan: Plan, target: int) -> np.ndarray:
    """A value that one group repeats is not a common one."""
    counted = plan.rows.counted
    y = plan.rows.given_y[counted, target]
    return y if plan.groups is None else np.unique(np.c_[plan.groups[counted], y], axis=0)[:, 1]


def _is_falling(y: np.ndarray, plan: Plan) -> bool:
    """Whether later rows go below all earlier ones, so that the lowest so far is no floor.

    Of exchangeable rows, about one in each part would. A table that is sorted by y is no series.
    """
    folds = plan.folds
    if not folds and not plan.bags and np.any(np.diff(y) > 0):
        parts = np.array_split(np.arange(len(y)), DEFAULT_FOLDS)
        folds = [(np.arange(part[0]), part) for part in parts[1:] if len(part)]
    return any(
        np.sum(y[test] < y[train].min()) >= max(_FEWEST_RECORDS, 0.05 * len(test))
        for train, test in folds or ()
    )


def _precision(context: Context) -> float:
    """The relative error that a leaf's value may have, from its sum or its stored type."""
    ensemble = context.model.ensemble
    some = ensemble.leaf_values[:4096] if ensemble else np.zeros(1)
    with np.errstate(over="ignore"):
        is_float32 = np.all(some == some.astype(np.float32)) and np.any(
            some != some.astype(np.float16)
        )
    return 2.0**-22 if is_float32 else 2.0**-40


def calibrated(
    context: Context, rows: Rows, options: Options, by: ByColumns, has_own_weights: bool
) -> FittedModel:
    coverage, leaf_table = float(options.coverage), context.model.statistics.table
    needed = level_grid.rows_for_coverage(coverage)
    y = rows.given_y[rows.counted]
    limits = options.limits_of(y)
    _require_rows(len(y), needed, "rows or more", coverage)
    check_rows(context, rows)
    plan = provenance.plan(context, Shard.behind(context.model), rows, options)
    if plan.method is Method.HELD_OUT and rows.weights is not None:
        if has_own_weights:
            raise ValueError(
                "sample_weight is for the weights that the model was trained with, but x is held "
                "out. Leave sample_weight out."
            )
        plan = dataclasses.replace(plan, rows=dataclasses.replace(plan.rows, weights=None))
    plan = dataclasses.replace(plan, rows=dataclasses.replace(plan.rows, numbers=None))
    ensemble = context.model.ensemble
    inputs = Inputs.of(ensemble.schema, plan, by, options.cv) if ensemble else None
    method, residuals = plan.method, _residuals(context, leaf_table, plan, options)
    ranking = residuals.to_rank or residuals.to_fit
    _require_rows(len(ranking.y), needed, f"residuals ({method.value})", coverage)
    ranked = round(min(ranking.take((slice(None), k)).effective_rows() for k in range(len(limits))))
    if ranked < needed:
        raise TooFewRows(
            f"Too few groups for coverage={coverage}: it needs {needed} independent residuals, but "
            "rows in one group, or copies of one row, have similar errors, so x counts as only "
            f"about {ranked}. Pass more groups, or lower the coverage."
        )

    levels = level_grid.levels_for(ranked, coverage, quantiles := options.quantile_levels())
    curves, runs, has_groups = [], [], options.groups is not None and plan.groups is not None
    for target, limit in enumerate(limits):
        transform = context.engine.schema.transform_of(target)
        values, series = _once_per_group(plan, target), plan.rows.given_y[:, target]
        is_open = (_is_falling(series, plan), _is_falling(-series, plan))
        scaled = ScaledSupport(values, limit or usual_limits(values, is_open), transform, not limit)
        with one_blas_thread():
            fitted = fit_target(residuals, target, scaled, _precision(context), inputs)
            own, of_segments = fit_distribution(fitted, levels, inputs, has_groups)
        curves.append(own.flat())
        runs += [fitted.noise_trees, of_segments]
    if not np.isfinite(curves).all():
        raise ValueError("y is too large: its residuals overflow float64. Rescale it.")
    groups = 0 if plan.groups is None else len(np.unique(plan.groups))
    record = CalibrationRecord(coverage, method, residuals.rows, groups, levels.served, quantiles)
    table = residuals.kind.table(leaf_table, **residuals.columns)
    calibration = Calibrated(table, np.stack(curves), record.flat())
    noise = inputs.finished(context.model, runs, method is not Method.HELD_OUT) if inputs else None
    return dataclasses.replace(context.model, calibration=calibration, noise=noise)
