import copy
import functools
import importlib.metadata
import subprocess
import sys

import numpy as np
import pandas as pd
import pipelines
import polars
import pytest
import samples
import tensorflow as tf
from processes import run_python, without
from sklearn.ensemble import RandomForestRegressor

import tf_forest_var as tfv
from forest_var.inputs import containers

X, Y = pipelines.houses()


@functools.cache
def layer():
    model = pipelines.usual(RandomForestRegressor(20, random_state=0)).fit(X, Y)
    return samples.calibrated(model, (X, Y), quantiles=[0.1, 0.5])


def test_predict_gives_a_table_with_the_inputs_index(monkeypatch):
    monkeypatch.setattr(containers, "_VALUES_PER_BATCH", 900)
    table, expected = layer().predict(X), layer()(X)
    assert table.index.equals(X.index)
    np.testing.assert_allclose(
        table[["quantile_0.1", "quantile_0.5"]], expected.pop("quantiles"), 1e-12
    )
    for key, values in expected.items():
        np.testing.assert_allclose(table[key], values, 1e-12)
    assert layer().predict(X[:0]).shape == (0, table.shape[1])


def test_predict_names_each_target_and_takes_arrays_and_datasets():
    x, y = samples.numbers(targets=2)
    two = samples.adapted(samples.numbers_model(2), x, y, outputs="mean")
    for given in (x, x.tolist(), tf.data.Dataset.from_tensor_slices((x, y)).batch(64)):
        table = two.predict(given)
        assert list(table) == ["mean_0", "mean_1"]
        np.testing.assert_allclose(table, samples.numbers_model(2).predict(x), 1e-12)


def test_records_and_polars_frames_give_what_pandas_does():
    records = [{k: v for k, v in row.items() if not pd.isna(v)} for row in X.to_dict("records")]
    frame = polars.DataFrame(records).with_columns(polars.col("town").cast(polars.Categorical))
    expected = layer().predict(X).reset_index(drop=True)
    for given in (records, frame):
        pd.testing.assert_frame_equal(layer().predict(given), expected)
    again = copy.deepcopy(layer()).adapt(frame, polars.Series(Y))
    np.testing.assert_allclose(again(X)["variance"], expected["variance"], 1e-12)
    # One request may well leave out a field that happens to be empty.
    assert layer().predict([records[0] | {"age": None}]).notna().all(axis=None)


def test_repr_shows_the_source_its_size_the_stages_and_the_calibration():
    text = repr(layer())
    for part in ("Pipeline", "20 trees", "leaves", "['adapt', 'calibrate']", "out of bag", "0.9"):
        assert part in text
    assert "stages=[]" in repr(tfv.LeafVariance([3, 4]))
    assert tfv.__version__ == importlib.metadata.version("tf-forest-var")


def test_a_saved_layer_loads_without_its_source_library(tmp_path):
    layer().save(file := tmp_path / "price.tfv")
    assert repr(tfv.load(file)) == repr(layer()) and list(tmp_path.iterdir()) == [file]
    code = without("sklearn") + "import tf_forest_var as tfv; from math import nan\n"
    code += f"print(tfv.load(sys.argv[1]).predict({X[:1].to_dict('records')})['upper'][0])"
    assert float(run_python(code, file).split()[-1]) == layer()(X[:1])["upper"][0]
    for damaged in (file.read_bytes()[:-40], b"", b"other"):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"price\.tfv' is damaged"):
            tfv.load(file)


def test_both_layers_save_copy_and_know_their_shapes(flavour, tmp_path):
    layers, (x, y) = flavour[1], samples.numbers(targets=2)
    leaves = samples.sklearn_leaves(samples.numbers_model(2), x)
    by_leaves = layers.LeafVariance(leaves.max(axis=0) + 1, ddof=1).adapt(leaves, y)
    for each, given in (
        (by_leaves, leaves),
        (samples.adapted(samples.numbers_model(2), x, y, layers), x),
    ):
        each.save(tmp_path / "layer")
        for other in (tfv.load(tmp_path / "layer"), copy.deepcopy(each)):
            assert type(other) is type(each)
            np.testing.assert_array_equal(other(given)["variance"], each(given)["variance"])
        assert each.compute_output_shape((None, 4)) == dict.fromkeys(each(given), (None, 2))
    assert layer().compute_output_shape({"age": (7,)})["quantiles"] == (7, 2)


def test_a_deep_copy_keeps_the_source_and_changes_on_its_own():
    other = copy.deepcopy(layer()).calibrate(X, Y, cv=2)
    assert (other.calibration.method, layer().calibration.method) == (
        "cross-validation",
        "out of bag",
    )


def test_a_ydf_models_label_and_weights_are_found_in_x(tmp_path):
    x, y = samples.table()
    weights = 1.0 + 3 * x["new"]
    data = x.assign(y=y, w=weights)
    samples.ydf_learner(num_trees=20, weights="w").train(data).save(str(tmp_path))
    found = tfv.ForestVariance(tmp_path).adapt(data).calibrate(data)
    given = tfv.ForestVariance(tmp_path).adapt(x, y, weights).calibrate(x, y, sample_weight=weights)
    assert found.calibration.method == "out of bag"
    pd.testing.assert_frame_equal(found.predict(x), given.predict(x))
    expected = tfv.evaluate(given, x, y, sample_weight=weights).crps
    assert expected != tfv.evaluate(given, x, y).crps
    for rows_with_y in (data, tf.data.Dataset.from_tensor_slices(samples.as_arrays(data))):
        assert tfv.evaluate(found, rows_with_y).crps == pytest.approx(expected)
    x, y = samples.table(seed=1)
    assert found.calibrate(x.assign(y=y, w=2)).calibration.method == "held out"


def test_importing_prints_nothing_beyond_tensorflows_own_lines(tmp_path):
    code = "import tensorflow, os; os.write(1, b'|'); os.write(2, b'|'); import tf_forest_var"
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env={}, cwd=tmp_path, check=True
    )
    assert done.stdout.endswith(b"|") and done.stderr.endswith(b"|"), done.stderr
