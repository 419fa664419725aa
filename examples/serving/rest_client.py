"""Drives every signature over REST, with the standard library and TensorFlow's Example class."""

import base64
import json
import os
import urllib.request

import tensorflow as tf

URL = f"http://127.0.0.1:{os.environ.get('REST_PORT', 8501)}/v1/models/price:predict"
ROWS = [
    {"carat": 0.7, "cut": "Ideal", "color": "E", "clarity": "VS1"},
    {"carat": float("nan"), "cut": "", "color": "J", "clarity": "SI2"},
]


def predict(signature, instances):
    body = json.dumps({"signature_name": signature, "instances": instances}).encode()
    with urllib.request.urlopen(URL, body, timeout=10) as reply:
        return json.load(reply)["predictions"]


def as_example(row):
    example = tf.train.Example()
    for name, value in row.items():
        if isinstance(value, str):
            example.features.feature[name].bytes_list.value.append(value.encode())
        else:
            example.features.feature[name].float_list.value.append(value)
    return {"examples": {"b64": base64.b64encode(example.SerializeToString()).decode()}}


replies = {
    "outputs": predict("serving_default", ROWS),
    "from examples": predict("serving_examples", list(map(as_example, ROWS))),
    # A lone output comes without its name.
    "quantiles": predict("serving_quantiles", [row | {"levels": [0.1, 0.9]} for row in ROWS]),
    "cdf": predict("serving_cdf", [row | {"thresholds": [3000.0]} for row in ROWS]),
}
print(json.dumps(replies))
