import pickle

import boosters
import lightgbm
import numpy as np
import pandas as pd
import pipelines
import pytest
import samples
import scipy.sparse
import tensorflow as tf
import xgboost
from boosters import assert_mean_is
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import NUMBERS, TEXT, houses, usual
from sklearn import compose, decomposition, ensemble, feature_selection, impute, preprocessing
from sklearn.pipeline import make_pipeline
from walkers import assert_routes_like

import tf_forest_var as tfv


def forest(trees=6, **settings):
    return ensemble.RandomForestRegressor(trees, min_samples_leaf=3, random_state=0, **settings)


def assert_predicts_like(model, x, rtol=1e-12):
    np.testing.assert_allclose(boosters.mean(model, x), model.predict(x), rtol, rtol)


def at_edges(model, x, seed=0):
    """Rows on both sides of the values at which the layer says that a leaf changes."""
    ensemble = tfv.ForestVariance(model).estimator.context.engine.trees
    rng, x = np.random.default_rng(seed), x.copy()
    for function, column in enumerate(ensemble.steps.layout[:, 0]):
        edges, name = (
            ensemble.steps.thresholds_of(function, "float64"),
            ensemble.schema.names[column],
        )
        if name in NUMBERS and len(edges := edges[(edges > 1e-9) & (edges < 1e30)]):
            near = rng.choice(np.r_[edges, np.nextafter(edges, 0)], len(x))
            x[name] = np.where(rng.random(len(x)) < 0.5, near, x[name])
    return x


@settings(max_examples=50)
@given(st.integers(0, 10**6))
def test_random_pipelines_predict_as_themselves(seed):
    model = pipelines.random_pipeline(seed).fit(*houses(seed=seed))
    new = houses(seed=seed + 1, towns=50)[0]
    is_smooth = "Quantile" in repr(model.get_params()) or "Power" in repr(model[0].remainder)
    rows = new if is_smooth else pd.concat([new, at_edges(model, new)])
    assert_predicts_like(model, rows, 1e-5 if "XGB" in repr(model[-1]) else 1e-12)


def test_both_walkers_reach_the_forests_own_leaves():
    model, new = usual(forest()).fit(*houses()), houses(seed=1, towns=50)[0]
    new = at_edges(model, new)
    assert_routes_like(model, new, samples.sklearn_leaves(model[-1], model[0].transform(new)))


@pytest.mark.parametrize(("as_frame", "dtype"), [(True, "f4"), (False, "f4"), (True, "f2")])
def test_a_pipeline_of_narrow_floats_rounds_as_it_did_in_training(as_frame, dtype):
    x, y = samples.numbers()
    x = ((x * 20).round() / 7).astype(dtype)
    x = pd.DataFrame(x).add_prefix("f") if as_frame else x
    model = make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor(n_estimators=9))
    assert abs(boosters.mean(model.fit(x, y), x) - model.predict(x)).max() > 0.01
    layer = tfv.ForestVariance(model)
    with pytest.raises(ValueError, match="y must have a row"):
        layer.adapt(x, y[1:])
    layer.adapt(x, y).calibrate(x, y, cv=2)
    np.testing.assert_allclose(layer(x)["mean"], model.predict(x), 1e-5, 1e-5)


def test_matrices_markers_and_pandas_output():
    (x, y), new = houses(), houses(seed=1, towns=50)[0]
    by_place = compose.make_column_transformer(
        (preprocessing.PowerTransformer(), [2, 4]), (preprocessing.TargetEncoder(), [5, 6])
    )
    assert_predicts_like(make_pipeline(by_place, forest()).fit(x.to_numpy(), y), new.to_numpy())
    marked = impute.SimpleImputer(missing_values=-1, add_indicator=True)
    numbers, others = (frame[NUMBERS].fillna(-1).to_numpy() for frame in (x, new))
    assert_predicts_like(make_pipeline(marked, forest()).fit(numbers, y), others)
    flags = impute.MissingIndicator(missing_values=-1)
    assert_predicts_like(make_pipeline(flags, forest()).fit(numbers, y), others)

    x, new = (frame.astype({"town": "category"}) for frame in (x, new))
    kept = compose.make_column_transformer(
        (preprocessing.StandardScaler(), NUMBERS), ("passthrough", ["town"])
    ).set_output(transform="pandas")
    for booster in (
        lightgbm.LGBMRegressor(n_estimators=9, min_data_per_group=5, verbose=-1),
        ensemble.HistGradientBoostingRegressor(max_iter=9, categorical_features="from_dtype"),
    ):
        assert_predicts_like(model := make_pipeline(kept, booster).fit(x, y), new)
        assert samples.calibrated(model, (x, y), cv=2).calibration.method == "cross-validation"


def with_empty_cells(kinds, known=("a", "b")):
    rng = np.random.default_rng(0)
    cells = np.array([*known, *kinds], object)
    kind = rng.integers(len(cells), size=400)
    x = pd.DataFrame({"kind": pd.Series(cells[kind], dtype=object), "size": rng.random(400)})
    return x, 3 * kind + rng.random(400)


@pytest.mark.parametrize("known", [("a", "b"), (1, 5)])
@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.OneHotEncoder()],
        [preprocessing.OrdinalEncoder(encoded_missing_value=-1)],
        [preprocessing.TargetEncoder()],
        [impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder()],
    ],
    ids=repr,
)
def test_none_beside_nan_is_a_category_of_its_own(steps, known):
    x, y = with_empty_cells([None, np.nan], known)
    if len(steps) > 1:  # The imputer cannot sort None among the others.
        steps = [impute.SimpleImputer(strategy="constant", fill_value=known[0]), steps[1]]
    prepare = compose.make_column_transformer((make_pipeline(*steps), ["kind"]))
    model = make_pipeline(prepare, forest()).fit(x, y)
    layer = assert_mean_is(model, x, y).calibrate(x, y, cv=3)
    assert np.max(layer(x)["upper"] - layer(x)["lower"]) < 2 or len(steps) > 1
    spelled = {"kind": tf.constant(["<None>", ""])}
    expected = model.predict(x[:2].assign(kind=np.array([None, np.nan], object)))
    np.testing.assert_allclose(layer(spelled)["mean"], expected)


def test_none_beside_nan_in_a_histogram_booster():
    x, y = with_empty_cells([None, np.nan])
    model = ensemble.HistGradientBoostingRegressor(max_iter=9, categorical_features=["kind"])
    assert_mean_is(model.fit(x, y), x, y).calibrate(x, y, cv=3)


@pytest.mark.parametrize("seen", [None, np.nan])
def test_a_pipeline_that_saw_one_kind_of_empty_cell_takes_any(seen):
    x, y = with_empty_cells([seen])
    prepare = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["kind"]))
    model = make_pipeline(prepare, forest()).fit(x, y)
    for empty in (None, np.nan, pd.NA, ""):
        rows = x.assign(kind=x["kind"].where(x["kind"].notna(), empty))
        layer = samples.calibrated(model, (rows, y), cv=2)
        np.testing.assert_allclose(layer(rows)["mean"], model.predict(x))


@pytest.mark.parametrize(
    "step",
    [
        impute.SimpleImputer(),
        impute.SimpleImputer(strategy="most_frequent", add_indicator=True),
        preprocessing.FunctionTransformer(np.log1p),
        preprocessing.Binarizer(threshold=1),
        preprocessing.MaxAbsScaler(),
        compose.make_column_transformer(
            (impute.SimpleImputer(), [0, 1]), remainder="passthrough", sparse_threshold=1
        ),
        compose.make_column_transformer((impute.SimpleImputer(), [0, 1]), sparse_threshold=0),
    ],
    ids=range(7),
)
def test_sparse_rows_through_steps_that_keep_them_sparse(step):
    rng = np.random.default_rng(0)
    x = scipy.sparse.csr_matrix(rng.poisson(0.7, (500, 4)).astype(float))
    y = x @ np.arange(1, 5) + rng.normal(size=500)
    x.data[::11] = 0
    if "Imputer" in repr(step):
        x.data[::7] = np.nan
    model = make_pipeline(step, xgboost.XGBRegressor(n_estimators=9)).fit(x, y)
    layer = assert_mean_is(model, x, y).calibrate(x, y, cv=3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer))(x)["mean"], layer(x)["mean"])


def test_a_function_of_narrow_integers_computes_in_narrow_floats():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({name: rng.integers(0, 120, 400).astype(name) for name in ("i1", "i2", "i8")})
    steps = preprocessing.FunctionTransformer(np.log1p), xgboost.XGBRegressor(n_estimators=9)
    y = np.sin(x).sum(axis=1)
    assert_mean_is(make_pipeline(*steps).fit(x, y), x, y)


def test_statistics_of_a_float32_pipeline_go_into_a_fresh_layer(tmp_path):
    x, y = samples.numbers()
    x = pd.DataFrame((x * 20).round() / 7).add_prefix("f").astype({"f3": float})
    scalers = compose.make_column_transformer(
        (preprocessing.StandardScaler(), [0, 1, 2]), remainder=preprocessing.StandardScaler()
    )
    model = make_pipeline(scalers, xgboost.XGBRegressor(n_estimators=9)).fit(x, y)
    layer, fresh = samples.adapted(model, x, y), [tfv.ForestVariance(model) for _ in range(4)]
    fresh[0].merge(layer)
    fresh[1].set_weights(layer.get_weights())
    layer.save_own_variables(store := {})
    fresh[2].load_own_variables(store)
    path = tf.train.Checkpoint(layer=layer).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(layer=fresh[3]).read(path).assert_consumed()
    for each in fresh:
        np.testing.assert_allclose(each(x)["mean"], model.predict(x), 1e-5, 1e-5)
        each.calibrate(x, y, cv=2)


@pytest.mark.parametrize("as_given", [lambda x: x, lambda x: x.to_dict("list")])
def test_columns_that_are_chosen_by_dtype_are_refitted(as_given):
    x, y = houses()
    x = x[["area", "town"]].astype({"town": "category"})
    by_dtype = compose.make_column_selector(dtype_include="category")
    prepare = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), by_dtype), remainder="passthrough"
    )
    layer = samples.calibrated(make_pipeline(prepare, forest()).fit(x, y), (as_given(x), y), cv=3)
    assert layer.calibration.rows == len(y)


def test_an_encoder_is_called_once_however_many_columns_it_has(monkeypatch):
    x = pd.DataFrame(np.random.default_rng(0).integers(3, size=(100, 30))).add_prefix("c")
    model = make_pipeline(preprocessing.OneHotEncoder(), forest()).fit(x, x["c0"] + x["c29"])
    calls, to_sparse = [], scipy.sparse.csc_array
    monkeypatch.setattr(scipy.sparse, "csc_array", lambda m: calls.append(m) or to_sparse(m))
    assert_predicts_like(model, x)
    assert len(calls) == 1


def test_dropped_columns_need_not_be_given_and_the_export_takes_raw_ones(tmp_path):
    (x, y), new = houses(), houses(30, seed=1, towns=50)[0]
    model = usual(forest(20)).fit(x, y)
    layer = samples.with_every_output(model, x, y)
    assert layer.calibration.method == "out of bag"
    bare = samples.adapted(model[-1], model[0].transform(x), y, in_bag=True)
    expected = layer(new.drop(columns="id").iloc[:, ::-1])
    for key, values in bare(model[0].transform(new)).items():
        np.testing.assert_allclose(expected[key], values, 1e-12)
    names = tfv.export(layer, tmp_path / "1")
    columns = new.fillna({"colour": ""}).astype({"rooms": float})
    served = samples.serve(tmp_path / "1")(
        **{names[n]: columns[n].to_numpy() for n in NUMBERS + TEXT}
    )
    for key, values in expected.items():
        np.testing.assert_allclose(served[key], values, 1e-8)


def test_values_that_the_pipeline_refuses_are_refused():
    (x, y), new = houses(), houses(seed=1, towns=50)[0]
    strict = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["town", "rooms"]))
    layer = samples.adapted(make_pipeline(strict, forest(bootstrap=False)).fit(x, y), x, y)
    with pytest.raises(ValueError, match=r"x\['town'\] has an empty cell or a new category"):
        layer(new)
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"rooms.*has a value, which the model"
    ):
        tf.function(layer)({"town": tf.constant(["town 1"]), "rooms": tf.constant([2.5])})
    # Folds lack the rarest categories, which must not stop cross-validation.
    assert layer.calibrate(x, y).calibration.method == "cross-validation"


def test_folds_keep_the_columns_of_categories_that_they_lack():
    x, y = houses()
    x.iloc[3, x.columns.get_loc("town")] = "once"
    width = usual(forest()).fit(x, y)[-1].n_features_in_
    booster = lightgbm.LGBMRegressor(
        n_estimators=5, monotone_constraints=[0, 1] + [0] * (width - 2), verbose=-1
    )
    assert samples.calibrated(usual(booster).fit(x, y), (x, y), cv=3).calibration.rows == len(y)


@pytest.mark.parametrize("odd", [lambda rooms: pd.cut(rooms, 3), lambda rooms: rooms + 10**17])
def test_categories_that_cannot_be_served_are_refused(odd):
    x, y = houses()
    model = make_pipeline(preprocessing.OrdinalEncoder(), forest()).fit(
        odd(x["rooms"]).to_frame(), y
    )
    with pytest.raises(ValueError, match=r"encodes the category.*astype\(str\)"):
        tfv.ForestVariance(model)


class Doubling(preprocessing.StandardScaler):
    def transform(self, x):
        return 2 * super().transform(x)


@pytest.mark.parametrize(
    "step",
    [
        decomposition.PCA(),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.FunctionTransformer(np.sin),
        Doubling(),
    ],
)
def test_other_steps_are_refused_by_name_with_the_way_round(step):
    model = make_pipeline(compose.make_column_transformer((step, [0, 1])), forest())
    with pytest.raises(ValueError, match=rf"{type(step).__name__}.*model\[-1\]"):
        tfv.ForestVariance(model.fit(*samples.numbers()))


def many_categories(rows, seed):
    rng = np.random.default_rng(seed)
    shop = rng.integers(0, 400, rows)
    x = pd.DataFrame({"shop": shop.astype(str), "size": rng.random(rows)})
    return x, np.sin(shop) + rng.normal(size=rows)


def many_columns(rows, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows // 6, 3000)), rng.normal(size=rows // 6)


@pytest.mark.parametrize(
    ("step", "data"),
    [
        (
            compose.make_column_transformer(
                (preprocessing.TargetEncoder(), ["shop"]), remainder="passthrough"
            ),
            many_categories,
        ),
        (feature_selection.SelectKBest(feature_selection.f_regression, k=40), many_columns),
    ],
)
def test_steps_that_learn_from_y_do_not_leak_into_the_residuals(step, data):
    train, (x, y) = data(900, 0), data(6000, 1)
    layer = samples.calibrated(make_pipeline(step, forest(20)).fit(*train), train)
    assert layer.calibration.method == "cross-validation"
    out = layer(x)
    assert np.mean((y - out["calibrated_mean"]) ** 2) < 1.15 * np.mean(out["calibrated_variance"])
