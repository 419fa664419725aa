import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import tensorflow as tf
from processes import TESTS, run_python
from reference import assert_outputs_close
from samples import adapted, numbers, serve, with_every_output
from tensorflow.core.protobuf import config_pb2, saved_model_pb2

import tf_forest_var as tfv
from tf_forest_var.serving import warmup
from tf_forest_var.serving.inputs import serving_names


def request_of(frame):
    return samples.as_arrays(frame.astype({"new": np.float32}))


def through_cpp_loader(path, request, signature="serving_default"):
    file = path.parent / "request.json"
    file.write_text(json.dumps({name: values.tolist() for name, values in request.items()}))
    code = Path(__file__).with_name("cpp_loader.py").read_text()
    return json.loads(run_python(code, path, file, signature).splitlines()[-1])


@pytest.fixture(scope="module")
def table_layer():
    frame, y = samples.table()
    learner = samples.ydf_learner(split_axis="SPARSE_OBLIQUE", **samples.INTEGER_FLOOR)
    return with_every_output(learner.train(samples.with_label(frame, y)), frame, y)


@pytest.fixture(scope="module")
def exported(table_layer, tmp_path_factory):
    tfv.export(table_layer, path := tmp_path_factory.mktemp("model") / "1")
    return path


def test_the_cpp_loader_serves_every_output_with_none_of_our_code(table_layer, exported):
    frame, _ = samples.table(200, seed=1)
    assert_outputs_close(through_cpp_loader(exported, request_of(frame)), table_layer(frame), 1e-5)


def test_a_native_export_needs_our_ops(table_layer, tmp_path):
    frame, _ = samples.table(200, seed=1)
    tfv.export(table_layer, tmp_path / "1", native=True)
    assert_outputs_close(serve(tmp_path / "1")(**request_of(frame)), table_layer(frame), 1e-6)
    assert "TfvForestVariance" in through_cpp_loader(tmp_path / "1", {})["unregistered"]


def test_an_export_of_the_current_stack_loads_in_the_older_one(tmp_path):
    python = os.environ.get("TFV_CURRENT_PYTHON")
    if not python or not tf.__version__.startswith("2.19"):
        pytest.skip("runs on the TF-DF stack, with the current one at hand")
    code = f"""
import sys; sys.path.insert(0, {str(TESTS)!r})
import numpy as np, samples, tf_forest_var as tfv
layer = samples.with_every_output(samples.table_model(), *samples.table())
tfv.export(layer, "portable")
tfv.export(layer, "native", native=True)
np.savez("expected", **layer(samples.table(200, 1)[0]))
"""
    run_python(code, python=python, cwd=tmp_path)
    expected, request = (
        dict(np.load(tmp_path / "expected.npz")),
        request_of(samples.table(200, 1)[0]),
    )
    assert_outputs_close(through_cpp_loader(tmp_path / "portable", request), expected, 1e-5)
    assert_outputs_close(serve(tmp_path / "native")(**request), expected, 1e-5)


@pytest.mark.parametrize("targets", [None, 2])
def test_a_matrix_of_any_number_of_rows(targets, tmp_path):
    layer = with_every_output(samples.numbers_model(targets), *numbers(targets=targets))
    assert tfv.export(layer, tmp_path / "1") == {"inputs": "inputs"}
    served, (x, _) = serve(tmp_path / "1"), numbers(25_000, 1)
    for rows in (0, 1, 25_000):
        assert_outputs_close(served(inputs=x[:rows]), layer(x[:rows]), 1e-8)


def test_examples_with_absent_features(table_layer, exported):
    def example(row):
        message = tf.train.Example()
        for name, value in row.dropna().items():
            feature = message.features.feature[name]
            if isinstance(value, str):
                feature.bytes_list.value.append(value.encode())
            elif name == "floor":
                feature.int64_list.value.append(value)
            else:
                feature.float_list.value.append(value)
        return message.SerializeToString()

    frame = samples.table(60, seed=1)[0].astype(object)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    serialized = [example(row) for _, row in frame.iterrows()]
    served = serve(exported, "serving_examples")(examples=serialized)
    assert_outputs_close(served, table_layer(frame), 1e-5)


def test_the_batch_comes_first_and_tables_are_variables(tmp_path):
    x, y = numbers(5000)
    tfv.export(adapted(samples.sklearn_forest(x, y, min_samples_leaf=1), x, y), tmp_path / "1")
    graph = (tmp_path / "1/saved_model.pb").read_bytes()
    assert 4 * len(graph) < sum(f.stat().st_size for f in (tmp_path / "1/variables").iterdir())
    signatures = saved_model_pb2.SavedModel.FromString(graph).meta_graphs[0].signature_def
    for name in ("serving_default", "serving_examples"):
        for info in (*signatures[name].inputs.values(), *signatures[name].outputs.values()):
            assert info.tensor_shape.dim[0].size == -1


def test_holds_only_the_tables_that_it_serves(tmp_path):
    layer = samples.with_every_output(samples.numbers_model(), *numbers())
    plain = type(layer).from_config(layer.get_config() | {"outputs": ["variance"]})
    tfv.export(plain, tmp_path / "1", native=True)
    stored = tf.train.list_variables(str(tmp_path / "1/variables/variables"))
    engine = layer.estimator.context.engine
    shapes = sorted((shape for _, shape in stored if shape), key=len)
    assert shapes == [[len(engine.trees.packed.words)], [engine.leaf_offsets[-1], 2]]


def fields(message):
    """Splits a protobuf message of length-delimited fields, without knowing its type."""
    from google.protobuf import empty_pb2, unknown_fields

    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in found]


def test_warm_up_requests_run_and_are_blank(exported):
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    records = list(tf.data.TFRecordDataset(exported / "assets.extra/tf_serving_warmup_requests"))
    assert len(records) == 4
    for record in records:
        request = fields(dict(fields(dict(fields(record.numpy()))[6]))[1])
        name = dict(fields(dict(request)[1]))[3].decode()
        pairs = [dict(fields(data)) for number, data in request if number == 2]
        inputs = {p[1].decode(): tf.make_ndarray(TensorProto.FromString(p[2])) for p in pairs}
        assert {len(value) for value in inputs.values()} == {1}
        assert not any(v.astype(bool).any() for key, v in inputs.items() if key != "levels")
        assert all(np.isfinite(v).all() for v in serve(exported, name)(**inputs).values())


NAMES = [
    "Sale Price",
    "Sale_Price",
    "größe",
    "a/b",
    "a b",
    "価格",
    "1st",
    "Age",
    "age",
    "self",
    "class",
    "{x}\n",
]


def test_awkward_names_are_renamed_and_shown(tmp_path, capsys):
    x = np.random.default_rng(0).random((300, len(NAMES)), np.float32)
    frame, y = pd.DataFrame(x, columns=NAMES), x.sum(axis=1)
    layer = adapted(samples.sklearn_forest(frame, y), frame, y)
    names = tfv.export(layer, tmp_path / "1")
    assert [names[n] for n in NAMES[:5]] == ["Sale_Price_2", "Sale_Price", "grosse", "a_b_2", "a_b"]
    assert len(set(names.values())) == len(NAMES)
    assert names == serving_names(NAMES[::-1])
    assert "'größe' is served as 'grosse'" in capsys.readouterr().err
    assert json.loads((tmp_path / "1/assets.extra/input_names.json").read_text()) == names
    request = {names[name]: column.to_numpy() for name, column in frame.items()}
    assert_outputs_close(through_cpp_loader(tmp_path / "1", request), layer(frame))
    loaded = tf.saved_model.load(str(tmp_path / "1"))
    served = loaded.signatures["serving_default"](**tf.nest.map_structure(tf.constant, request))
    assert_outputs_close(served, layer(frame))


@pytest.mark.parametrize("native", [False, True])
def test_a_model_with_the_layer_nested_inside(flavour, native, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, layers, two_tree=True)
    inner_input = keras.Input([4])
    inner = keras.Model(inner_input, layer(inner_input))
    inputs = {
        "raw": keras.Input([3], name="raw"),
        "Kind": keras.Input([1], name="Kind", dtype="string"),
    }
    kind = keras.layers.StringLookup(vocabulary=["a"], output_mode="one_hot")(inputs["Kind"])
    joined = keras.layers.Concatenate(dtype="float32")([inputs["raw"], keras.layers.Dense(2)(kind)])
    model = keras.Model(inputs, inner(keras.layers.Dropout(0.5)(keras.layers.Dense(4)(joined))))
    request = {"raw": x[:, :3], "Kind": np.resize(["a", "b", "c"], (400, 1))}
    expected = model.predict(tf.nest.map_structure(tf.constant, request), verbose=0, batch_size=400)
    tfv.export(model, tmp_path / "1", native=native)
    served = (
        serve(tmp_path / "1")(**request) if native else through_cpp_loader(tmp_path / "1", request)
    )
    assert_outputs_close(served, expected, 1e-5)


def test_a_sequential_model_and_leaf_variance(flavour, tmp_path):
    keras, layers = flavour
    ids, layer = np.random.default_rng(0).integers(0, 5, (400, 3), np.int32), layers.LeafVariance(5)
    layer.adapt(ids, numbers()[1])
    tfv.export(layer, tmp_path / "1")
    assert_outputs_close(serve(tmp_path / "1")(leaf_ids=ids), layer(ids), 1e-6)
    if keras.__name__ == "tf_keras":  # Its Sequential takes no layer with several outputs.
        return
    tfv.export(
        keras.Sequential([keras.Input([3], dtype="int32", name="ids"), layer]), tmp_path / "2"
    )
    assert_outputs_close(serve(tmp_path / "2")(ids=ids), layer(ids), 1e-6)


def test_appears_whole_or_not_at_all_and_never_overwrites(tmp_path, monkeypatch):
    layer = adapted(samples.numbers_model(), *numbers())
    (tmp_path / "1").mkdir()
    with pytest.raises(FileExistsError, match="exists already"):
        tfv.export(layer, tmp_path / "1")

    def interrupt(*_):
        assert [path.name for path in tmp_path.iterdir() if path.name.isdigit()] == ["1"]
        raise KeyboardInterrupt

    monkeypatch.setattr(warmup, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tfv.export(layer, tmp_path / "2")
    assert [path.name for path in tmp_path.rglob("*")] == ["1"]


def test_refuses_what_it_cannot_export(tmp_path):
    with pytest.raises(RuntimeError, match="adapt"):
        tfv.export(tfv.ForestVariance(samples.numbers_model()), tmp_path / "1")
    with pytest.raises(TypeError, match="got RandomForestRegressor"):
        tfv.export(samples.numbers_model(), tmp_path / "1")


def unchecked(path, key="serving_default"):
    """Feeds a signature's graph as TF Serving does, without a look at the shapes."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def[key]
    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
    options = config_pb2.CallableOptions(
        feed=[info.name for info in inputs.values()], fetch=[info.name for info in outputs.values()]
    )
    call = session._make_callable_from_options(options)
    return lambda **request: dict(
        zip(outputs, call(*(request[name] for name in inputs)), strict=True)
    )


@pytest.mark.parametrize("native", [False, True])
def test_the_graph_itself_refuses_a_matrix_of_the_wrong_width(native, tmp_path):
    x, y = numbers()
    tfv.export(layer := adapted(samples.numbers_model(), x, y), tmp_path / "1", native=native)
    served = unchecked(tmp_path / "1")
    assert_outputs_close(served(inputs=x), layer(x))
    for wrong in (np.c_[x, x], x[:, :3].copy(), x[0], x[None]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="shape_of_inputs"):
            served(inputs=wrong)


def test_a_feature_may_be_a_column_but_no_wider(table_layer, exported):
    frame, served = samples.table(6, seed=1)[0], unchecked(exported)
    request = {name: np.array(column) for name, column in request_of(frame).items()}
    columns = {name: column[:, None] for name, column in request.items()}
    for given in (columns, request | {"age": columns["age"]}):
        assert_outputs_close(served(**given), table_layer(frame), 1e-5)
    for wrong in (columns["age"].repeat(2, 1), request["age"].reshape(3, 2), request["age"][:1]):
        with pytest.raises(tf.errors.InvalidArgumentError):
            served(**request | {"age": wrong})


def test_each_request_chooses_its_levels_and_thresholds(table_layer, exported):
    frame = samples.table(50, seed=1)[0]
    points, distribution = np.random.default_rng(0).random((50, 3)), table_layer.distribution(frame)
    for key, given, expected in (
        ("serving_quantiles", "levels", {"quantiles": distribution.quantile(points)}),
        ("serving_cdf", "thresholds", {"cdf": distribution.cdf(points)}),
    ):
        request = {name: np.array(column) for name, column in request_of(frame).items()}
        reply = through_cpp_loader(exported, request | {given: points}, key)
        assert_outputs_close({k: np.reshape(v, (50, 3)) for k, v in reply.items()}, expected, 1e-7)
        served = unchecked(exported, key)
        for wrong in (points * np.nan, points[:1], points[:, 0].copy(), points[None]):
            with pytest.raises(tf.errors.InvalidArgumentError, match=given):
                served(**request, **{given: wrong})
    with pytest.raises(tf.errors.InvalidArgumentError, match="strictly between 0 and 1"):
        unchecked(exported, "serving_quantiles")(**request, levels=points + 1)


def test_a_model_around_the_layer_serves_its_distribution(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers(targets=2)
    layer = adapted(samples.numbers_model(2), x, y, layers).calibrate(x, y)
    inputs = keras.Input([4], name="levels")
    tfv.export(keras.Model(inputs, layer(keras.layers.Rescaling(2.0)(inputs))), tmp_path / "1")
    reply = serve(tmp_path / "1", "serving_quantiles")(
        levels_2=x / 2, levels=np.full((400, 1), 0.3)
    )
    np.testing.assert_allclose(reply["quantiles"], layer.distribution(x).quantile([0.3]), 1e-8)


def example_of(**features):
    message = tf.train.Example()
    for name, values in features.items():
        kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


def test_examples_take_either_name_and_whole_numbers(tmp_path):
    x, y = numbers()
    frame = pd.DataFrame(10 * x[:, [0, 2]], columns=["Sale Price", "b"])
    tfv.export(layer := adapted(samples.sklearn_forest(frame, y), frame, y), tmp_path / "1")
    served = serve(tmp_path / "1", "serving_examples")
    same = [
        example_of(**{"Sale Price": [1.0], "b": [7.0]}),
        example_of(Sale_Price=[1], b=[7], unused=[b"a"]),
        example_of(Sale_Price=[1.0]) + example_of(b=[7]),
    ]
    assert_outputs_close(served(examples=same), layer([[1, 7]] * 3))
    assert served(examples=tf.zeros([0], tf.string))["mean"].shape == (0,)
    for message, wrong in {
        "Sale Price.* twice": example_of(**{"Sale Price": [1.0], "Sale_Price": [2.0]}),
        r'"b\W+ must be a float_list or int64_list': example_of(b=[b"7"]),
        r'"b\W+ must be .* length 1': example_of(b=[7.0, 8.0]),
    }.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            served(examples=[same[0], wrong])


def test_examples_of_a_matrix(tmp_path):
    x, y = numbers()
    tfv.export(layer := adapted(samples.numbers_model(), x, y), tmp_path / "1")
    examples = [example_of(inputs=row) for row in x[:5].tolist()]
    assert_outputs_close(serve(tmp_path / "1", "serving_examples")(examples=examples), layer(x[:5]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_served_as_float32_which_rest_can_write(dtype, tmp_path):
    x, y = numbers()
    tfv.export(layer := adapted(samples.numbers_model(), x, y, dtype=dtype), tmp_path / "1")
    served = serve(tmp_path / "1")(inputs=x)
    assert {value.dtype for value in served.values()} == {tf.float32}
    np.testing.assert_array_equal(served["mean"], tf.cast(layer(x)["mean"], tf.float32))


def test_on_an_object_store_the_graph_arrives_last(tmp_path, monkeypatch):
    x, y = numbers()
    layer, arrived, rename = adapted(samples.numbers_model(), x, y), [], tf.io.gfile.rename
    monkeypatch.setattr(tf.io.gfile, "rename", lambda a, b: (arrived.append(b), rename(a, b)))
    tfv.export(layer, path := f"file://{tmp_path}/1")
    assert len(arrived) > 4 and arrived[-1] == f"{path}/saved_model.pb"
    assert_outputs_close(serve(tmp_path / "1")(inputs=x), layer(x))
    assert [folder.name for folder in tmp_path.iterdir()] == ["1"]


def test_a_layer_that_is_called_twice_or_from_a_lambda(flavour, tmp_path):
    keras, layers = flavour
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y, layers, two_tree=True)
    inputs = keras.Input([4], name="x")
    hidden = adapted(samples.numbers_model(), x, y + 1, layers)
    outputs = {
        "first": layer(inputs, keys="mean")["mean"],
        "second": layer(inputs, keys="approx_variance")["approx_variance"],
        "third": keras.layers.Lambda(lambda x: hidden(x)["variance"], output_shape=())(inputs),
    }
    tfv.export(model := keras.Model(inputs, outputs), tmp_path / "1")
    assert_outputs_close(through_cpp_loader(tmp_path / "1", {"x": x}), model(x), 1e-6)


def test_keras_own_export_writes_stock_ops(flavour, tmp_path):
    pytest.importorskip("keras", "3.9")  # Older ones export only their own layers' lookup tables.
    keras, layers = flavour
    frame, y = samples.table()
    layer = adapted(samples.table_model(), frame, y, layers).calibrate(frame, y)
    request = request_of(frame)
    inputs = {
        k: keras.Input([], name=k, dtype=tf.constant(v).dtype.name) for k, v in request.items()
    }
    keras.Model(inputs, layer(inputs)).export(str(tmp_path / "1"))
    assert_outputs_close(through_cpp_loader(tmp_path / "1", request), layer(frame), 1e-5)
