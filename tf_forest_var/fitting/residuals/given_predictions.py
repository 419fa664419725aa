"""Residuals from the user's own out-of-fold predictions, which are believed until disproved."""

import numpy as np

from forest_var.trees.target_transform import to_model_scale
from forest_var.types import Values
from tf_forest_var.data.copies import NEGLIGIBLE_SHARE
from tf_forest_var.data.repeats import multiplicity
from tf_forest_var.data.rows import Rows, read_targets
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.refits import CannotRefit, Refitter
from tf_forest_var.fitting.residuals import residual_spread
from tf_forest_var.fitting.residuals.evidence import Residuals
from tf_forest_var.fitting.residuals.folds import DEFAULT_FOLDS, random_folds
from tf_forest_var.wrappers.tensors import row_hashes

_ROWS_FOR_PROOF = 1000  # They show errors that differ by a tenth.
# Residuals that are smaller than honest ones by this share cost a 90% interval 2 points.
_MATERIAL = 0.06
_STANDARD_ERRORS = 4
_ADVICE = "They must be out of fold: from models that never saw each row, nor any row of its group."


def _size(errors: np.ndarray) -> np.ndarray:
    return abs(errors).mean(axis=0)


def _fit_as_closely(y: np.ndarray, given: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Training on a row moves its prediction toward y, so honest predictions differ from the
    model's by missing y more: (y − given)² ≥ (y − own)² + (given − own)² on average. Those of
    another seed differ from it without missing more.
    """
    squares = (y - given) ** 2, (y - own) ** 2, (given - own) ** 2
    scale = sum(squares) + np.median(sum(squares), axis=0) + 1e-300  # So that no outlier decides.
    of_given, of_own, between = (np.sum(square / scale, axis=0) for square in squares)
    return of_given - of_own <= between / 2


def _refitted(refit: Refitter, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Enough rows' numbers, and their honest predictions."""
    rows, tested, predictions = refit.rows, [], []
    for train, test in random_folds(DEFAULT_FOLDS, len(rows), groups):
        tested.append(test := rows.counted_among(test))
        predictions.append(refit(train).predict(rows[test].x))
        if sum(map(len, tested)) >= _ROWS_FOR_PROOF:
            break
    return np.concatenate(tested), np.concatenate(predictions)


def _misses_more(y: np.ndarray, one: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
    """Whether `one` misses y by more than `other` does, by this share and beyond chance."""
    errors = abs(y - one), abs(y - other)
    cap = np.maximum(np.quantile(sum(errors), 0.99, axis=0), np.mean(sum(errors), axis=0))
    excess = np.minimum(errors[0], cap) - np.minimum(errors[1], cap)
    least = share * np.minimum(errors[0], cap).mean(axis=0) + 1e-6 * _size(y)
    chance = _STANDARD_ERRORS * excess.std(axis=0) / np.sqrt(len(y))
    return excess.mean(axis=0) > np.maximum(least, chance)


def _check(
    context: Context, rows: Rows, groups: np.ndarray | None, given: np.ndarray, own: np.ndarray
) -> None:
    engine, counted = context.engine, rows.counted
    y, all_given, given = rows.y[counted], given, given[counted]
    own = own[counted]
    error, spread, rounding = _size(y - given), _size(y - y.mean(axis=0)), 1e-5 * _size(y)
    if np.all(_size(given - own) <= 0.02 * error + rounding) and np.any(error > rounding):
        raise ValueError(
            "predictions are the model's own. They must come from models that never saw each row, "
            "as cross_val_predict's do. If this model never saw x, pass held_out=True instead."
        )
    is_close = bool(np.any(_fit_as_closely(y, given, own) | (error <= rounding)))
    is_shifted = np.any(abs((given - own).mean(axis=0)) > 0.5 * y.std(axis=0) + rounding)
    is_astray = is_shifted or np.any(error > 1.15 * spread)
    # Plain folds put a row's copies or its group among the training rows.
    may_leak = groups is not None or np.any(error < 0.05 * spread)
    if not (is_close or is_astray or may_leak):
        return
    try:
        refit = context.source and Refitter(engine, context.source, rows)
        some, honest = _refitted(refit, groups) if refit else (None, own)
    except CannotRefit:
        some = None
    if some is not None:
        y, given = rows.y[some], all_given[some]
        is_too_good = bool(np.any(_misses_more(y, honest, given, _MATERIAL)))
        is_too_bad = is_astray and np.any(_misses_more(y, given, honest, 0.3))
        reference = f"refits of the model by {_size(y - honest).mean():.4g}"
    else:
        # Honest predictions are exact too where y is a lookup, whose rows repeat.
        is_lookup = np.all(error <= rounding) and np.median(multiplicity(row_hashes(rows.x))) > 1
        is_too_good = (is_close and not is_lookup) or _split_copies(rows, groups, all_given)
        is_too_bad = is_shifted
        reference = (
            f"the model itself, which cannot be refitted here, by {_size(y - own).mean():.4g}"
        )
    found = f"They miss y by {_size(y - given).mean():.4g} on average, and {reference}."
    if is_too_good:
        copies = " Copies of a row must stay in the same fold." * (groups is not None)
        raise ValueError(f"predictions are too close to y. {found} {_ADVICE}{copies}")
    if is_too_bad:
        raise ValueError(
            f"predictions do not follow y. {found} Pass them in y's units and order. If their "
            "folds were split by group, pass the same groups=."
        )


def _split_copies(rows: Rows, groups: np.ndarray | None, given: np.ndarray) -> bool:
    """Equal rows with different predictions were in different folds."""
    if groups is None:
        return False
    keys = row_hashes(rows.x) ^ groups
    return bool(
        np.mean(multiplicity(keys) > multiplicity(keys ^ row_hashes(given))) > NEGLIGIBLE_SHARE
    )


def residuals(
    context: Context, leaf_table: np.ndarray, rows: Rows, groups: np.ndarray | None, given: Values
) -> Residuals:
    engine, predictions = context.engine, read_targets(given, len(rows), name="predictions")
    if predictions.shape != rows.y.shape:
        raise ValueError(
            f"predictions must have y's shape {rows.y.shape}, got {predictions.shape}."
        )
    predictions = to_model_scale(engine.schema.transforms, predictions, "predictions")
    own = engine.summarise(rows.x, leaf_table, rows.y.shape[1]).mean
    _check(context, rows, groups, predictions, np.reshape(own, rows.y.shape))
    kept = rows.counted
    groups = kept if groups is None else groups[kept]
    return residual_spread.residuals(
        engine, rows[kept], predictions[kept], groups, [(engine, kept)]
    )
