"""Residuals of rows that the model never saw, for split conformal prediction."""

import numpy as np

from forest_var.model.leaf_table import EXACT
from forest_var.model.moments import ratio
from forest_var.model.spread import OF_LEAVES
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.residuals import residual_spread
from tf_forest_var.fitting.residuals.evidence import Evidence, Residuals, compact
from tf_forest_var.fitting.residuals.folds import Fold, random_folds
from tf_forest_var.fitting.walker import Walker


def _of_booster(
    engine: Walker, leaf_table: np.ndarray, rows: Rows, groups: np.ndarray | None, halves: Fold
) -> Residuals:
    groups = np.arange(len(rows)) if groups is None else groups
    (to_fit, to_rank), (first, second) = (rows[half] for half in halves), halves
    predictions = engine.predict(to_fit.x)
    found = residual_spread.residuals(engine, to_fit, predictions, groups[first], [(engine, first)])
    ranked = Evidence.walked(engine, to_rank, found.kind, leaf_table, found.columns)
    return found._replace(to_rank=ranked.in_groups(groups[second]), rows=len(rows))


def residuals(
    engine: Walker,
    leaf_table: np.ndarray,
    rows: Rows,
    groups: np.ndarray | None,
    adapt_saw_rows: bool,
) -> Residuals:
    """The guarantee holds only if nothing was fitted on the rows that set the ranks."""
    halves = random_folds(2, len(rows), groups)[0]
    if not engine.is_one_forest:
        return _of_booster(engine, leaf_table, rows, groups, halves)
    to_fit, to_rank = (rows[half] for half in halves)
    variance = EXACT.column(leaf_table, "variance", rows.y.shape[1])
    bias = np.zeros_like(variance)
    # The leaves' variances would then include each row's own y.
    noise = bias if adapt_saw_rows else compact(variance.copy())

    def evidence(part: Rows, bias: np.ndarray) -> Evidence:
        return Evidence.walked(engine, part, OF_LEAVES, leaf_table, {"bias": bias, "noise": noise})

    fitted = evidence(to_fit, bias)
    if groups is None:  # A row's neighbours would mostly be its own group.
        # A leaf's bias is Σr / (n + 1), which is 0 when empty. Without row i it is (Σr − r_i) / n.
        moments = engine.moments(to_fit.x, fitted.residual, None)
        count = np.broadcast_to(moments.count[:, None], moments.mean.shape)
        with_own, own_share = (
            evidence(to_fit, v).bias for v in (moments.mean, ratio(count > 0, count))
        )
        fitted = fitted._replace(bias=with_own - own_share * fitted.residual)
        bias = compact(moments.mean * count / (count + 1))
    ranked = evidence(to_rank, bias)
    if groups is not None:
        fitted, ranked = fitted.in_groups(groups[halves[0]]), ranked.in_groups(groups[halves[1]])
    return Residuals(fitted, ranked, OF_LEAVES, {"bias": bias, "noise": noise}, len(rows))
