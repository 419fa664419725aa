"""The predictor, against the layer's graph, which has other engines and another array library."""

import functools
import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pipelines
import polars
import pytest
import samples
import scipy.sparse
import tensorflow as tf
import xgboost
from processes import TESTS
from reference import assert_outputs_close
from sklearn import compose, ensemble, multioutput, preprocessing
from sklearn.pipeline import make_pipeline

import forest_var
import tf_forest_var as tfv

X, Y = samples.numbers(300)
TWO = samples.numbers(300, targets=2)[1]
LightGBM = functools.partial(lightgbm.LGBMRegressor, n_estimators=15, verbose=-1)
XGBoost = functools.partial(xgboost.XGBRegressor, n_estimators=15, max_depth=3)
Forest = functools.partial(ensemble.RandomForestRegressor, 12, min_samples_leaf=4, random_state=0)


def transformed(**how):
    return compose.TransformedTargetRegressor(Forest(), **how)


CASES = {
    "forest": (Forest(), X, Y),
    "two targets": (Forest(), X, TWO),
    "a forest for each target": (multioutput.MultiOutputRegressor(Forest()), X, TWO),
    "LightGBM": (LightGBM(), X, Y),
    "counts": (LightGBM(objective="poisson"), X, np.abs(Y).round()),
    "a few values": (LightGBM(), X, 2.5 * Y.round()),
    "square root": (LightGBM(reg_sqrt=True), X, Y),
    "logit": (XGBoost(objective="reg:logistic"), X, 1 / (1 + np.exp(-Y))),
    "XGBoost's quantiles": (
        XGBoost(objective="reg:quantileerror", quantile_alpha=[0.4, 0.5]),
        X,
        Y,
    ),
    "log1p": (transformed(func=np.log1p, inverse_func=np.expm1), X, np.exp(Y)),
    "Yeo-Johnson": (transformed(transformer=preprocessing.PowerTransformer()), X, Y),
    "pipeline": (pipelines.usual(Forest()), *pipelines.houses(300)),
}
if xgboost.__version__ >= "3.3":
    CASES["expectiles"] = XGBoost(objective="reg:expectileerror", expectile_alpha=[0.2, 0.8]), X, Y


@functools.cache
def fitted(name, dtype="float64"):
    if name == "every output":
        x, y = samples.table()
        return samples.with_every_output(samples.table_model(), x, y), x
    if name == "leaves":
        ids = samples.sklearn_leaves(samples.numbers_model(), X)
        layer = tfv.LeafVariance(int(ids.max()) + 1, dtype=dtype).adapt(ids[:150], Y[:150])
        return layer.calibrate(ids[150:], Y[150:], held_out=True), ids
    model, x, y = CASES[name]
    options = {"cv": 2, "quantiles": [0.02, 0.5, 0.8]}
    return samples.calibrated(model.fit(x, y), (x, y), dtype=dtype, **options), x


def assert_close(found, expected):
    assert type(found) is np.ndarray and found.dtype == expected.dtype.as_numpy_dtype
    error = 1e-9 if found.dtype == np.float64 else 2 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, expected, error, error * np.abs(expected).mean())


@pytest.mark.parametrize("name", [*CASES, "every output", "leaves"])
def test_a_loaded_predictor_equals_the_layers_graph(name, tmp_path):
    layer, x = fitted(name)
    layer.save(tmp_path / "layer.tfv")
    predictor = forest_var.load(tmp_path / "layer.tfv")

    def ask(subject):
        d = subject.distribution(x)
        answers = d.quantile([0.001, 0.3]), d.cdf(2.1), *d.interval(0.7), d.sample(3, seed=1)
        return subject(x) | dict(zip("abcde", answers, strict=True))

    found, expected = ask(predictor), tf.function(lambda: ask(layer), autograph=False)()
    assert found.keys() == expected.keys()
    for key in expected:
        assert_close(found[key], expected[key])
    pd.testing.assert_frame_equal(table := predictor.predict(x), layer.predict(x))
    records = x.to_dict("records") if isinstance(x, pd.DataFrame) else x.tolist()
    one_by_one = pd.DataFrame(map(predictor.predict_one, records[:40]))
    pd.testing.assert_frame_equal(
        one_by_one, table[:40].astype(float).reset_index(drop=True), rtol=1e-6, atol=0
    )
    assert predictor.calibration == layer.calibration


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_narrow_outputs_are_rounded_as_the_graph_rounds_them(dtype):
    layer, x = fitted("LightGBM", dtype)
    found, exact = layer.predictor(x), fitted("LightGBM")[0].predictor(x)
    for key, expected in tf.function(layer)(x).items():
        assert_close(found[key], expected)
    assert np.all((found["lower"] <= exact["lower"]) & (exact["upper"] <= found["upper"]))


def test_a_rows_outputs_do_not_depend_on_its_batch_or_the_threads(tmp_path):
    layer, x = fitted("Yeo-Johnson")
    layer.save(tmp_path / "layer.tfv")
    many, expected = np.tile(x, (33, 1)), forest_var.load(tmp_path / "layer.tfv", threads=1)(x)
    for rows in (0, 1, 63, len(many)):
        for key, values in forest_var.load(tmp_path / "layer.tfv", threads=3)(many[:rows]).items():
            np.testing.assert_array_equal(values, np.concatenate([expected[key]] * 33)[:rows])


def test_it_takes_data_as_people_hold_it():
    layer, x = fitted("pipeline")
    x = x.reset_index(drop=True)
    predictor, expected = layer.predictor, layer.predict(x)
    mixed = x[x.columns[::-1]].assign(extra="text")
    for given in (
        mixed,
        mixed.convert_dtypes(),
        mixed.to_dict("records"),
        polars.from_pandas(mixed),
    ):
        pd.testing.assert_frame_equal(predictor.predict(given), expected)
    layer, x = fitted("forest")
    for given in (scipy.sparse.csc_array(x), x.tolist(), np.asfortranarray(x), x.astype(float)):
        np.testing.assert_array_equal(layer.predictor(given)["upper"], layer(x)["upper"])


@pytest.mark.parametrize(
    "cell",
    [
        None,
        np.nan,
        pd.NA,
        "",
        3,
        True,
        np.float32(2.5),
        np.float16(2),
        np.int8(3),
        "3.5",
        10**30,
        b"2",
    ],
)
def test_a_record_reads_each_kind_of_cell_as_a_table_does(cell):
    layer, x = fitted("every output")
    for name in ("age", "town") if not isinstance(cell, np.float32) else ("age",):
        record = x.iloc[0].to_dict() | {name: cell, "extra": object()}
        expected = layer.predict({key: np.array([v], object) for key, v in record.items()})
        assert layer.predictor.predict_one(record) == expected.iloc[0].to_dict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row.pop("age"), "lacks the column 'age'"),
        (lambda row: row.update(age="old"), r"x\['age'\] must hold numbers"),
        (lambda row: row.update(age=1j), r"x\['age'\] must hold real numbers"),
        (lambda row: row.update(age=[1, 2]), r"x\['age'\] must have shape"),
        (lambda row: row.update(town=0.5), r"x\['town'\] is categorical"),
    ],
)
def test_bad_input_gets_the_layers_error(change, message):
    layer, x = fitted("every output")
    change(record := x.iloc[0].to_dict())
    errors, columns = set(), {key: [cell] for key, cell in record.items()}
    for call, given in (
        (layer, columns),
        (layer.predictor, columns),
        (layer.predictor.predict_one, record),
    ):
        with pytest.raises((ValueError, TypeError), match=message) as caught:
            call(given)
        errors.add(repr(caught.value))
    assert len(errors) == 1


def test_rows_that_name_their_cells_are_read_by_name():
    x = pd.DataFrame(X, columns=list("abcd"))
    predictor = samples.adapted(Forest().fit(x, Y), x, Y).predictor
    expected, mixed = predictor.predict(x[:1]).iloc[0].to_dict(), x[list("dcba")][:1]
    for row in (mixed.iloc[0], next(mixed.itertuples()), mixed.to_records()[0], pd.Series(X[0])):
        assert predictor.predict_one(row) == expected
        assert predictor.predict([row]).iloc[0].to_dict() == expected
    with pytest.raises(ValueError, match=r"record must be one row of values, got shape \(1, 4\)"):
        predictor.predict_one(x[:1])


def test_a_key_that_is_asked_for_twice_shifts_no_other():
    layer, x = fitted("forest")
    assert_outputs_close(layer(x, keys="mean mean upper"), layer(x, keys="mean upper"), 0)


def test_tensorflows_seed_controls_a_layers_samples():
    layer, x = fitted("forest")
    draws = [tf.random.set_seed(seed) or layer.distribution(x).sample(2) for seed in (1, 1, 2)]
    assert np.array_equal(draws[0], draws[1]) and not np.array_equal(draws[0], draws[2])


def test_a_value_that_the_pipeline_refuses_is_named():
    x = pd.DataFrame({"kind": np.arange(300) % 3})
    layer = samples.adapted(make_pipeline(preprocessing.OneHotEncoder(), Forest()).fit(x, Y), x, Y)
    with pytest.raises(ValueError, match=r"x\['kind'\] has 7, which the model's preprocessing"):
        layer.predictor.predict_one({"kind": 7})


def test_it_never_changes_and_pickles():
    layer = samples.adapted(samples.numbers_model(), X, Y, outputs="variance")
    before = (predictor := layer.predictor)(X)
    layer.adapt(X, 2 * Y)
    for same in (predictor, pickle.loads(pickle.dumps(predictor))):
        assert list(same(X)) == ["variance"]
        np.testing.assert_array_equal(same(X)["variance"], before["variance"])
    assert np.all(layer.predictor(X)["variance"] > before["variance"])
    with pytest.raises(RuntimeError, match="needs calibrate"):
        predictor.distribution(X)
    with pytest.raises(RuntimeError, match="Call adapt"):
        _ = tfv.LeafVariance(2).predictor


@pytest.mark.parametrize(
    "path", sorted(TESTS.glob("fixtures/*/*/*/layer.tfv")), ids=lambda p: "/".join(p.parts[-4:-1])
)
def test_it_opens_what_earlier_releases_saved(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    x = {name: np.asarray(tf.constant(values)) for name, values in expected["inputs"].items()}
    found = forest_var.load(path)(x if len(x) > 1 else x.popitem()[1])
    is_float64 = found["mean"].dtype == np.float64
    assert_outputs_close(found, expected["outputs"], 1e-8 if is_float64 else 1e-6)


def test_bad_arguments_of_load(tmp_path):
    (tmp_path / "text").write_text("no layer")
    with pytest.raises(ValueError, match=r"not written by layer\.save"):
        forest_var.load(tmp_path / "text")
    fitted("forest")[0].save(tmp_path / "layer.tfv")
    with pytest.raises(ValueError, match="threads must be"):
        forest_var.load(tmp_path / "layer.tfv", threads=0)
    with pytest.raises(TypeError, match="path must be a path or an open file, got bytes"):
        forest_var.load((tmp_path / "layer.tfv").read_bytes())
    tfv.LeafVariance(2).save(tmp_path / "empty.tfv")
    with pytest.raises(RuntimeError, match="Call adapt"):
        forest_var.load(tmp_path / "empty.tfv")
