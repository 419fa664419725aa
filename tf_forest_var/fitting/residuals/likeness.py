"""Whether the models that were refitted on folds can stand in for the user's own.

Lost settings, missing weights or other rows give refits whose errors say nothing about the model.
If the model lies further from the folds' models than they lie from each other, it is refitted on
all the rows, and must lie as near to that refit as two refits lie to each other.
"""

import itertools

import numpy as np

from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.refits import Refitter
from tf_forest_var.fitting.residuals.folds import Fold
from tf_forest_var.fitting.shard import Seen, Shard
from tf_forest_var.fitting.training_set import what_is_seen
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.util import randomness

_PROBES = 2000
_FOLDS_TO_COMPARE = 3
_MOST_REFITS = 8  # A random model can lie far from a few by chance.
# Distances between random models vary by about a tenth, and so do those between folds.
_MARGIN = 1.2
_DEVIATIONS = 3
_NEGLIGIBLE = 0.03  # Of the typical residual. It could move the coverage by a point at most.


class Likeness:
    """Compares models on rows that all of them saw, and on new points.

    Models that interpolate agree on their training rows whatever their settings. So the new points
    mix the columns of two such rows.
    """

    def __init__(self, refit: Refitter, folds: list[Fold]) -> None:
        self._refit, rows, rng = refit, refit.rows, randomness.generator()
        self._compared: list[int] = []
        common = rows.counted
        for fold in np.argsort([-len(train) for train, _ in folds], kind="stable"):
            shared = common[np.isin(common, folds[fold][0])]
            if len(self._compared) < _FOLDS_TO_COMPARE and 5 * len(shared) >= len(common):
                self._compared.append(fold)
                common = shared
        x = rows.x[rng.choice(common, _PROBES if rows.x.shape[1] < 1000 else 200)]
        self._points = np.concatenate([x, np.where(rng.random(x.shape) < 0.5, x, x[::-1])])
        self._of_folds: list[np.ndarray] = []

    def note(self, fold: int, model: Walker) -> None:
        if fold in self._compared:
            self._of_folds.append(model.predict(self._points))

    def require(self, context: Context, residuals: np.ndarray) -> None:
        # No outlier may decide, so differences count up to the size of a large residual.
        sizes, own = abs(residuals), context.engine.predict(self._points)
        cap = np.maximum(np.quantile(sizes, 0.95, axis=0), sizes.mean(axis=0))
        rounding = 1e-6 * abs(own).mean(axis=0)
        slack = _NEGLIGIBLE * np.minimum(sizes, cap).mean(axis=0) + rounding

        def distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            """`[2, targets]`: on the rows, and on the new points."""
            differences = np.minimum(abs(one - other), cap + 2 * rounding)
            return differences.reshape(2, len(own) // 2, -1).mean(axis=1)

        def among(models: list[np.ndarray]) -> list[np.ndarray]:
            return list(itertools.starmap(distance, itertools.combinations(models, 2)))

        def from_own(models: list[np.ndarray]) -> np.ndarray:
            return np.mean([distance(own, model) for model in models], axis=0)

        pairs = among(self._of_folds)
        if pairs and np.all(from_own(self._of_folds) <= np.mean(pairs, axis=0) + slack):
            return
        refits, order, rng = [], np.arange(len(self._refit.rows)), randomness.generator()
        for _ in range(_MOST_REFITS):
            refits.append(self._refit(order).predict(self._points))
            known = np.array(pairs + among(refits) or [np.zeros((2, len(cap)))])
            usual = known.max(axis=0)
            # The distances of one random tree, say, vary far more than a forest's.
            variation = np.std(among(refits) or 0 * known, axis=0)
            limit = usual + np.maximum((_MARGIN - 1) * usual, _DEVIATIONS * variation)
            if np.all(from_own(refits) <= limit + slack):
                return
            if len(refits) > 1 and np.all(np.max(among(refits), axis=0) <= slack):
                break
            order = rng.permutation(order)
        raise self._refusal(context, from_own(refits), usual)

    def _refusal(self, context: Context, found: np.ndarray, usual: np.ndarray) -> ValueError:
        rows, worst = self._refit.rows, np.unravel_index(np.argmax(found - usual), found.shape)
        weights = "other weights" if rows.weights is not None else "a sample_weight that is missing"
        causes = (
            f"y has been shifted or scaled, the model was trained with {weights} or with per-row "
            "offsets, or it has not kept its settings."
        )
        if what_is_seen(context, Shard.of(context, rows)) is Seen.TRAINING_SET_ALONE:
            causes = f"x has the model's training rows, so either {causes}"
        else:
            causes = f"Either x is not the model's training set, {causes}"
        return ValueError(
            "calibrate cannot cross-validate, because refitting on x and y gives a different "
            f"model: its predictions differ from the model's by {found[worst]:.3g} on average, and "
            f"from those of other refits by {usual[worst]:.3g}. {causes} "
            f"{self._refit.source.settings_advice}, or pass held_out=True with rows that the model "
            "never saw."
        )
