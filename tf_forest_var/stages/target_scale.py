"""Refuses a y that is not on the scale that the model was trained on.

A shifted, drifted or noisier y is legitimate, so only clear evidence counts.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine

_ROWS, _TREES = 512, 16
_FEWEST_ROWS = 20
_LARGEST_FACTOR = 3.0  # By which the spread of y may have drifted.
_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log(y)": np.log,
    "log1p(y)": np.log1p,
    "log10(y)": np.log10,
    "log2(y)": np.log2,
    "sqrt(y)": np.sqrt,
    "exp(y)": np.exp,
    "expm1(y)": np.expm1,
}


def _refuse(finding: str, y: np.ndarray, predicted: np.ndarray) -> NoReturn:
    raise ValueError(
        f"y is not on the model's scale: {finding}. y runs from {y.min():.4g} to {y.max():.4g}, "
        f"and the predictions from {predicted.min():.4g} to {predicted.max():.4g}. Pass y as the "
        "model was trained on it."
    )


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.mean((a - a.mean()) * (b - b.mean())) / (a.std() * b.std()))


def _check_target(y: np.ndarray, by_tree: np.ndarray, is_sum: bool) -> None:
    predicted = by_tree.mean(axis=1)
    correlation = _correlation(y, predicted)
    if not np.isfinite(correlation):
        return
    noise = 1 / np.sqrt(len(y))
    misfit, shift = np.mean(abs(y - predicted)), abs(np.mean(y - predicted))
    # Each transform moves nearly every y the same way.
    is_one_sided = abs(np.mean(y > predicted) - 0.5) > 0.4
    misfits = {}
    for name, transform in _TRANSFORMS.items():
        values = transform(y)
        errors, linked = values - predicted, _correlation(values, predicted)
        is_unbiased = abs(errors.mean()) < 0.5 * errors.std() + 0.05 * predicted.std()
        # A shift can bring log(y) to the model's level, but not also to its spread.
        has_spread = values.std() > 0.8 * linked * predicted.std()
        removes_shift = shift > 3 * abs(errors.mean()) + 2 * noise * np.std(y - predicted)
        if is_one_sided and removes_shift and is_unbiased and has_spread and linked > 4 * noise:
            misfits[name] = np.mean(abs(errors))
    if misfits and misfits[best := min(misfits, key=misfits.__getitem__)] < 0.6 * misfit:
        _refuse(f"the model predicts {best}", y, predicted)

    spread = y.std() / predicted.std()
    error = np.sqrt(max(1 - correlation**2, 0)) * noise
    # Against single trees, whose leaves hold means of y. Averaging weak trees shrinks predictions.
    slope = spread * (correlation - 4 * error) * predicted.var() / by_tree.var(axis=0).mean()
    # So does a booster that stopped early, but that one still has y's level.
    is_wider = slope > _LARGEST_FACTOR and (not is_sum or shift > _LARGEST_FACTOR * predicted.std())
    is_narrower = spread < 1 / _LARGEST_FACTOR and correlation > 0.2 + 4 * error
    if is_wider or is_narrower:
        _refuse(f"it varies {spread:.3g} times as much as the predictions", y, predicted)


def check_target_scale(engine: Engine, rows: Rows) -> None:
    weighted = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    if engine.ensemble is None or len(weighted) < _FEWEST_ROWS:
        return
    some = rows[weighted[:: -(-len(weighted) // _ROWS)]]
    if engine.is_sum:
        by_tree = engine.predict(some.x).T[:, :, None]
    else:
        trees = range(min(engine.num_trees, _TREES))
        leaves = np.asarray(engine.leaves(some.x, trees)) + engine.leaf_offsets[: len(trees)]
        by_tree = np.moveaxis(engine.ensemble.leaf_values[leaves], -1, 0)
    with np.errstate(all="ignore"):
        for y, of_target in zip(some.y.T, by_tree, strict=True):
            _check_target(y, of_target, engine.is_sum)
