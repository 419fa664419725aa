"""Runs the serving example, against a real server where there is one."""

import base64
import contextlib
import http.server
import json
import os
import runpy
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import tensorflow as tf
from reference import assert_outputs_close

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = {
    "carat": [0.7, float("nan")],
    "cut": ["Ideal", ""],
    "color": ["E", "J"],
    "clarity": ["VS1", "SI2"],
}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, runpy.run_path(EXAMPLES / "serving/export_model.py")["layer"](ROWS)


def test_the_exported_model_takes_the_examples_request(example):
    folder, expected = example
    script = (EXAMPLES / "serving/request.sh").read_text()
    rows = json.loads(script.split("'")[1])["instances"]
    loaded = tf.saved_model.load(str(folder / "models/price/1"))
    request = {name: tf.constant([row[name] for row in rows]) for name in rows[0]}
    assert_outputs_close(loaded.signatures["serving_default"](**request), expected, 1e-5)


def test_tf_servings_own_messages_read_the_warm_up_requests(example):
    logs = pytest.importorskip("tensorflow_serving.apis.prediction_log_pb2")
    file = example[0] / "models/price/1/assets.extra/tf_serving_warmup_requests"
    record = next(tf.data.TFRecordDataset(file).as_numpy_iterator())
    request = logs.PredictionLog.FromString(record).predict_log.request
    assert request.model_spec.signature_name == "serving_default"
    assert sorted(request.inputs) == sorted(ROWS)


def assert_the_rest_client_is_answered(env, expected):
    replies = json.loads(
        subprocess.check_output([sys.executable, EXAMPLES / "serving/rest_client.py"], env=env)
    )
    for rows in (replies["outputs"], replies["from examples"]):
        assert_outputs_close({key: [row[key] for row in rows] for key in rows[0]}, expected, 1e-5)
    assert (
        expected["lower"][0]
        < replies["quantiles"][0][0]
        < replies["quantiles"][0][1]
        < expected["upper"][0]
    )
    assert 0 < replies["cdf"][0][0] < 1


def test_the_rest_client_drives_every_signature_of_a_stand_in_server(example):
    loaded, asked = tf.saved_model.load(str(example[0] / "models/price/1")), set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(
                self.rfile.read(int(self.headers["Content-Length"])), object_hook=from_base64
            )
            asked.add(name := request["signature_name"])
            specs = loaded.signatures[name].structured_input_signature[1]
            rows = request["instances"]
            assert all(row.keys() == specs.keys() for row in rows)
            out = loaded.signatures[name](
                **{k: tf.constant([row[k] for row in rows], s.dtype) for k, s in specs.items()}
            )
            by_row = [{key: out[key][n].numpy().tolist() for key in out} for n in range(len(rows))]
            self.send_response(200)
            self.end_headers()
            replies = [row if len(row) > 1 else row.popitem()[1] for row in by_row]
            self.wfile.write(json.dumps({"predictions": replies}).encode())

    def from_base64(value):
        return base64.b64decode(value["b64"]) if "b64" in value else value

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = os.environ | {"REST_PORT": str(server.server_port), "no_proxy": "127.0.0.1"}
        assert_the_rest_client_is_answered(env, example[1])
        server.shutdown()
    assert asked == set(loaded.signatures)


def server_command(folder, env):
    if shutil.which("tensorflow_model_server"):
        ports = [f"--port={env['GRPC_PORT']}", f"--rest_api_port={env['REST_PORT']}"]
        model = ["--model_name=price", f"--model_base_path={folder}/models/price"]
        return ["tensorflow_model_server", *ports, *model]
    if (
        shutil.which("docker")
        and not subprocess.run(["docker", "info"], capture_output=True).returncode
    ):
        return [EXAMPLES / "serving/serve.sh"]
    pytest.skip("there is neither a tensorflow_model_server nor a Docker engine")


@contextlib.contextmanager
def running(command, folder, env):
    with subprocess.Popen(command, cwd=folder, env=env) as server:
        try:
            yield server
        finally:
            server.terminate()


def test_a_real_server_answers_curl_and_grpc(example):
    folder, expected = example
    free_port = runpy.run_path(EXAMPLES / "multi_worker.py")["free_port"]
    env = os.environ | {"GRPC_PORT": str(free_port()), "REST_PORT": str(free_port())}
    env["NAME"] = f"price-{os.getpid()}"
    with running(server_command(folder, env), folder, env) as server:
        for _ in range(300):
            rest = subprocess.run([EXAMPLES / "serving/request.sh"], env=env, capture_output=True)
            if not rest.returncode or server.poll() is not None:
                break
            time.sleep(1)
        assert not rest.returncode, rest.stderr
        assert_the_rest_client_is_answered(env, expected)
        grpc = subprocess.check_output(
            [sys.executable, EXAMPLES / "serving/grpc_client.py"], env=env
        )
    rows = json.loads(rest.stdout)["predictions"]
    assert_outputs_close({key: [row[key] for row in rows] for key in rows[0]}, expected, 1e-5)
    assert_outputs_close(json.loads(grpc), expected, 1e-5)
