import gc
import json
import pickle
import weakref
import zipfile

import numpy as np
import pytest
import samples
import tensorflow as tf
from processes import run_python, without
from reference import assert_outputs_close, assert_outputs_equal
from samples import adapted, numbers, with_every_output
from stored import arrays_of, with_arrays

import tf_forest_var as tfv


def functional(keras, layer, dtype="float32"):
    inputs = keras.Input([4], dtype=dtype)
    return keras.Model(inputs, layer(inputs))


def test_a_config_holds_the_whole_layer(flavour):
    frame, y = samples.table()
    layer = with_every_output(samples.table_model(), frame, y, flavour[1])
    copy = type(layer).from_config(json.loads(json.dumps(layer.get_config())))
    assert copy.get_config() == layer.get_config()
    assert_outputs_equal(copy(frame), layer(frame))


def test_a_loaded_layer_keeps_its_settings_and_goes_on_learning():
    layer = adapted(samples.numbers_model(), *numbers(), ddof=1, shrinkage=2, outputs="variance")
    copy = pickle.loads(pickle.dumps(layer))
    for each in (layer, copy):
        each.update(*numbers(seed=1))
    assert_outputs_equal(copy(numbers()[0]), layer(numbers()[0]))
    with pytest.raises(ValueError, match="needs the source model"):
        copy.adapt(*numbers(), two_tree=True)


def test_a_keras_file_opens_without_any_source_library(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers(targets=2)
    layer = with_every_output(samples.numbers_model(2), x, y, layers)
    functional(keras, layer).save(tmp_path / "model.keras")
    np.save(tmp_path / "x", x)
    code = (
        without("sklearn", "ydf", "tensorflow_decision_forests")
        + f"""
import numpy as np, {keras.__name__} as keras, {layers.__name__}
np.savez("out", **keras.models.load_model("model.keras").predict(np.load("x.npy"), verbose=0))
"""
    )
    run_python(code, cwd=tmp_path)
    assert_outputs_close(dict(np.load(tmp_path / "out.npz")), layer(x), 1e-9)


def test_leaf_variance_in_a_keras_file(flavour, tmp_path):
    keras, layers = flavour
    ids, layer = np.random.default_rng(0).integers(0, 5, (400, 4)), layers.LeafVariance(5, ddof=1)
    layer.adapt(ids, numbers()[1])
    functional(keras, layer, "int64").save(tmp_path / "model.keras")
    assert_outputs_equal(keras.models.load_model(tmp_path / "model.keras")(ids), layer(ids))


def test_checkpoints_and_weights_restore_every_output(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    layer = with_every_output(samples.numbers_model(), x, y, layers)
    checkpoint = tf.train.Checkpoint(layer=layer).save(tmp_path / "checkpoint")
    weights_file = str(tmp_path / "model.weights.h5")
    functional(keras, layer).save_weights(weights_file)

    def from_checkpoint(other):
        tf.train.Checkpoint(layer=other).restore(checkpoint).assert_consumed()

    def from_file(other):
        other.adapt(x, -y)
        functional(keras, other).load_weights(weights_file)

    for restore in (
        from_checkpoint,
        from_file,
        lambda other: other.set_weights(layer.get_weights()),
    ):
        restore(same := layers.ForestVariance(samples.numbers_model()))
        assert_outputs_equal(same(x), layer(x))
        other = adapted(samples.sklearn_forest(x, -y, random_state=1), x, -y, layers)
        before = other(x)
        with pytest.raises(ValueError, match="another forest"):
            restore(other)
            other(x)
        assert_outputs_equal(tf.function(other)(x), before)


def test_tf_saved_model_save_takes_a_module_with_the_layer(flavour, tmp_path):
    frame, y = samples.table()
    x = {name: tf.constant(column) for name, column in samples.as_arrays(frame).items()}
    module = tf.Module()
    module.layer = adapted(samples.table_model(), frame, y, flavour[1])
    module.serve = tf.function(lambda x: module.layer(x))
    expected = module.serve(x)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_outputs_equal(loaded.serve(x), expected)


def test_keras_own_saved_model_export(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, layers)
    if keras.__name__ == "tf_keras":
        functional(keras, layer).save(tmp_path)
        assert_outputs_equal(keras.models.load_model(tmp_path)(x), layer(x))
    else:
        functional(keras, layer).export(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    served = loaded.signatures["serving_default"](tf.constant(x))
    np.testing.assert_allclose(sum(served.values()), sum(layer(x).values()))


def test_a_keras_file_holds_each_table_once(flavour, tmp_path):
    x, y = numbers(6000)
    model = samples.sklearn_forest(x, y, min_samples_leaf=1)
    layer = adapted(model, x, y, flavour[1]).calibrate(x, y)
    functional(flavour[0], layer).save(path := tmp_path / "model.keras")
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("config.json").file_size < 5000
    assert path.stat().st_size < 0.3 * len(pickle.dumps(model))


def test_a_models_own_config_and_pickle_hold_the_whole_layer(flavour):
    keras, layers = flavour
    x, y = numbers()
    model = functional(keras, adapted(samples.numbers_model(), x, y, layers))
    copies = keras.models.model_from_json(model.to_json()), pickle.loads(pickle.dumps(model))
    for copy in (*copies, keras.models.clone_model(model)):
        assert_outputs_equal(copy(x), model(x))


def test_a_subclassed_model_in_a_keras_file(flavour, tmp_path):
    keras, layers = flavour

    class Width(keras.Model):
        def __init__(self, inner, **kwargs):
            super().__init__(**kwargs)
            self.inner = inner

        def call(self, x):
            outputs = self.inner(x)
            return outputs["upper"] - outputs["lower"]

        def get_config(self):
            return {"inner": keras.saving.serialize_keras_object(self.inner)}

        @classmethod
        def from_config(cls, config):
            return cls(keras.saving.deserialize_keras_object(config["inner"]))

    x, y = numbers()
    model = Width(adapted(samples.numbers_model(), x, y, layers).calibrate(x, y))
    expected = model(x)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", custom_objects={"Width": Width})
    np.testing.assert_array_equal(loaded(x), expected)


def test_the_config_of_a_keras_file_serves_nothing_without_its_weights(tmp_path):
    import keras

    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y)
    functional(keras, layer).save(path := tmp_path / "model.keras")
    with zipfile.ZipFile(path) as archive:
        model = keras.models.model_from_json(archive.read("config.json"))
    with pytest.raises(RuntimeError, match="Load that file's weights"):
        model(x)
    model.load_weights(path)
    assert_outputs_equal(model(x), layer(x))


def test_a_newer_config_asks_for_an_upgrade(config):
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        tfv.ForestVariance.from_config(config | {"format_version": 99})


@pytest.fixture(scope="module")
def config():
    return with_every_output(samples.table_model(), *samples.table()).get_config()


@pytest.mark.parametrize(
    "damage",
    [
        lambda a: a.pop("deviations"),
        lambda a: a.pop("forest"),
        lambda a: a.pop("second_values"),
        lambda a: a.update(count=a["count"][1:]),
        lambda a: a.update(count=-a["count"]),
        lambda a: a.update(mean=a["mean"].astype(np.float32)),
        lambda a: a.update(leaf_values=a["leaf_values"] * np.nan),
        lambda a: a.update(schema=a["schema"][:-5]),
        lambda a: a.update(forest=a["forest"][:-1]),
        lambda a: a.update(count=a["count"].astype("S3")),
        lambda a: np.put(a["second_forest"], 9, 0xFFFF0000),
    ],
)
def test_damaged_arrays_are_reported(config, damage):
    arrays = arrays_of(config)
    damage(arrays)
    with pytest.raises(ValueError, match="stored state is damaged"):
        tfv.ForestVariance.from_config(with_arrays(config, arrays))


def test_damaged_text_is_reported(config):
    state = config["state"]
    for text in (state[:-100], state[:999] + "AAAA" + state[1003:], "", None):
        with pytest.raises(ValueError, match="stored state is damaged"):
            tfv.ForestVariance.from_config(config | {"state": text})


@pytest.mark.parametrize("other", [{"ddof": 1}, {"shrinkage": 2}, {}], ids=str)
def test_statistics_of_another_layer_are_never_served(flavour, other, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    model = samples.numbers_model() if other else samples.sklearn_forest(x, y, random_state=1)
    foreign, layer = (
        adapted(model, x, y, layers, **other),
        adapted(samples.numbers_model(), x, y, layers),
    )
    cause = next(iter(other), "another forest")
    with pytest.raises(ValueError, match=cause):
        layer.set_weights(foreign.get_weights())

    wrapped, traced = functional(keras, layer), tf.function(layer)
    calls = (traced, lambda x: wrapped.predict(x, verbose=0))
    before = [call(x) for call in calls]
    tf.train.Checkpoint(layer=layer).restore(
        tf.train.Checkpoint(layer=foreign).save(tmp_path / "c")
    )
    for call in calls:
        with pytest.raises(tf.errors.InvalidArgumentError, match="checkpoint of another forest"):
            call(x)
    with pytest.raises(ValueError, match=cause):
        layer(x)
    for call, expected in zip(calls, before, strict=True):
        assert_outputs_equal(call(x), expected)


def test_a_model_and_its_variables_share_their_memory_and_free_it():
    x, y = numbers()
    layer = samples.adapted(samples.numbers_model(), x, y)
    state = layer.estimator.state
    table = state.model.leaves.table
    layer.calibrate(x, y).predictor(x)
    assert np.shares_memory(state.mirror.variables["leaf_table"].value(), table)
    assert np.shares_memory(state.trees.resources[0].value(), state.model.trees.packed.words)
    table = weakref.ref(table)
    layer.adapt(x, y)
    gc.collect()
    assert table() is None
