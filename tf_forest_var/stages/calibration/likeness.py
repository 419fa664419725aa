"""Whether the models that were refitted on folds can stand in for the user's own."""

import numpy as np

from tf_forest_var.core.moments import ratio
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.sources.base import Source


def _line(prediction: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Each target's least-squares line of y on the prediction, at other predictions."""
    centre = prediction.mean(axis=0)
    shifted = prediction - centre
    slope = ratio(np.mean(shifted * (y - y.mean(axis=0)), axis=0), np.mean(shifted**2, axis=0))
    return y.mean(axis=0) + slope * (at - centre)


def _size(errors: np.ndarray) -> np.ndarray:
    return abs(errors).mean(axis=0)


def is_worse(y: np.ndarray, own: np.ndarray, theirs: np.ndarray) -> bool:
    """Net of any shift or scale of y, which makes a model look bad on its own training rows too."""
    net = [np.std(y - _line(p, y, p), axis=0) for p in (own, theirs)]
    return bool(np.all(net[0] > 1.02 * net[1] + 1e-6 * abs(y).max(axis=0)))


def require_alike(
    engine: Engine, copy: Engine, source: Source, train: Rows, residuals: np.ndarray
) -> None:
    """The model must predict a copy's training rows as that copy does."""
    train = train if train.weights is None else train[np.flatnonzero(train.weights)]
    own, theirs, error = engine.predict(train.x), copy.predict(train.x), _size(residuals)
    line, rounding = _line(own, train.y, own), 1e-6 * abs(train.y).max(axis=0)
    distance = np.min(
        [*map(_size, (own - theirs, line - own, line - _line(theirs, train.y, own)))], 0
    )
    if np.any(distance > 0.3 * error + rounding):
        raise ValueError(
            "Cross-validation refits the model on y, but y is shifted or scaled from what the "
            "model was trained on. Pass its own training set, or other rows with held_out=True."
        )
    own_size, their_size = _size(train.y - own), _size(train.y - theirs)
    slack = rounding + 0.05 * error * engine.is_sum
    is_looser = not source.knows_settings and np.any(own_size > 1.2 * their_size + slack)
    # As after training in parts, of which a booster keeps only the last settings.
    is_tighter = engine.is_sum and np.any(their_size > 1.2 * own_size + slack)
    if is_looser or is_tighter:
        raise ValueError(
            "Cross-validation must refit the model, which has not kept its settings. Those that "
            f"it shows give a different one. {source.settings_advice}, or calibrate with "
            "held_out=True on other rows."
        )
