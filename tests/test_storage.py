import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import samples
import tensorflow as tf
from processes import run_python, without
from reference import assert_outputs_close, assert_outputs_equal
from samples import adapted, numbers, with_every_output

import tf_forest_var as tfv
from tf_forest_var import storage

FIXTURES = Path(__file__).parent / "fixtures"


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


def test_the_stored_fixture_of_format_1_opens_whole():
    import keras

    expected = json.loads((FIXTURES / "format_1.json").read_text())
    model = keras.models.load_model(FIXTURES / "format_1.keras")
    assert_outputs_close(model.layers[-1](expected["inputs"]), expected["outputs"], 1e-6)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    import keras

    newer = tmp_path / "newer.keras"
    with zipfile.ZipFile(FIXTURES / "format_1.keras") as old, zipfile.ZipFile(newer, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b'"format_version": 1', b'"format_version": 99')
            )
    with pytest.raises((ValueError, TypeError), match=r"format version 99.*upgrade"):
        keras.models.load_model(newer)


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
        lambda a: a.update(count=a["count"].astype(object)),  # Would need pickle.
        lambda a: np.put(a["second_forest"], 9, 0xFFFF0000),
    ],
)
def test_damaged_arrays_are_reported(config, damage):
    arrays = storage.from_text(config["state"])
    damage(arrays)
    with pytest.raises(ValueError, match="stored state is damaged"):
        tfv.ForestVariance.from_config(config | {"state": storage.to_text(arrays)})


def test_damaged_text_is_reported(config):
    state = config["state"]
    for text in (state[:-100], state[:999] + "AAAA" + state[1003:], "", None):
        with pytest.raises(ValueError, match="stored state is damaged"):
            tfv.ForestVariance.from_config(config | {"state": text})
