"""The layers for tf_keras, which TF-DF models use."""

from tf_forest_var.keras_layers.forest import ForestVarianceBody
from tf_forest_var.keras_layers.leaves import LeafVarianceBody
from tf_forest_var.util.extras import import_extra

_keras = import_extra("tf_keras", "tfdf")


@_keras.saving.register_keras_serializable("tf_forest_var")
class ForestVariance(ForestVarianceBody, _keras.layers.Layer):  # type: ignore[name-defined]
    __doc__ = ForestVarianceBody.__doc__


@_keras.saving.register_keras_serializable("tf_forest_var")
class LeafVariance(LeafVarianceBody, _keras.layers.Layer):  # type: ignore[name-defined]
    __doc__ = LeafVarianceBody.__doc__
