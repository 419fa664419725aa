"""Writes the requests that TF Serving replays before it takes traffic."""

import os
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.serving.signatures import Signature
from tf_forest_var.wrappers.protos import encode


def _prediction_log(signature: str, inputs: Mapping[str, np.ndarray]) -> bytes:
    """By field number, since TF Serving's own package would pin the TensorFlow release."""
    pairs = [
        encode({1: [name.encode()], 2: [tf.make_tensor_proto(value).SerializeToString()]})
        for name, value in inputs.items()
    ]
    model_spec = encode({3: [signature.encode()]})
    predict_request = encode({1: [model_spec], 2: pairs})
    return encode({6: [encode({1: [predict_request]})]})


def _blank(name: str, spec: tf.TensorSpec) -> np.ndarray:
    """One row, since a server that batches refuses a request larger than its batches."""
    shape = [size or 1 for size in spec.shape]
    if spec.dtype == tf.string:
        return np.full(shape, b"", object)
    is_level = name == "levels" and spec.shape.as_list() == [None, None]
    return np.full(shape, 0.5 if is_level else 0, spec.dtype.as_numpy_dtype)


def write(directory: str, signatures: Mapping[str, Signature]) -> None:
    """The requests are blank, so that no training data is given away."""
    tf.io.gfile.makedirs(folder := os.path.join(directory, "assets.extra"))
    with tf.io.TFRecordWriter(os.path.join(folder, "tf_serving_warmup_requests")) as writer:
        for key, signature in signatures.items():
            specs = tf.nest.flatten(signature.structured_input_signature)
            inputs = {spec.name: _blank(spec.name, spec) for spec in specs}
            try:
                signature(*map(tf.constant, inputs.values()))
            except tf.errors.InvalidArgumentError:
                continue  # It would keep the server from loading the model.
            writer.write(_prediction_log(key, inputs))
