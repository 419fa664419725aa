"""The layer that walks a trained model."""

import os
from collections.abc import Collection
from typing import Self

from forest_var.storage.stored import Stored
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.keras_layers.stateful import Config, checked_settings
from tf_forest_var.sources import import_model

_TO_BE_LOADED = object()


class ForestVarianceBody(VarianceLayer):
    """Gives a trained tree model's prediction, with its variance and prediction intervals.

    Call `adapt` on the training set, and then `calibrate` for prediction intervals.
    Calling the layer gives a dict of all the outputs that are ready.

    Args:
        model: A regression forest or booster of scikit-learn, LightGBM, XGBoost, YDF or TF-DF, a
            pipeline or search around one, or the path of a saved one.
        learner: What trained a model that does not keep its settings: the YDF learner, or for
            LightGBM and XGBoost an untrained regressor or a dict of parameters.
        head: The label of one regression task of a multi-task TF-DF model.
        ddof: A leaf's variance is its sum of squared deviations over (weight − ddof).
        shrinkage: Pulls each leaf's variance toward its tree's pooled one, by this many rows.
        outputs: The keys to compute. By default, all that are available.
        dtype: Of the outputs. By default, that of the model's own predictions.
        **kwargs: Those of any Keras layer, such as `name`.

    Example:
        >>> layer = tfv.ForestVariance(model).adapt(x, y).calibrate(x, y, coverage=0.9)
        >>> outputs = layer(x_new)
        >>> outputs["lower"], outputs["upper"]
    """

    def __init__(
        self,
        model: object,
        *,
        learner: object = None,
        head: str | None = None,
        ddof: float = 0,
        shrinkage: float = 0.0,
        outputs: str | Collection[str] | None = None,
        dtype: object = None,
        **kwargs: object,
    ) -> None:
        settings = checked_settings(ddof, shrinkage, outputs, dtype)
        if model is _TO_BE_LOADED:
            super().__init__(settings, "float64", **kwargs)
            return
        imported = import_model(model, learner, head)
        origin = (
            os.path.basename(model)
            if isinstance(model, str | os.PathLike)
            else type(model).__name__
        )
        super().__init__(settings, imported.source.dtype, **kwargs)
        self._attach_trees(imported.ensemble(origin), imported.source)

    @classmethod
    def _without_state(cls, config: Config) -> Self:
        return cls(_TO_BE_LOADED, **config)  # type: ignore[arg-type]

    def _load(self, stored: Stored) -> None:
        if self._estimator is None:
            self._attach_trees(stored.ensemble())
        super()._load(stored)
