"""Refuses a y that is not on the scale that the model was trained on.

A shifted, drifted or noisier y is legitimate, and so is one that a quantile or a custom loss keeps
far from the predictions. So the thresholds here only raise a suspicion, which a refit settles.
"""

from collections.abc import Callable

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.refits import CannotRefit, Refitter
from tf_forest_var.fitting.walker import Walker

_ROWS, _TREES = 512, 16
_NEAR = 0.2  # A refit within this share of the errors is the model, give or take its randomness.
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


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.mean((a - a.mean()) * (b - b.mean())) / (a.std() * b.std()))


def _suspicion(y: np.ndarray, by_tree: np.ndarray, is_forest: bool) -> str | None:
    predicted = by_tree.mean(axis=1)
    correlation = _correlation(y, predicted)
    if not np.isfinite(correlation):
        return None
    noise = 1 / np.sqrt(len(y))
    misfit, shift = np.mean(abs(y - predicted)), abs(np.mean(y - predicted))
    # Each transform moves nearly every y the same way.
    is_one_sided = abs(np.mean(y > predicted) - 0.5) > 0.4
    misfits = {}
    for name, transform in _TRANSFORMS.items() if is_one_sided else ():
        values = transform(y)
        errors, linked = values - predicted, _correlation(values, predicted)
        is_unbiased = abs(errors.mean()) < 0.5 * errors.std() + 0.05 * predicted.std()
        # A shift can bring log(y) to the model's level, but not also to its spread.
        has_spread = values.std() > 0.8 * linked * predicted.std()
        removes_shift = shift > 3 * abs(errors.mean()) + 2 * noise * np.std(y - predicted)
        if removes_shift and is_unbiased and has_spread and linked > 4 * noise:
            misfits[name] = np.mean(abs(errors))
    if misfits and misfits[best := min(misfits, key=misfits.__getitem__)] < 0.6 * misfit:
        return f"the model predicts {best}"

    spread = y.std() / predicted.std()
    error = np.sqrt(max(1 - correlation**2, 0)) * noise
    # Against single trees, whose leaves hold means of y. Averaging weak trees shrinks predictions.
    slope = spread * (correlation - 4 * error) * predicted.var() / by_tree.var(axis=0).mean()
    # So does a booster that stopped early, but that one still has y's level.
    is_wider = slope > _LARGEST_FACTOR and (is_forest or shift > _LARGEST_FACTOR * predicted.std())
    is_narrower = spread < 1 / _LARGEST_FACTOR and correlation > 0.2 + 4 * error
    if is_wider or is_narrower:
        return f"it varies {spread:.3g} times as much as the predictions"
    return None


def _by_tree(engine: Walker, some: Rows) -> np.ndarray:
    """`[targets, rows, trees]`, where a booster counts as one tree."""
    if not engine.is_one_forest:
        return engine.predict(some.x).T[:, :, None]
    trees = range(min(engine.num_trees, _TREES))
    leaves = engine.leaves(some.x, trees) + engine.leaf_offsets[: len(trees)]
    return np.moveaxis(engine.ensemble.leaf_values[leaves], -1, 0)


@np.errstate(all="ignore")
def check_target_scale(context: Context, rows: Rows) -> None:
    engine, source, counted = context.engine, context.source, rows.counted
    if not context.model.ensemble or context.is_training_set or len(counted) < _FEWEST_ROWS:
        return
    some = rows[counted[:: -(-len(counted) // _ROWS)]]
    for target, by_tree in enumerate(_by_tree(engine, some)):
        y, predicted = some.y[:, target], by_tree.mean(axis=1)
        if not (finding := _suspicion(y, by_tree, engine.is_one_forest)):
            continue
        try:
            again = Refitter(engine, source, rows).on_all() if source else None
            refit = _by_tree(again, some)[target] if again else None
        except CannotRefit:  # As for a y that the model's loss does not take.
            refit = None
        if refit is None and not engine.is_one_forest and not (source and source.can_predict):
            continue  # Unlike a forest's, a booster's leaves need not hold anything like y.
        if refit is not None and (
            _suspicion(y, refit, engine.is_one_forest)
            or np.mean(abs(refit.mean(axis=1) - predicted)) < _NEAR * np.mean(abs(y - predicted))
        ):
            continue
        raise ValueError(
            f"y is not on the model's scale: {finding}. y runs from {y.min():.4g} to "
            f"{y.max():.4g}, and the predictions from {predicted.min():.4g} to "
            f"{predicted.max():.4g}. Pass y as the model was trained on it."
        )
