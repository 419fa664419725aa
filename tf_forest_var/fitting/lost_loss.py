"""Recovers a custom loss from a booster, which keeps none that was passed to `train`.

Each leaf shows the sums of the loss's gradient and hessian over its training rows. If both are
functions of the residual, those sums are linear in the functions' values at a few knots, and least
squares finds these. Whether the result refits the same model is checked like any other setting.
"""

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.sources.base import Loss, LossTraces

_TREES_TO_READ = 64  # Thousands of leaves, for a few dozen unknowns.
# A tiny pull toward straight lines, which settles the knots that no residual lies near.
_SMOOTHING = 1e-3


def _knots(residuals: np.ndarray, reach: float) -> np.ndarray:
    """Denser toward 0, where there are two, since many losses have a corner or a step there."""
    typical = max(float(np.median(abs(residuals))), 1e-3 * reach)
    side = np.append(1e-9 * typical, np.geomspace(typical / 4, 2 * reach, 16))
    return np.r_[-side[::-1], side]


def _bends(knots: np.ndarray) -> np.ndarray:
    """Each inner knot's distance from the line between its neighbours, on each side of 0."""
    share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
    unit = np.eye(len(knots))
    bends = unit[1:-1] - (1 - share)[:, None] * unit[:-2] - share[:, None] * unit[2:]
    return bends[knots[2:] * knots[:-2] > 0]


def recovered_loss(engine: Walker, traces: LossTraces, rows: Rows) -> Loss:
    y, trees = rows.y[:, 0], engine.num_trees
    steps = (engine.ensemble.leaf_values[:, 0] - traces.start) / trees
    final = engine.predict(rows.x)[:, 0] - y
    knots = _knots(final, float(max(abs(traces.start - y).max(), abs(final).max(), 1e-30)))
    scores, places = np.full(len(y), float(traces.start)), np.arange(len(knots))
    weights = np.ones(len(y)) if rows.weights is None else rows.weights
    equations, sums = [], []
    for part in engine.tree_ranges(len(rows)):
        for tree, leaves in zip(part, engine.leaves(rows.x, part).T, strict=True):
            own = engine.leaves_of(range(tree, tree + 1))
            if tree % -(-trees // _TREES_TO_READ) == 0:
                share, knot = np.modf(
                    np.interp(scores - y, knots, places).clip(0, places[-1] - 1e-9)
                )
                cells, size = leaves * len(knots) + knot.astype(int), len(steps[own]) * len(knots)
                hats = np.bincount(cells, weights * (1 - share), size)
                hats += np.bincount(cells + 1, weights * share, size)
                equations.append(hats.reshape(-1, len(knots)))
                sums.append(np.c_[traces.gradients[own], traces.hessians[own]])
            scores += steps[own][leaves]
    matrix, bends = np.concatenate(equations), _SMOOTHING * _bends(knots)
    noise = np.sqrt(matrix.sum(axis=1, keepdims=True) + weights.mean())
    wanted = np.vstack([np.concatenate(sums) / noise, np.zeros((len(bends), 2))])
    gradients, hessians = np.linalg.lstsq(np.vstack([matrix / noise, bends]), wanted, None)[0].T
    hessians = np.maximum(hessians, 1e-6 * hessians.max())

    def loss(
        y: np.ndarray, scores: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        factor = 1 if weights is None else weights
        gradient, hessian = (
            factor * np.interp(scores - y, knots, v) for v in (gradients, hessians)
        )
        return gradient, hessian

    return loss
