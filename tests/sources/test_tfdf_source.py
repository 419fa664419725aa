import os

import numpy as np
import pytest
import reference
import samples
import tensorflow as tf
import ydf
from processes import run_python
from walkers import around, assert_routes_like

import tf_forest_var as tfv

tfdf = pytest.importorskip("tensorflow_decision_forests", reason="on the TF-DF stack only")
tf_keras = pytest.importorskip("tf_keras")
Usage, Semantic = tfdf.keras.FeatureUsage, tfdf.keras.FeatureSemantic


def features(rows=600, seed=0):
    frame, y = samples.table(rows, seed)
    x = samples.as_arrays(frame.astype({"new": np.int32}))
    x["v"] = np.random.default_rng(seed).normal(size=(rows, 2)).astype(np.float32)
    return x, (y + x["v"][:, 1]).astype(np.float32)


def dataset(*parts):
    return tf.data.Dataset.from_tensor_slices(parts if len(parts) > 1 else parts[0]).batch(256)


def trained(x, y, kind=tfdf.keras.RandomForestModel, **settings):
    if kind is not tfdf.keras.CartModel:
        settings = {"num_trees": 6} | settings
    model = kind(**{"task": tfdf.keras.Task.REGRESSION, "verbose": 0} | settings)
    model.fit(dataset(x, y))
    return model


@pytest.fixture(scope="module")
def model():
    usages = [Usage("floor", Semantic.CATEGORICAL)]
    return trained(*features(), features=usages, random_seed=7, min_examples=8)


def hard_rows():
    x, _ = features(1500, seed=1)
    x["floor"] = np.resize([-3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 900], 1500)
    x["colour"] = np.where(np.arange(1500) % 7, x["colour"], "unseen")
    x["age"] = np.append(around(np.arange(150) / 2), x["age"][450:])
    return x


def test_live_and_saved_models_reach_the_same_leaves(model, tmp_path):
    x = hard_rows()
    expected = model.predict_get_leaves(dataset(x))
    model.save(tmp_path)
    for source in (model, tmp_path, tf_keras.models.load_model(tmp_path)):
        assert_routes_like(source, x, expected)
    assert_routes_like(model, tf.nest.map_structure(tf.constant, x), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": tfdf.keras.CartModel},
        {"split_axis": "SPARSE_OBLIQUE"},
        {"discretize_numerical_features": True},
        {"features": [Usage("size")], "exclude_non_specified_features": True},
        {"preprocessing": lambda x: {"age": x["size"], "size": x["age"]}},
        {
            "features": [Usage("floor", Semantic.CATEGORICAL)],
            "advanced_arguments": tfdf.keras.AdvancedArguments(
                disable_categorical_integer_offset_correction=True
            ),
        },
    ],
    ids=["cart", "oblique", "discretised", "some features", "renaming", "no offset"],
)
def test_the_mean_is_the_models_own(settings):
    x, y = features()
    model, probes = trained(x, y, **settings), hard_rows()
    mean = samples.adapted(model, x, y)(probes)["mean"]
    np.testing.assert_allclose(mean, model.predict(dataset(probes), verbose=0)[:, 0], 1e-5, 1e-5)


def test_a_model_of_one_matrix():
    x, y = samples.numbers()
    x = np.tile(x, 3)  # Past 10 columns, the order of names is not that of numbers.
    x[:, 4:] += np.random.default_rng(0).random((400, 8))
    model = trained(x, y)
    assert_routes_like(model, x, model.predict_get_leaves(dataset(x)))


def test_uses_the_live_models_settings_for_every_output(model):
    x, y = features()
    layer = samples.with_every_output(model, x, y, tfv.tf_keras)
    assert len(layer(x)) == 12
    assert all(np.isfinite(value).all() for value in layer(x).values())


def test_a_saved_model_opens_without_tfdf(model, tmp_path):
    python = os.environ.get("TFV_CURRENT_PYTHON") or pytest.skip("needs the other stack")
    x, y = features()
    model.save(tmp_path / "model")
    np.savez(
        tmp_path / "data",
        y=y,
        **{k: v.astype(str) if v.dtype == object else v for k, v in x.items()},
    )
    code = """
import importlib.util, numpy as np, tf_forest_var as tfv
assert not importlib.util.find_spec("tensorflow_decision_forests")
data = dict(np.load("data.npz"))
layer = tfv.ForestVariance("model")
layer.adapt(data, data["y"], two_tree=True)
np.save("mean", layer(data)["mean"])
"""
    run_python(code, python=python, cwd=tmp_path)
    expected = model.predict(dataset(x), verbose=0)[:, 0]
    np.testing.assert_allclose(np.load(tmp_path / "mean.npy"), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        {"preprocessing": lambda x: {**x, "size": x["size"] + 1}},
        {"preprocessing": lambda x: {**x, "floor": tf.cast(x["floor"], tf.int32) + 1}},
        {"preprocessing": lambda x: {**x, "size": tf.cast(x["size"], tf.int32)}},
        {"preprocessing": lambda x: {**x, "v": x["v"][:, ::-1]}},
        {"preprocessing": lambda x: {**x, "size": tf.minimum(x["size"], 1e6)}},
        {"postprocessing": tf.exp},
    ],
)
def test_processing_is_never_dropped(steps, tmp_path):
    model = trained(*features(200), **steps)
    model.save(tmp_path)
    for source in (model, tmp_path):
        with pytest.raises(ValueError, match=f"{next(iter(steps))}.*LeafVariance"):
            tfv.ForestVariance(source)
    with pytest.raises(ValueError, match="drops any preprocessing"):
        tfv.ForestVariance(ydf.from_tensorflow_decision_forests(str(tmp_path)))


def test_refuses_other_models_with_the_reason():
    x, _ = features(200)
    refused = {
        "classifier": trained(x, x["new"], task=tfdf.keras.Task.CLASSIFICATION),
        "not fitted": tfdf.keras.RandomForestModel(verbose=0),
    }
    for reason, model in refused.items():
        with pytest.raises((TypeError, ValueError), match=reason):
            tfv.ForestVariance(model)


def test_a_booster_predicts_as_itself_and_is_cross_validated():
    (x, y), new = features(), features(seed=1)[0]
    model = trained(x, y, tfdf.keras.GradientBoostedTreesModel, num_trees=20, shrinkage=0.3)
    assert_routes_like(model, new, model.predict_get_leaves(dataset(new)))
    layer = tfv.ForestVariance(model).adapt(x, y).calibrate(x, y)
    np.testing.assert_allclose(layer(new)["mean"], model(new)[:, 0], 1e-5, 1e-5)
    assert 0.85 < samples.coverage(layer, *features(2000, 1)) < 0.95


def test_set_features_work_through_leaf_variance_in_one_graph():
    rng = np.random.default_rng(0)
    words = [list(rng.choice(list("abcdef"), rng.integers(1, 4))) for _ in range(400)]
    x = {"words": tf.ragged.constant(words)}
    y = np.array([("a" in row) + 2.0 * ("b" in row) for row in words]) + rng.normal(size=400)
    model = trained(x, y)
    with pytest.raises(ValueError, match="LeafVariance"):
        tfv.ForestVariance(model)

    leaves = model.predict_get_leaves(dataset(x))
    layer = tfv.tf_keras.LeafVariance(leaves.max(axis=0) + 1)
    layer.adapt(leaves, y)
    in_one_graph = tf.function(lambda x: layer(model.call_get_leaves(x)))
    reference.assert_outputs_close(in_one_graph(x), reference.outputs(leaves, y, leaves), 1e-5)


def test_one_regression_head_of_a_multi_task_model():
    x, y = features(200)
    labels = {"price": y, "sold": x.pop("new"), "days": y**2}
    kinds = dict.fromkeys(labels, tfdf.keras.Task.REGRESSION) | {
        "sold": tfdf.keras.Task.CLASSIFICATION
    }
    tasks = [tfdf.keras.MultiTaskItem(label, task) for label, task in kinds.items()]
    model = tfdf.keras.RandomForestModel(multitask=tasks, num_trees=4, verbose=0)
    model.fit(dataset(x, labels))
    layer = tfv.ForestVariance(model, head="days").adapt(x, labels["days"])
    np.testing.assert_allclose(layer(x)["mean"], model(x)["days"][:, 0], 1e-5)
    for head in (None, "sold"):
        with pytest.raises(ValueError, match=r"head must name one of .*\['price', 'days'\]"):
            tfv.ForestVariance(model, head=head)
