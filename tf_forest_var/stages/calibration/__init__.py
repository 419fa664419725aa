"""Calibration: from honest residuals to a per-leaf table and a few curves."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_forest_var.core.leaf_table import EXACT
from tf_forest_var.data import sketch
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine, Summary
from tf_forest_var.sources.base import Source
from tf_forest_var.stages.bags import Bags, BagsNotRecovered, recover_bags
from tf_forest_var.stages.base import Stage, Table
from tf_forest_var.stages.calibration import fitting, provenance, residuals
from tf_forest_var.stages.calibration.curves import Curves
from tf_forest_var.stages.calibration.residuals import Evidence, LeafEvidence
from tf_forest_var.util import randomness
from tf_forest_var.util.variables import outside_any_scope

_HOLD_OUT = "Calibrate on held-out rows, which neither the forest nor adapt has seen"


def _training_bags(
    engine: Engine, forest: Source | None, rows: Rows, adapted: np.ndarray
) -> Bags | None:
    """Returns the bags of a training set, and None for held-out rows. Refuses any others."""
    reason = "Out-of-bag residuals need the source model, and this layer has none."
    if forest is not None:
        try:
            bags = recover_bags(engine, forest, rows)
        except BagsNotRecovered as mismatch:
            reason = f"Out-of-bag residuals are not to be had, because {mismatch}"
        else:
            if engine.num_trees > 1 and not bags.draws.all():
                return bags
            reason = "No row is out of bag in a single tree, or a forest without bootstrap."
            raise ValueError(f"x holds the training rows. {_HOLD_OUT}. {reason}")
    if sketch.overlaps(adapted, rows) or provenance.grew_the_forest(engine, rows):
        raise ValueError(f"x holds rows that were trained or adapted on. {_HOLD_OUT}. {reason}")
    return None


def _require_rows(found: int, needed: int, kind: str, coverage: float) -> None:
    if found < needed:
        raise ValueError(
            f"Too few rows for coverage={coverage}: it needs {needed} {kind}, and x has {found}."
        )


def _gather_evidence(
    engine: Engine, table: np.ndarray, rows: Rows, bags: Bags | None, coverage: float
) -> tuple[Evidence, Evidence, LeafEvidence]:
    """Returns the rows to fit on, the rows to rank, and the leaves' tables."""
    needed = fitting.rows_for_coverage(coverage)
    if bags is not None:
        evidence, leaves = residuals.out_of_bag(engine, rows, bags)
        _require_rows(len(evidence.mean), needed, "rows that two trees left out", coverage)
        return evidence, evidence, leaves
    if rows.weights is not None:
        raise ValueError(
            "sample_weight serves to recover a training set's bags, but x is held out."
        )
    _require_rows(len(rows), 2 * needed, "held-out rows", coverage)
    # The guarantee holds only if nothing was fitted on the rows that set the ranks.
    to_rank, to_fit = np.array_split(randomness.generator().permutation(len(rows)), 2)
    evidence, leaves = residuals.leave_one_out(engine, table, rows[to_fit])
    return evidence, residuals.held_out(engine, table, rows[to_rank], leaves), leaves


def fit(
    engine: Engine,
    forest: Source | None,
    table: np.ndarray,
    adapted: np.ndarray,
    rows: Rows,
    coverage: float,
) -> dict[str, np.ndarray]:
    """`table` is the layer's leaf table and `adapted` its sketch. Returns the stage's tables."""
    bags = _training_bags(engine, forest, rows, adapted)
    to_fit, to_rank, leaves = _gather_evidence(engine, table, rows, bags, coverage)
    parameters, bias_weights = [], []
    for target in range(rows.y.shape[1]):
        curves, weight = fitting.fit_curves(coverage, *(field[:, target] for field in to_fit))
        residual, mean, spread, local_bias = (field[:, target] for field in to_rank)
        curves = fitting.conformalise(
            curves, residual - weight * local_bias, mean, spread, coverage
        )
        parameters.append(curves.flat())
        bias_weights.append(weight)
    return {
        "calibration_table": np.hstack(
            [table, EXACT.join(prediction=leaves.bias * bias_weights, variance=leaves.within)]
        ),
        "calibration_curves": np.stack(parameters),
        "coverage": np.array([coverage]),
    }


def outputs(summary: Summary, parameters: tf.Tensor, targets: int) -> list[tf.Tensor]:
    """Calibrated mean and variance, lower and upper, from a summary of the calibration table."""
    return _traced(targets)(summary.mean, summary.between_variance, summary.extra_means, parameters)


@functools.cache
def _traced(targets: int) -> Any:
    """Run eagerly, these dozens of small ops would take longer than the walk."""
    shape = [None] if targets == 1 else [None, targets]
    shapes = (shape, shape, [None, None], [None, None])
    specs = [tf.TensorSpec(shape, tf.float64) for shape in shapes]
    work = tf.function(lambda *tensors: _apply_curves(targets, *tensors), autograph=False)
    return outside_any_scope(lambda: work.get_concrete_function(*specs))


def _apply_curves(
    targets: int, mean: tf.Tensor, between: tf.Tensor, extra_means: tf.Tensor, parameters: tf.Tensor
) -> list[tf.Tensor]:
    means, betweens = (
        [values] if targets == 1 else tf.unstack(values, targets, axis=1)
        for values in (mean, between)
    )
    extras = tf.unstack(tf.transpose(extra_means), 2 * targets)
    by_target = [
        Curves.from_flat(flat).outputs(means[k], betweens[k] + extras[2 * k + 1], extras[2 * k])
        for k, flat in enumerate(tf.unstack(parameters, targets))
    ]
    if targets == 1:
        return by_target[0]
    return [tf.stack(values, axis=1) for values in zip(*by_target, strict=True)]


class Calibration(Stage):
    name = "calibrate"
    outputs = ("calibrated_mean", "calibrated_variance", "lower", "upper")
    fitted_by = "calibrate(x, y)"
    walks = "calibration_table"
    tables = {
        "calibration_table": Table(np.float64, 2),
        "calibration_curves": Table(np.float64, 2),
        "coverage": Table(np.float64, 1, can_be_negative=False),
    }

    def shapes(self, engine, targets, stored):
        by_leaf = (engine.num_leaves, 2 * targets)
        return {"calibration_table": by_leaf, "calibration_curves": (targets, 57), "coverage": (1,)}

    def stored(self, tables):
        return super().stored(tables) | {
            "calibration_table": np.hsplit(tables["calibration_table"], 2)[1]
        }

    def restored(self, context, tables):
        return {"calibration_table": np.hstack([tables["leaf_table"], tables["calibration_table"]])}

    def compute(self, batch, keys, dtype):
        values = outputs(batch.summary(), batch.tables.tensor("calibration_curves"), batch.targets)
        return dict(zip(self.outputs, values, strict=True))


STAGE = Calibration()
