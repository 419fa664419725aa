"""The layers for Keras 3."""

import types

import keras

from tf_forest_var.keras_layers.forest import ForestVarianceBody
from tf_forest_var.keras_layers.leaves import LeafVarianceBody


class _Layer(keras.layers.Layer):
    """Lets a later model have more outputs than the first, as it does after `calibrate`.

    Keras checks every call in a model against the size of `output`, which is its first call's.
    """

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self._widest = types.SimpleNamespace(output={})

    def __call__(self, *args: object, **kwargs: object) -> dict[str, keras.KerasTensor]:
        output = super().__call__(*args, **kwargs)
        self._widest.output = max(self._widest.output, output, key=len)
        return output

    def compute_output_spec(self, *args: object, **kwargs: object) -> dict[str, keras.KerasTensor]:
        """By tracing the call, which checks the inputs and knows `keys`, and not by shapes."""
        return keras.Operation.compute_output_spec(self, *args, **kwargs)

    @property
    def output(self) -> dict[str, keras.KerasTensor]:
        return self._widest.output or super().output


@keras.saving.register_keras_serializable("tf_forest_var")
class ForestVariance(ForestVarianceBody, _Layer):
    __doc__ = ForestVarianceBody.__doc__


@keras.saving.register_keras_serializable("tf_forest_var")
class LeafVariance(LeafVarianceBody, _Layer):
    __doc__ = LeafVarianceBody.__doc__
