"""What users stored with each released format opens whole. See fixtures/write_fixtures.py."""

import json
import pickle

import numpy as np
import pytest
import samples
import tensorflow as tf
import ydf
from processes import TESTS, run_python
from reference import assert_outputs_close
from sklearn import ensemble, multioutput

import tf_forest_var as tfv

FORMAT_1 = TESTS / "fixtures/format_1"


class Case:
    def __init__(self, keras, layers, name, version=1):
        self.keras, self.layers = keras, layers
        self.folder = TESTS / f"fixtures/format_{version}" / keras.__name__ / name
        self.kind = layers.LeafVariance if name == "leaves" else layers.ForestVariance
        self.config = json.loads((self.folder / "config.json").read_text())
        self.expected = expected = json.loads((self.folder / "expected.json").read_text())
        self.request = {name: tf.constant(values) for name, values in expected["inputs"].items()}
        self.x = self.request if len(self.request) > 1 else next(iter(self.request.values()))
        self.outputs = expected["outputs"]

    def check(self, call):
        is_float64 = self.config["dtype"] == "float64"
        assert_outputs_close(call(self.x), self.outputs, 1e-8 if is_float64 else 1e-6)

    def layer_with_other_statistics(self):
        layer = self.kind.from_config(self.config)
        return layer.adapt(self.x, np.array(self.outputs["mean"]) + 1)

    def model_around(self, layer):
        def like(tensor):
            return self.keras.Input(tensor.shape[1:], dtype=tensor.dtype.name)

        inputs = tf.nest.map_structure(like, self.x)
        return self.keras.Model(inputs, layer(inputs))


CASES = [(name, version) for version in (1, 2) for name in ("table", "matrix", "leaves")]


@pytest.fixture(params=[*CASES, ("pipeline", 2), ("targets", 2)], ids=str)
def case(flavour, request):
    return Case(*flavour, *request.param)


@pytest.mark.parametrize("name", ["table", "matrix", "leaves", "pipeline", "targets"])
def test_a_saved_layer_gives_the_distribution_that_it_gave(flavour, name):
    case = Case(*flavour, name, 2)
    case.check(layer := tfv.load(case.folder / "layer.tfv"))
    distribution = layer.distribution(case.x)
    np.testing.assert_allclose(distribution.quantile(0.3), case.expected["quantile"], 1e-8)
    np.testing.assert_allclose(distribution.cdf(2.0), case.expected["cdf"], 1e-8, 1e-12)


def test_a_keras_file_loads_and_saves_again(case, tmp_path):
    case.check(model := case.keras.models.load_model(case.folder / "model.keras"))
    model.save(tmp_path / "again.keras")
    case.check(case.keras.models.load_model(tmp_path / "again.keras"))


def test_a_config_loads_and_exports(case, tmp_path):
    case.check(layer := case.kind.from_config(case.config))
    tfv.export(layer, tmp_path / "1")
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    serve = loaded.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    case.check(lambda _: serve(**{k: tf.cast(v, specs[k].dtype) for k, v in case.request.items()}))


def test_weights_load(case):
    layer = case.layer_with_other_statistics()
    case.model_around(layer).load_weights(str(case.folder / "model.weights.h5"))
    case.check(layer)
    layer = case.layer_with_other_statistics()
    layer.set_weights(list(np.load(case.folder / "get_weights.npz").values()))
    case.check(layer)


def test_a_checkpoint_is_consumed_whole(case):
    layer = case.layer_with_other_statistics()
    tf.train.Checkpoint(layer=layer).read(str(case.folder / "checkpoint")).assert_consumed()
    case.check(tf.function(layer))
    case.check(layer)


def test_pickles_load(case):
    paths = list(case.folder.glob("*.pickle")) or pytest.skip("tf_keras could pickle models only")
    for path in paths:
        case.check(pickle.loads(path.read_bytes()))


@pytest.mark.parametrize(
    "stored", [("table", 1), ("matrix", 1), ("table", 2), ("pipeline", 2), ("targets", 2)], ids=str
)
def test_a_native_saved_model_runs_on_todays_ops(stored):
    import keras

    case = Case(keras, tfv, *stored)
    loaded = tf.saved_model.load(str(case.folder / "native"))
    serve = loaded.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    case.check(lambda _: serve(**{k: tf.cast(v, specs[k].dtype) for k, v in case.request.items()}))


@pytest.mark.parametrize("version", [1, 2])
def test_a_tf_keras_saved_model_loads(version):
    tf_keras = pytest.importorskip("tf_keras")
    case = Case(tf_keras, tfv.tf_keras, "matrix", version)
    case.check(tf_keras.models.load_model(case.folder / "saved_model"))


def test_weights_still_fit_a_layer_made_from_the_same_source_model():
    folder = FORMAT_1 / "tf_keras/table"
    layer = tfv.ForestVariance(ydf.load_model(str(folder / "source")))
    layer.set_weights(list(np.load(folder / "get_weights.npz").values()))
    expected = json.loads((folder / "expected.json").read_text())
    assert_outputs_close(layer(samples.table(300)[0][:40]), expected["outputs"], 1e-6)


def test_weights_of_several_forests_fit_a_layer_made_from_the_same_source_model():
    import keras

    case, (x, y) = Case(keras, tfv, "targets", 2), samples.numbers(200, targets=2)
    forest = ensemble.RandomForestRegressor(4, max_depth=3, random_state=0)
    layer = tfv.ForestVariance(multioutput.MultiOutputRegressor(forest).fit(x, y))
    layer.set_weights(list(np.load(case.folder / "get_weights.npz").values()))
    case.check(layer)
    layer.set_weights(weights := (old := tfv.load(case.folder / "layer.tfv")).get_weights())
    case.check(layer)
    assert all(array.flags.writeable for array in weights)
    assert layer.merge(old).calibration is None


def test_an_old_calibration_keeps_its_interval_and_asks_for_the_rest():
    import keras

    case = Case(keras, tfv, "matrix")
    layer = case.kind.from_config(case.config)
    distribution = layer.distribution(case.x)
    ends = [case.outputs["lower"], case.outputs["upper"]]
    np.testing.assert_allclose(distribution.interval(0.8), ends, rtol=1e-8)
    for ask in (distribution.quantile, distribution.cdf, distribution.interval):
        with pytest.raises(RuntimeError, match="calibrate again"):
            ask(0.5)
    rows = samples.numbers(200, 5, targets=2)
    assert tfv.evaluate(layer, *rows).coverage.min() > 0.6
    with pytest.raises(ValueError, match="held_out=True"):
        layer.calibrate(*rows)
    assert layer.calibrate(*rows, held_out=True).distribution(case.x).cdf(1).shape == (40, 2)


def test_old_calibrated_weights_are_refused_under_another_ddof():
    import keras

    case = Case(keras, tfv, "leaves")
    with pytest.raises(ValueError, match="another ddof"):
        tfv.LeafVariance(5, ddof=1).set_weights(
            list(np.load(case.folder / "get_weights.npz").values())
        )


def test_a_pickled_record_of_a_calibration_opens():
    record = samples.calibrated(samples.numbers_model(), samples.numbers()).calibration
    old = pickle.dumps(record, 0).replace(
        b"forest_var.model.calibration", b"tf_forest_var.stages.calibration.record"
    )
    assert run_python(
        "import pickle; print(pickle.loads(sys.argv[1].encode()))", old.decode()
    ).strip() == str(record)
