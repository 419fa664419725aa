"""The layers for tf_keras, which TF-DF models use."""

from tf_forest_var.extras import import_extra
from tf_forest_var.layer_bodies import ForestVarianceBody, LeafVarianceBody

_keras = import_extra("tf_keras", "tfdf")


@_keras.saving.register_keras_serializable("tf_forest_var")
class ForestVariance(ForestVarianceBody, _keras.layers.Layer):  # type: ignore[name-defined]
    __doc__ = ForestVarianceBody.__doc__


@_keras.saving.register_keras_serializable("tf_forest_var")
class LeafVariance(LeafVarianceBody, _keras.layers.Layer):  # type: ignore[name-defined]
    __doc__ = LeafVarianceBody.__doc__
