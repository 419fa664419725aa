"""The optional GPU library: how it is found, what it registers and, given a GPU, what it gives.

`make test-gpu-build` runs this file against a copy of the package that has the library.
"""

import contextlib
import os
import re
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.ensemble import RandomForestRegressor
from tensorflow.python.framework import config, kernels

import tf_forest_var as tfv
from tf_forest_var.graphs import variables
from tf_forest_var.wrappers import gpu_library, native

GPU = "GPU:0"
HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
HOST_INPUTS = {
    "TfvLeafMoments": ["num_leaves"],
    "TfvForestMoments": ["tree_range"],
    "TfvForestLeaves": ["tree_range"],
    "TfvForestTwoTree": [],
    "TfvForestVariance": [],
    "TfvMultiTargetForestVariance": [],
    "TfvTreeRangeVariance": ["tree_range"],
}

needs_library = pytest.mark.skipif(
    not native.has_gpu_kernels and not os.environ.get("TFV_EXPECT_GPU_LIBRARY"),
    reason="the GPU library is not built: see `make gpu`",
)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="TensorFlow sees no GPU")


def gpu_kernels(op):
    return [k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type == "GPU"]


def trained(targets=1):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 5)).astype(np.float32)
    y = (10 + x[:, :targets] + random.normal(size=(3000, targets))).squeeze()
    x[random.random(x.shape) < 0.05] = np.nan
    return RandomForestRegressor(35, min_samples_leaf=10, random_state=0).fit(x, y), x, y


def adapted(**options):
    model, x, y = trained(options.pop("targets", 1))
    layer = tfv.ForestVariance(model)
    layer.adapt(x, y, **options)
    return layer, x


@pytest.fixture
def package(tmp_path):
    (tmp_path / "_cpu_ops.so").write_bytes(b"one build")
    return tmp_path


def test_an_install_without_the_library_says_nothing(package):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not gpu_library.load(package)


@pytest.mark.parametrize("change", ["release", "commit", "package"])
def test_a_library_for_another_build_is_not_loaded(package, monkeypatch, change):
    gpu_library.expected_path(package).touch()
    if change == "release":
        monkeypatch.setattr(tf, "__version__", "2.99.0")
    elif change == "commit":
        monkeypatch.setattr(tf.version, "GIT_VERSION", "another")
    else:
        (package / "_cpu_ops.so").write_bytes(b"another build")
    monkeypatch.setattr(tf, "load_op_library", lambda path: pytest.fail(f"loaded {path}"))
    with pytest.warns(RuntimeWarning, match=r"built for another TensorFlow.*make gpu"):
        assert not gpu_library.load(package)


@pytest.mark.parametrize(("capability", "is_used"), [((7, 5), False), ((8, 0), True)])
def test_a_gpu_older_than_the_compiled_architectures_leaves_the_cpu_ops(
    package, monkeypatch, capability, is_used
):
    options = (Path(__file__).parents[1] / "cc/cuda/nvcc.options").read_text()
    assert min(re.findall(r"sm_(\d)(\d)\b", options)) == tuple(
        map(str, gpu_library.OLDEST_ARCHITECTURE)
    )
    gpu_library.expected_path(package).touch()
    details, loaded = {"device_name": "Tesla T4", "compute_capability": capability}, []
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [GPU])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    monkeypatch.setattr(tf, "load_op_library", loaded.append)
    with (
        contextlib.nullcontext()
        if is_used
        else pytest.warns(RuntimeWarning, match="Tesla T4 is older")
    ):
        assert gpu_library.load(package) == bool(loaded) == is_used


def test_a_damaged_library_leaves_the_cpu_ops_and_says_how_to_rebuild(package):
    gpu_library.expected_path(package).write_bytes(b"not a library")
    with pytest.warns(RuntimeWarning, match=r"(?s)did not load.*make gpu"):
        assert not gpu_library.load(package)


@needs_library
@pytest.mark.parametrize("op", HOST_INPUTS)
def test_every_op_has_a_gpu_kernel(op):
    assert [list(kernel.host_memory_arg) for kernel in gpu_kernels(op)] == [HOST_INPUTS[op]]


@pytest.mark.skipif(native.has_gpu_kernels, reason="the GPU library is loaded")
def test_without_the_library_ops_and_variables_stay_on_the_cpu(monkeypatch):
    assert not any(map(gpu_kernels, HOST_INPUTS))
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [GPU])
    assert variables.kernel_device() == "CPU:0"


def test_with_the_library_and_a_gpu_only_what_kernels_read_is_placed_there(monkeypatch):
    monkeypatch.setattr(native, "has_gpu_kernels", True)
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [GPU])
    asked, on_cpu = [], tf.device
    monkeypatch.setattr(tf, "device", lambda name: asked.append(name) or on_cpu("CPU:0"))
    for dtype, device in [("uint32", GPU), ("float64", GPU), ("int64", "CPU:0")]:
        variables.new_variable("table", np.zeros(3, dtype))
        assert asked[-1] == device


def test_predict_works_where_keras_turns_xla_on(monkeypatch):
    layer, x = adapted()
    devices = [*tf.config.list_physical_devices(), tf.config.PhysicalDevice(GPU, "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: devices)
    inputs = keras.Input((5,))
    plain, model = (keras.Model(inputs, last(inputs)) for last in (keras.layers.Dense(1), layer))
    assert plain.jit_compile
    got = model.predict(x[:50], verbose=0)
    np.testing.assert_array_equal(got["variance"], layer(x[:50])["variance"])


def moments_on(device, *arguments):
    with tf.device(device):
        return tfv.ops.leaf_moments(*arguments)


@needs_gpu
@needs_library
class TestOnAGpu:
    @pytest.mark.parametrize("leaves", [3, 256, 20_000])
    @pytest.mark.parametrize("dtype", [np.int32, np.int64])
    @pytest.mark.parametrize("weight_shape", [None, (50_000,), (50_000, 35)])
    def test_moments_match_the_cpu_far_from_zero(self, leaves, dtype, weight_shape):
        random = np.random.default_rng(1)
        ids = random.integers(leaves, size=(50_000, 35), dtype=dtype)
        y = 1e9 + random.normal(size=(50_000, 2))
        weights = weight_shape and random.exponential(size=weight_shape)
        got, wanted = (moments_on(device, ids, y, leaves, weights) for device in (GPU, "CPU:0"))
        np.testing.assert_allclose(got.count, wanted.count, rtol=1e-11)
        np.testing.assert_allclose(got.mean, wanted.mean, rtol=1e-15)
        np.testing.assert_allclose(got.variance, wanted.variance, rtol=1e-9)

    @pytest.mark.parametrize(
        ("leaf", "target", "weight", "message"),
        [
            (4, 1.0, 1.0, r"leaf_ids\[1, 0\] is 4"),
            (0, np.nan, 1.0, "y must be finite, got nan in row 1"),
            (0, 1.0, -1.0, "not negative, got -1 in row 1"),
            (0, 1e200, 1.0, "overflow float64"),
        ],
    )
    def test_bad_values_raise_the_same_errors(self, leaf, target, weight, message):
        for device in (GPU, "CPU:0"):
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                moments_on(device, [[0], [leaf]], [0.0, target], 4, [1.0, weight])

    @pytest.mark.parametrize("targets", [1, 3])
    def test_outputs_match_the_cpu_to_the_bit(self, targets):
        layer, x = adapted(targets=targets, two_tree=True)
        with tf.device("CPU:0"):
            wanted = layer(x)
        for got in (layer(x), tf.function(layer)(x)):
            assert got["variance"].device.endswith(GPU)
            for key, value in wanted.items():
                np.testing.assert_array_equal(got[key], value, err_msg=key)

    def test_adapt_matches_the_cpu(self):
        layer, x = adapted(in_bag=True)
        with tf.device("CPU:0"):
            wanted = adapted(in_bag=True)[0](x)
        np.testing.assert_allclose(layer(x)["variance"], wanted["variance"], rtol=1e-9)

    def test_the_determinism_switch_makes_sums_repeat(self):
        random = np.random.default_rng(2)
        ids, y = random.integers(8, size=(500_000, 4)), random.normal(size=500_000)
        tf.config.experimental.enable_op_determinism()
        try:
            runs = {moments_on(GPU, ids, y, 8).variance.numpy().tobytes() for _ in range(5)}
        finally:
            config.disable_op_determinism()
        assert len(runs) == 1
