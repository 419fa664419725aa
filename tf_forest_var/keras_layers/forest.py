"""The layer that walks a trained model."""

from collections.abc import Collection

from tf_forest_var.engines.native_ops import NativeEngine
from tf_forest_var.keras_layers.base import Config, Self, VarianceLayer
from tf_forest_var.keras_layers.settings import Settings
from tf_forest_var.model.storage import Stored
from tf_forest_var.sources import import_model

_TO_BE_LOADED = object()


class ForestVarianceBody(VarianceLayer):
    """Gives a trained tree model's prediction, with its variance and prediction intervals.

    Call `adapt` for the exact variances, and then `calibrate` for intervals. Calling the layer
    gives a dict of all the outputs that are ready.

    Args:
        model: A YDF, TF-DF or scikit-learn regression forest, or a saved TF-DF directory.
        learner: The YDF learner that trained it, whose settings the model does not keep.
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
        ddof: float = 0,
        shrinkage: float = 0.0,
        outputs: str | Collection[str] | None = None,
        dtype: object = None,
        **kwargs: object,
    ) -> None:
        settings = Settings.checked(ddof, shrinkage, outputs, dtype)
        if model is _TO_BE_LOADED:
            super().__init__(settings, "float64", **kwargs)
            return
        imported = import_model(model, learner)
        super().__init__(settings, imported.source.dtype, **kwargs)
        self._attach(NativeEngine(imported.ensemble()), imported.source)

    @classmethod
    def _without_state(cls: type[Self], config: Config) -> Self:
        return cls(_TO_BE_LOADED, **config)  # type: ignore[arg-type]

    def _load(self, stored: Stored) -> None:
        if self._estimator is None:
            self._attach(NativeEngine(stored.ensemble()))
        super()._load(stored)
