"""The layers for Keras 3."""

import keras

from tf_forest_var.layer_bodies import ForestVarianceBody, LeafVarianceBody


@keras.saving.register_keras_serializable("tf_forest_var")
class ForestVariance(ForestVarianceBody, keras.layers.Layer):
    __doc__ = ForestVarianceBody.__doc__


@keras.saving.register_keras_serializable("tf_forest_var")
class LeafVariance(LeafVarianceBody, keras.layers.Layer):
    __doc__ = LeafVarianceBody.__doc__
