"""Writes the requests that TF Serving replays before it takes traffic."""

import os
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.util.protos import encode

Request = tuple[str, Mapping[str, np.ndarray]]  # A signature's name and its inputs.


def _prediction_log(signature: str, inputs: Mapping[str, np.ndarray]) -> bytes:
    """By field number, since TF Serving's own package would pin the TensorFlow release."""
    pairs = [
        encode({1: [name.encode()], 2: [tf.make_tensor_proto(value).SerializeToString()]})
        for name, value in inputs.items()
    ]
    model_spec = encode({3: [signature.encode()]})
    predict_request = encode({1: [model_spec], 2: pairs})
    return encode({6: [encode({1: [predict_request]})]})


def write(directory: str, requests: list[Request]) -> None:
    tf.io.gfile.makedirs(folder := os.path.join(directory, "assets.extra"))
    with tf.io.TFRecordWriter(os.path.join(folder, "tf_serving_warmup_requests")) as writer:
        for request in requests:
            writer.write(_prediction_log(*request))
