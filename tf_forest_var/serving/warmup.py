"""Writes the requests that TF Serving replays before it takes traffic."""

import os
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# The few fields of TF Serving's PredictionLog that are needed, by number. Its own package would
# pin the TensorFlow release. On the wire, a map is a repeated pair and a message is bytes.
_MESSAGES: dict[str, list[tuple[str, int, str | None]]] = {
    "PredictionLog": [("predict_log", 6, "PredictLog")],
    "PredictLog": [("request", 1, "PredictRequest")],
    "PredictRequest": [("model_spec", 1, "ModelSpec"), ("inputs", 2, "Input")],
    "ModelSpec": [("signature_name", 3, None)],
    "Input": [("key", 1, None), ("value", 2, None)],
}


def _prediction_log_class() -> type:
    file = descriptor_pb2.FileDescriptorProto(name="warmup.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind in fields:
            label = _Field.LABEL_REPEATED if field == "inputs" else _Field.LABEL_OPTIONAL
            typed = {"type_name": kind} if kind else {"type": _Field.TYPE_BYTES}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("PredictionLog"))


def write(directory: str, requests: list[tuple[str, Mapping[str, np.ndarray]]]) -> None:
    """Each request is a signature's name and its inputs."""
    log_class, folder = _prediction_log_class(), os.path.join(directory, "assets.extra")
    tf.io.gfile.makedirs(folder)
    with tf.io.TFRecordWriter(os.path.join(folder, "tf_serving_warmup_requests")) as writer:
        for signature, inputs in requests:
            log = log_class()
            request = log.predict_log.request
            request.model_spec.signature_name = signature.encode()
            for name, value in inputs.items():
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request.inputs.add(key=name.encode(), value=tensor)
            writer.write(log.SerializeToString())
