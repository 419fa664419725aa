"""The steps of `calibrate`: honest residuals first, and then each target's curves."""

import dataclasses

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.stages.base import Arrays, Context
from tf_forest_var.stages.calibration import (
    cross_validation,
    given_predictions,
    held_out,
    out_of_bag,
    provenance,
)
from tf_forest_var.stages.calibration import levels as level_grid
from tf_forest_var.stages.calibration.evidence import Residuals, calibrated_table
from tf_forest_var.stages.calibration.fitting import TargetFit
from tf_forest_var.stages.calibration.folds import DEFAULT_FOLDS, folds_for_booster, folds_of
from tf_forest_var.stages.calibration.options import Options
from tf_forest_var.stages.calibration.provenance import Method, Plan
from tf_forest_var.stages.calibration.record import Record
from tf_forest_var.stages.calibration.scaled_support import ScaledSupport
from tf_forest_var.stages.exact import shard_of
from tf_forest_var.stages.target_scale import check_target_scale
from tf_forest_var.util.threads import one_blas_thread


class TooFewRows(ValueError):
    """A conformal interval from so few would be the whole line."""


def _require_rows(found: int, needed: int, kind: str, coverage: float) -> None:
    if found < needed:
        raise TooFewRows(
            f"Too few rows for coverage={coverage}: it needs {needed} {kind}, and x has {found}."
        )


def _residuals(
    context: Context, leaf_table: np.ndarray, plan: Plan, options: Options
) -> tuple[Method, Residuals]:
    engine, rows, groups = context.engine, plan.rows, plan.groups
    if options.predictions is not None:
        given = options.predictions
        return plan.method, given_predictions.residuals(engine, leaf_table, rows, groups, given)
    if plan.bags:
        return plan.method, out_of_bag.residuals(engine, rows, plan.bags, groups)
    if plan.method is Method.CROSS_VALIDATION:
        if context.source is None:
            raise ValueError(
                "cv needs the source model, which LeafVariance and loaded layers do not have. Use "
                "a ForestVariance made from the model, predictions=, or held-out rows."
            )
        default = folds_for_booster(len(rows)) if engine.is_sum else DEFAULT_FOLDS
        folds = folds_of(default if options.cv is None else options.cv, rows, groups)
        found = cross_validation.residuals(
            engine, context.source, rows, groups, folds, options.verbose
        )
        if found:
            return plan.method, found
    needed = 2 * level_grid.rows_for_coverage(options.coverage)
    _require_rows(len(rows), needed, "held-out rows", options.coverage)
    is_seen = plan.adapt_saw_rows or plan.method is Method.CROSS_VALIDATION
    return Method.HELD_OUT, held_out.residuals(engine, leaf_table, rows, groups, is_seen)


def _once_per_group(plan: Plan, target: int) -> np.ndarray:
    """A value that one group repeats is not a common one."""
    rows = plan.rows
    counts = np.ones(len(rows), bool) if rows.weights is None else rows.weights > 0
    y = rows.given_y[counts, target]
    return y if plan.groups is None else np.unique(np.c_[plan.groups[counts], y], axis=0)[:, 1]


def _precision(context: Context) -> float:
    """The relative error that a leaf's value may have, from its sum or its stored type."""
    ensemble = context.engine.ensemble
    some = ensemble.leaf_values[:4096] if ensemble else np.zeros(1)
    with np.errstate(over="ignore"):
        is_float32 = np.all(some == some.astype(np.float32)) and np.any(
            some != some.astype(np.float16)
        )
    return 2.0**-22 if is_float32 else 2.0**-40


def fit(
    context: Context, exact: Arrays, rows: Rows, options: Options, has_own_weights: bool
) -> dict[str, np.ndarray]:
    """`exact` has the tables of the exact stage. Returns those of the calibration."""
    coverage, leaf_table = float(options.coverage), exact["leaf_table"]
    needed = level_grid.rows_for_coverage(coverage)
    y = rows.given_y if rows.weights is None else rows.given_y[rows.weights > 0]
    limits = options.limits_of(y)
    _require_rows(len(y), needed, "rows or more", coverage)
    check_target_scale(context.engine, rows)
    plan = provenance.plan(context, shard_of(exact), rows, options)
    if plan.method is Method.HELD_OUT and rows.weights is not None:
        if has_own_weights:
            raise ValueError("sample_weight is for a training set's weights, but x is held out.")
        plan = dataclasses.replace(plan, rows=dataclasses.replace(plan.rows, weights=None))
    method, residuals = _residuals(context, leaf_table, plan, options)
    ranking = residuals.to_rank or residuals.to_fit
    _require_rows(len(ranking.y), needed, f"residuals ({method.value})", coverage)
    ranked = round(min(ranking.take((slice(None), k)).effective_rows() for k in range(len(limits))))
    if ranked < needed:
        raise TooFewRows(
            f"Too few groups for coverage={coverage}: it needs {needed} independent residuals, and "
            f"the groups or copies in x are worth about {ranked}."
        )

    levels = grid = level_grid.grid_for(ranked, coverage)
    quantiles = options.quantile_levels()
    if len(inside := quantiles[(grid[0] < quantiles) & (quantiles < grid[-1])]):
        kept = np.r_[inside.round(15), level_grid.interval_levels(coverage), grid[[0, -1]]]
        levels = level_grid.with_levels(grid, kept)
    curves = []
    for target, limit in enumerate(limits):
        transform = context.engine.transforms(len(limits))[target]
        scaled = ScaledSupport(_once_per_group(plan, target), limit, transform)
        with one_blas_thread():
            fitted = TargetFit(residuals, target, scaled, _precision(context))
            curves.append(fitted.curves(grid, levels, coverage).flat())
    if not np.isfinite(curves).all():
        raise ValueError("y is too large: its residuals overflow float64. Rescale it.")
    groups = 0 if plan.groups is None else len(np.unique(plan.groups))
    return {
        "calibration_table": calibrated_table(leaf_table, residuals.bias, residuals.noise),
        "calibration_curves": np.stack(curves),
        "calibration_record": Record(
            coverage, method, residuals.rows, groups, levels, quantiles
        ).flat(),
    }
