"""Residuals from models that the source library trains again, each without one fold."""

import numpy as np

from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.engines.native_ops import NativeEngine
from tf_forest_var.sources.base import Source
from tf_forest_var.stages.calibration import likeness, residual_spread
from tf_forest_var.stages.calibration.evidence import CALIBRATED, Evidence, Residuals, compact
from tf_forest_var.stages.calibration.folds import Fold
from tf_forest_var.util.progress import progress_bar
from tf_forest_var.util.types import Verbose


def _noise(engine: Engine, rows: Rows) -> np.ndarray:
    moments = engine.moments(rows.x, rows.y, rows.weights)
    return compact(moments.variance(engine.leaf_offsets, ddof=0, shrinkage=0))


def _evidence(engine: Engine, noise: np.ndarray, rows: Rows) -> Evidence:
    none = np.zeros_like(noise)
    table = CALIBRATED.join(
        prediction=engine.trees.leaf_values, variance=none, bias=none, noise=noise
    )
    return Evidence.walked(engine, rows.x, rows.y, table)


def residuals(
    engine: Engine,
    source: Source,
    rows: Rows,
    groups: np.ndarray | None,
    folds: list[Fold],
    verbose: Verbose,
) -> Residuals | None:
    """Gives None if the model does worse on these rows than its copies that never saw them.

    Its own residuals cannot flatter it then, and those of the copies would.
    """
    counts = np.ones(len(rows), bool) if rows.weights is None else rows.weights > 0
    groups = np.arange(len(rows)) if groups is None else groups
    folds = [(train, test[counts[test]]) for train, test in folds if counts[test].any()]
    # A booster's fit depends too much on its number of rows to check guessed settings on a fold.
    checks_on_all = engine.is_sum and not source.knows_settings
    copies, parts = [], []
    total = len(folds) + checks_on_all
    with source.quiet(), progress_bar("Cross-validation", total, "fit", verbose) as bar:

        def refit(train: Rows) -> Engine:
            try:
                forest = source.refit(train.x.numpy(), train.y, train.weights)
            except (MemoryError, ImportError):
                raise
            except Exception as error:  # Each library has errors of its own types.
                raise ValueError(
                    f"Cross-validation could not refit the model on {len(train):,} rows ({error}). "
                    "Pass your own out-of-fold predictions=, or other rows with held_out=True."
                ) from error
            bar.update()
            return NativeEngine(Ensemble.of(forest, source.schema, len(train)))

        for train_rows, test in folds:
            copy = refit(train := rows[train_rows])
            if engine.is_sum:
                copies.append(copy)
            else:
                parts.append(
                    _evidence(copy, _noise(copy, train), rows[test]).in_groups(groups[test])
                )
        if checks_on_all:
            copy = refit(train := rows)

    tests = [test for _, test in folds]
    tested = rows[order := np.concatenate(tests)]
    if engine.is_sum:
        predictions = [each.predict(rows[test].x) for each, test in zip(copies, tests, strict=True)]
        places = np.split(
            np.arange(len(order)), np.cumsum([len(test) for test in tests[:-1]], dtype=int)
        )
        found = residual_spread.residuals(
            engine,
            tested,
            np.concatenate(predictions),
            groups[order],
            list(zip(copies, places, strict=True)),
        )
    else:
        # No local bias: every other row's residual comes from a model that saw this row.
        noise = _noise(engine, rows)
        found = Residuals(
            Evidence.concatenate(parts), None, np.zeros_like(noise), noise, len(order)
        )
    # Under guessed settings, a worse booster may be just another one.
    if not checks_on_all and likeness.is_worse(
        tested.y, engine.predict(tested.x), found.to_fit.mean
    ):
        return None
    likeness.require_alike(engine, copy, source, train, found.to_fit.residual)
    return found
