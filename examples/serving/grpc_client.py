"""Asks the server for two prices over gRPC.

Needs: pip install --no-deps tensorflow-serving-api
"""

import json
import os

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

features = {
    "carat": [0.7, float("nan")],
    "cut": ["Ideal", ""],
    "color": ["E", "J"],
    "clarity": ["VS1", "SI2"],
}
request = predict_pb2.PredictRequest()
request.model_spec.name = "price"
for name, values in features.items():
    request.inputs[name].CopyFrom(tf.make_tensor_proto(values))

with grpc.insecure_channel(f"127.0.0.1:{os.environ.get('GRPC_PORT', 8500)}") as channel:
    reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=10)
print(json.dumps({key: tf.make_ndarray(value).tolist() for key, value in reply.outputs.items()}))
