import os
import pty
import termios
import time

import numpy as np
import pytest
import samples
import tensorflow as tf
from reference import assert_outputs_close, assert_outputs_equal
from samples import adapted, numbers


@pytest.mark.parametrize("targets", [None, 2])
def test_every_output_is_the_same_in_a_graph_and_under_predict(flavour, targets):
    keras, layers = flavour
    x, y = numbers(targets=targets)
    layer = samples.with_every_output(samples.numbers_model(targets), x, y, layers)
    traced = tf.function(layer).get_concrete_function(tf.TensorSpec([None, 4]))
    shapes = {key: tuple(value.shape) for key, value in traced.structured_outputs.items()}
    assert shapes.pop("out_of_range") == (None,) and {*shapes.values()} == {(None, *y.shape[1:])}
    assert_outputs_close(traced(tf.constant(x)), layer(x))
    inputs = keras.Input([4])
    model = keras.Model(inputs, layer(keras.layers.Rescaling(2.0)(inputs)))
    assert_outputs_close(model.predict(x / 2, verbose=0), layer(x))
    assert_outputs_close(model(x / 2), layer(x))
    model.summary(print_fn=lambda *_, **__: None)


def test_a_functional_model_takes_named_features(flavour):
    keras, layers = flavour
    frame, y = samples.table()
    layer = adapted(samples.table_model(), frame, y, layers)
    x = {name: tf.constant(column) for name, column in samples.as_arrays(frame).items()}
    inputs = {name: keras.Input([], name=name, dtype=x[name].dtype.name) for name in x}
    predicted = keras.Model(inputs, layer(inputs)).predict(x, verbose=0)
    assert_outputs_equal(predicted, layer(frame))


def test_leaf_variance_in_a_functional_model(flavour):
    keras, layers = flavour
    ids, (_, y) = np.random.default_rng(0).integers(0, 5, (400, 3)), numbers()
    layer = layers.LeafVariance(5)
    layer.adapt(ids, y)
    inputs = keras.Input([3], dtype="int32")
    assert_outputs_close(
        keras.Model(inputs, layer(inputs)).predict(ids, verbose=0), layer(ids), 1e-6
    )


def test_trains_beside_other_layers_and_passes_no_gradient(flavour):
    keras, layers = flavour
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, layers, dtype="float32")
    before = layer(x)
    inputs = keras.Input([4])
    mean = keras.layers.Reshape([1])(layer(inputs)["mean"])
    head = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Model(inputs, head(mean))
    model.compile(keras.optimizers.SGD(0.03), "mse")
    model.fit(x, 3 * before["mean"].numpy(), epochs=4, verbose=0)
    assert head.get_weights()[0].item() == pytest.approx(3, abs=0.01)
    assert_outputs_equal(layer(x), before)
    with tf.GradientTape() as tape:
        tape.watch(features := tf.constant(x))
        variance = layer(features)["variance"]
    assert tape.gradient(variance, features) is None


def test_mixed_precision_does_not_touch_routing(flavour):
    keras, layers = flavour
    x, y = numbers()
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        inputs = keras.Input([4])
        model = keras.Model(inputs, adapted(samples.numbers_model(), x, y, layers)(inputs))
        mean = model.predict(x, verbose=0)["mean"]
    finally:
        keras.mixed_precision.set_global_policy("float32")
    np.testing.assert_allclose(mean, samples.numbers_model().predict(x), rtol=1e-12)


def test_keras_leaves_xla_off(flavour):
    keras, layers = flavour
    if keras.__name__ == "tf_keras":
        pytest.skip("tf_keras never turns XLA on by itself")
    x, y = numbers()
    layer, inputs = adapted(samples.numbers_model(), x, y, layers), keras.Input([4])
    model = keras.Model(inputs, layer(inputs))
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile(jit_compile=True)
    assert_outputs_equal(model.predict(x, verbose=0), layer(x))


def test_use_before_adapt_is_an_error(flavour):
    keras, layers = flavour
    for layer in (layers.ForestVariance(samples.numbers_model()), layers.LeafVariance(3)):
        for inputs in (np.zeros((2, 4), int), keras.Input([4])):
            with pytest.raises(RuntimeError, match=r"Call adapt\(x, y\) first"):
                layer(inputs)


def test_a_traced_model_follows_a_new_adapt(flavour):
    keras, layers = flavour
    x, y = numbers()
    layer, inputs = adapted(samples.numbers_model(), x, y, layers), keras.Input([4])
    model = keras.Model(inputs, layer(inputs))
    first = model.predict(x, verbose=0)["within_variance"]
    layer.adapt(x, 2 * y)
    np.testing.assert_allclose(model.predict(x, verbose=0)["within_variance"], 4 * first)


@pytest.mark.parametrize("key", ["approx_variance", "sampling_variance", "lower"])
def test_results_of_older_statistics_are_never_served(key):
    x, y = numbers()
    layer = samples.with_every_output(samples.numbers_model(), x, y, in_bag=False)
    traced = tf.function(lambda x: layer(x)[key])
    traced(x)
    layer.update(*numbers(10, 1))
    assert key not in layer(x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="traced with"):
        traced(x)


def test_a_model_keeps_the_keys_that_it_was_built_with(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    layer, inputs = adapted(samples.numbers_model(), x, y, layers), keras.Input([4])
    plain, expected = keras.Model(inputs, layer(inputs)), layer(x)
    layer.calibrate(x, y)
    plain.save(tmp_path / "model.keras")
    for model in (plain, keras.models.load_model(tmp_path / "model.keras")):
        assert_outputs_equal(model(x), expected)
    calibrated = keras.Model(inputs, layer(inputs))
    layer.update(x, y)
    with pytest.raises(RuntimeError, match="needs calibrate"):
        calibrated(x)


def test_long_work_shows_progress_on_a_terminal_only(monkeypatch, capsys):
    x, y = numbers()

    def slowly():
        time.sleep(1.1)
        yield x, y

    specs = tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.float64)
    dataset = tf.data.Dataset.from_generator(slowly, output_signature=specs)
    adapted(samples.numbers_model(), dataset, None)
    assert "Leaf moments" not in capsys.readouterr().err
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(terminal, "w") as stream:
        monkeypatch.setattr("sys.stderr", stream)
        adapted(samples.numbers_model(), dataset, None)
        print("end", file=stream, flush=True)
        assert b"Leaf moments" in os.read(screen, 4096)


def test_features_that_mixed_precision_has_rounded_are_refused(flavour):
    keras, layers = flavour
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, layers)

    class Wrapper(keras.Model):
        def call(self, x):
            return layer(x)["mean"]

    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        halves = [keras.Input([2]), keras.Input([2])]
        for use in (lambda: Wrapper()(x), lambda: layer(keras.layers.Concatenate()(halves))):
            with pytest.raises(TypeError, match=r"(?s)float16.*mixed precision"):
                use()
        np.testing.assert_array_equal(Wrapper(dtype="float32")(x), layer(x)["mean"])
    finally:
        keras.mixed_precision.set_global_policy("float32")


def test_unknown_keywords_are_errors(flavour):
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, flavour[1])
    for inputs in (x, flavour[0].Input([4])):
        with pytest.raises(TypeError, match="coverage"):
            layer(inputs, coverage=0.5)
    with pytest.raises(TypeError, match="'jacknife'"):
        layer.adapt(x, y, jacknife=True)
    with pytest.raises(ValueError, match="varience"):
        layer(x, keys="varience")


def test_a_traced_leaf_variance_refuses_another_number_of_targets(flavour):
    ids = np.random.default_rng(0).integers(0, 5, (400, 3))
    layer = flavour[1].LeafVariance(5).adapt(ids, numbers()[1])
    traced = tf.function(layer)
    traced(ids)
    layer.adapt(ids, numbers(targets=2)[1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="number of targets has changed"):
        traced(ids)


def test_a_model_with_quantiles_is_saved_and_follows_a_new_calibration(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, layers).calibrate(x, y, quantiles=[0.1, 0.6])
    model = keras.Model(inputs := keras.Input([4]), layer(inputs))
    model.predict(x, verbose=0)
    layer.calibrate(*numbers(3000, 1), quantiles=[0.3, 0.99], coverage=0.5)
    assert_outputs_close(model.predict(x, verbose=0), layer(x))
    model.save(tmp_path / "model.keras")
    assert_outputs_equal(keras.models.load_model(tmp_path / "model.keras")(x), layer(x))
