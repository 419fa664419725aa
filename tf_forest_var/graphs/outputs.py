"""Outputs and distributions as tensors."""

import numpy as np
import tensorflow as tf

from forest_var.served.calibrated import CalibratedRows
from forest_var.served.distribution import Distribution
from forest_var.served.host_outputs import HostOutputs
from forest_var.served.outputs import Outputs
from forest_var.types import Array, Features, Values
from tf_forest_var.graphs.tensor_columns import is_tensor
from tf_forest_var.wrappers import forks

_FEW_VALUES = 1 << 14  # Beyond these, copying them once more costs more than it saves.
do_not_convert = tf.autograph.experimental.do_not_convert


def as_tensors(outputs: dict[str, Array]) -> dict[str, tf.Tensor]:
    """One op for all of them takes as long as converting a single one."""
    arrays = list(outputs.values())
    if type(arrays[0]) is not np.ndarray:
        return outputs
    if arrays[0].size > _FEW_VALUES or len({array.shape for array in arrays}) > 1:
        return {key: tf.constant(array) for key, array in outputs.items()}
    tensors = tf.raw_ops.Unpack(value=np.array(arrays), num=len(arrays))
    return dict(zip(outputs, tensors, strict=True))


class TensorOutputs(Outputs):
    """Computes with TensorFlow's ops, whatever the features are."""

    def encoded(self, x: Features) -> Array:
        return tf.convert_to_tensor(self.encoder(x))


class EagerOutputs(HostOutputs):
    """Computes as a predictor does, which is much faster than eager ops, and takes tensors too."""

    def encoded(self, x: Features) -> Array:
        if isinstance(x, tf.Tensor) and x.dtype in (tf.float32, tf.float64):
            x = np.asarray(x)
        return np.asarray(self.encoder(x))


class TensorDistribution(Distribution):
    __doc__ = Distribution.__doc__

    quantile = do_not_convert(Distribution.quantile)
    cdf = do_not_convert(Distribution.cdf)
    moments = do_not_convert(Distribution.moments)
    interval = do_not_convert(Distribution.interval)
    sample = do_not_convert(Distribution.sample)

    @property
    def _rows(self) -> CalibratedRows:
        """One that was made eagerly may still be asked in a graph."""
        if tf.executing_eagerly():
            return self._walked
        return self._walked._replace(sums=list(map(tf.convert_to_tensor, self._walked.sums)))

    def _numbers(self, name: str, given: float | Values) -> Array:
        if not is_tensor(given):
            return super()._numbers(name, given)
        forks.require_tensorflow()
        points = tf.convert_to_tensor(given)
        if not (points.dtype.is_floating or points.dtype.is_integer):
            raise TypeError(f"{name} must hold numbers, got a tensor of {points.dtype.name}.")
        return self._xp.asarray(tf.cast(points, tf.float64))

    def _group_numbers(self, groups: Values) -> Array:
        if not is_tensor(groups):
            return super()._group_numbers(groups)
        forks.require_tensorflow()
        return self._xp.asarray(tf.unique(tf.reshape(groups, [-1])).idx)

    def _random_key(self) -> Array:
        """From TensorFlow's generator, which `tf.random.set_seed` controls."""
        forks.require_tensorflow()
        key = tf.random.uniform([1], maxval=tf.int64.max, dtype=tf.int64)
        return self._xp.asarray(tf.cast(key, tf.uint64))

    def _result(self, values: Array) -> tf.Tensor:
        forks.require_tensorflow()
        return tf.convert_to_tensor(values)
