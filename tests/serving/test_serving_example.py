"""Runs the serving example, against a real server where there is one."""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import sys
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
        grpc = subprocess.check_output(
            [sys.executable, EXAMPLES / "serving/grpc_client.py"], env=env
        )
    rows = json.loads(rest.stdout)["predictions"]
    assert_outputs_close({key: [row[key] for row in rows] for key in rows[0]}, expected, 1e-5)
    assert_outputs_close(json.loads(grpc), expected, 1e-5)
