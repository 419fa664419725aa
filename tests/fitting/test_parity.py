"""The layer's `mean` is compared with the model's own `predict`."""

import boosters
import lightgbm
import numpy as np
import pipelines
import polars
import pytest
import samples
import tensorflow as tf
import xgboost
from reference import assert_outputs_equal
from sklearn import compose, ensemble, pipeline, preprocessing

import tf_forest_var as tfv
from tf_forest_var.trees.forest import Forest

X, Y = samples.numbers()
pytestmark = pytest.mark.filterwarnings("error:The layer's mean could not be checked")


def saved(model, folder):
    is_xgboost = hasattr(model, "save_model")
    (model if is_xgboost else model.booster_).save_model(path := folder / "model.json")
    return path


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingRegressor(n_estimators=5),
        ensemble.HistGradientBoostingRegressor(max_iter=5),
        lightgbm.LGBMRegressor(n_estimators=5, verbose=-1),
        xgboost.XGBRegressor(n_estimators=5),
        pipeline.make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor()),
        compose.TransformedTargetRegressor(
            xgboost.XGBRegressor(), func=lambda y: y / 2, inverse_func=lambda z: 2 * z
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_misread_model_is_refused_with_a_row_and_both_values(model, monkeypatch, tmp_path):
    given = [model.fit(X, Y)]
    given += [saved(model, tmp_path)] if type(model).__name__[:3] in ("LGB", "XGB") else []
    summed = Forest.summed
    monkeypatch.setattr(Forest, "summed", lambda self, base, link: summed(self, base + 0.01, link))
    for each in given:
        layer = tfv.ForestVariance(each)
        for method in (layer.adapt, layer.update):
            with pytest.raises(ValueError, match="For row 0 of x") as error:
                method(X, Y)
            numbers = [
                float(word.rstrip(".")) for word in str(error.value).split() if "." in word[:3]
            ]
            assert numbers[0] == pytest.approx(model.predict(X[:1])[0], 1e-6)
            assert 0.009 < numbers[1] - numbers[0] < 0.021
        assert "stages=[]" in repr(layer)


def test_a_misread_ydf_model_is_refused(monkeypatch):
    model = samples.ydf_learner(samples.ydf.GradientBoostedTreesLearner, num_trees=5).train(
        data := samples.with_label(*samples.table())
    )
    monkeypatch.setattr(Forest, "summed", lambda self, base, link: self)
    with pytest.raises(ValueError, match="does not reproduce"):
        tfv.ForestVariance(model).adapt(data)


def test_a_rare_kind_of_row_is_in_the_sample_and_calibrate_changes_nothing():
    x, y = samples.numbers(3000)
    x[[1001, 2002], 1], y[[1001, 2002]] = np.nan, 2
    model = samples.sklearn_forest(x, y, min_samples_leaf=1)
    layer = samples.calibrated(model, (x, y))
    before = layer(x)
    for tree in model.estimators_:
        tree.tree_.missing_go_to_left[:] ^= 1
    for method in (layer.calibrate, layer.adapt):
        with pytest.raises(ValueError, match="For row 1001 of x"):
            method(x, y)
    assert_outputs_equal(layer(x), before)


def test_a_model_may_be_fitted_again_after_the_layer_was_made():
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor())
    layer, expected = tfv.ForestVariance(model.fit(X, Y)), model.predict(X)
    model.fit(2 * X, -Y)
    np.testing.assert_allclose(layer.adapt(X, Y)(X)["mean"], expected, 1e-4, 1e-5)


class Capped(lightgbm.LGBMRegressor):
    def predict(self, x):
        return np.minimum(super().predict(x), 99)


def test_an_overridden_predict_is_refused_by_name():
    patched = ensemble.RandomForestRegressor(2).fit(X, Y)
    patched.predict = lambda x: x[:, 0]
    inside = pipeline.make_pipeline(preprocessing.StandardScaler(), Capped(verbose=-1)).fit(X, Y)
    for model, name in ((inside, "Capped"), (patched, "RandomForestRegressor")):
        with pytest.raises(TypeError, match=f"{name} that overrides predict"):
            tfv.ForestVariance(model)


def as_dataset(x, y):
    columns = {n: c.fillna("") if c.dtype.kind == "O" else c for n, c in x.items()}
    return tf.data.Dataset.from_tensor_slices(({n: list(c) for n, c in columns.items()}, y)), None


CONTAINERS = {
    "reordered": lambda x, y: (x.iloc[:, ::-1].assign(more=None), y),
    "lists": lambda x, y: (x.to_dict("list"), y),
    "records": lambda x, y: (x.to_dict("records"), y),
    "nullable": lambda x, y: (x.convert_dtypes(), y),
    "text": lambda x, y: (x.astype(object).map(str, na_action="ignore").fillna(""), y),
    "none": lambda x, y: (x.astype(object).where(x.notna(), None), y),
    "polars": lambda x, y: (polars.from_pandas(x), y),
    "objects": lambda x, y: (x.to_numpy(object), y),
    "dataset": as_dataset,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", ["pipeline", "lightgbm", "xgboost", "histogram"])
def test_the_model_is_asked_and_refitted_whatever_holds_the_rows(kind, container):
    x, y = pipelines.houses(200, towns=5)
    x = x.drop(columns="id").assign(**{"sold at": x["sold at"].round() - 1.7e9})
    x["area"] = (x["area"] * 8).round() / 8
    typed = x.astype(dict.fromkeys([*pipelines.TEXT, "rooms"], "category"))
    typed["colour"] = typed["colour"].cat.rename_categories(ascii)
    x["colour"] = typed["colour"].astype(object)
    model = {
        "pipeline": pipelines.usual(ensemble.ExtraTreesRegressor(5, random_state=0)),
        "lightgbm": lightgbm.LGBMRegressor(n_estimators=9, min_data_per_group=5, verbose=-1),
        "xgboost": xgboost.XGBRegressor(n_estimators=9, enable_categorical=True),
        "histogram": ensemble.HistGradientBoostingRegressor(
            max_iter=9, categorical_features="from_dtype"
        ),
    }[kind]
    native = x if kind == "pipeline" else typed
    expected = boosters.assert_mean_is(model.fit(native, y), native, y).calibrate(native, y, cv=2)
    layer = samples.calibrated(model, CONTAINERS[container](x, y), cv=2)
    np.testing.assert_allclose(layer(x)["upper"], expected(x)["upper"], 1e-6)


def test_rows_that_only_the_layer_takes_are_left_out_or_reported():
    model, x = ensemble.GradientBoostingRegressor(n_estimators=3).fit(X, Y), X.copy()
    x[::2, 0] = np.inf
    samples.adapted(model, x, Y)
    with pytest.warns(UserWarning, match="could not be checked"):
        samples.adapted(model, x * np.nan, Y)
