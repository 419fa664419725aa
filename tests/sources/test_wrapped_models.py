import pickle

import boosters
import lightgbm
import numpy as np
import pipelines
import pytest
import quantile_forest
import samples
import xgboost
from sklearn import clone, ensemble, model_selection, multioutput, preprocessing, tree
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline

import tf_forest_var as tfv

FOREST = ensemble.RandomForestRegressor(30, min_samples_leaf=5, random_state=0)
LOG = {"func": np.log, "inverse_func": np.exp}


def skewed(rows, seed=0):
    x, y = samples.numbers(rows, seed)
    return x, np.exp(y)


TRAIN, TEST = skewed(1500), skewed(6000, 1)
TRANSFORMS = {
    "log": LOG,
    "log1p": {"func": np.log1p, "inverse_func": np.expm1},
    "shifted log10": {"func": lambda y: np.log10(y + 2), "inverse_func": lambda z: 10**z - 2},
    "root": {"func": np.sqrt, "inverse_func": np.square},
    "box-cox": {"transformer": preprocessing.PowerTransformer("box-cox")},
    "yeo-johnson": {
        "transformer": make_pipeline(preprocessing.RobustScaler(), preprocessing.PowerTransformer())
    },
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_output_of_a_transformed_target_is_in_its_own_units(name):
    model = TransformedTargetRegressor(FOREST, **TRANSFORMS[name]).fit(*TRAIN)
    layer, (x, y) = pickle.loads(pickle.dumps(samples.calibrated(model, TRAIN))), TEST
    out, distribution = layer(x), layer.distribution(x)
    assert layer.calibration.method == "out of bag" and "within_variance" not in out
    np.testing.assert_allclose(out["mean"], model.predict(x), 1e-9)
    assert 0.875 < samples.coverage(layer, x, y) < 0.925
    np.testing.assert_allclose(distribution.cdf(distribution.quantile([0.3])), 0.3, atol=1e-6)
    assert np.max(distribution.quantile(0.999)) < 1e6
    assert 0.9 < np.mean(out["calibrated_mean"]) / y.mean() < 1.07
    assert 0.5 < np.median(out["variance"] / true_variance(x)) < 2.5


def true_variance(x):
    centre, noise = 4 * x[:, 0] + np.sin(6 * x[:, 2]), samples.noise_scale(x) ** 2
    return np.expm1(noise) * np.exp(2 * centre + noise)


def test_quantiles_are_the_inverse_of_the_inner_models_and_the_mean_is_not():
    model, (x, y) = TransformedTargetRegressor(FOREST, **LOG).fit(*TRAIN), TEST
    layer = samples.calibrated(model, TRAIN, quantiles=[0.2, 0.99])
    inner = samples.calibrated(
        model.regressor_, (TRAIN[0], np.log(TRAIN[1])), quantiles=[0.2, 0.99]
    )
    for key in ("lower", "upper", "quantiles"):
        np.testing.assert_allclose(layer(x)[key], np.exp(inner(x)[key]), 1e-4)
    assert np.mean(np.exp(inner(x)["calibrated_mean"])) < 0.88 * y.mean()
    with pytest.raises(ValueError, match=r"domain of the model's target transform, got -1\.0"):
        layer.adapt(TRAIN[0], np.r_[-1, TRAIN[1][1:]])
    with pytest.raises(ValueError, match="would not be in y's units"):
        layer.adapt(*TRAIN, jackknife=True)


def test_counts_keep_their_whole_numbers_and_zeros_through_a_transform(tmp_path):
    (x, y), (new, truth) = ((x, np.floor(y / 3)) for x, y in (TRAIN, TEST))
    model = TransformedTargetRegressor(FOREST, **TRANSFORMS["log1p"]).fit(x, y)
    layer = samples.calibrated(model, (x, y))
    assert np.all(layer(new)["upper"] == np.round(layer(new)["upper"]))
    assert np.mean(layer.distribution(new).cdf(0)) == pytest.approx(np.mean(truth == 0), abs=0.03)
    assert np.all(layer.distribution(new).cdf(-0.5) == 0)
    tfv.export(layer, tmp_path / "1")
    for key, served in samples.serve(tmp_path / "1")(inputs=new[:50]).items():
        np.testing.assert_allclose(served, layer(new[:50])[key], 1e-9)


@pytest.mark.parametrize(
    "linear",
    [
        {"transformer": preprocessing.StandardScaler()},
        {"func": lambda y: y / 1000, "inverse_func": lambda z: z * 1000},
    ],
)
def test_a_linear_transform_keeps_all_of_a_forests_outputs(linear):
    model, (x, y) = TransformedTargetRegressor(FOREST, **linear).fit(*TRAIN), TRAIN
    trees = model.transformer_.inverse_transform(
        samples.sklearn_predictions(model.regressor_, x).reshape(-1, 1)
    )
    layer = samples.calibrated(model, TRAIN)
    assert layer.calibration.method == "out of bag"
    np.testing.assert_allclose(
        layer(x)["between_variance"], trees.reshape(len(y), -1).var(axis=1), 1e-9
    )
    assert 0.87 < samples.coverage(layer.calibrate(x, y, cv=3), *TEST) < 0.935


@pytest.mark.parametrize(
    "other",
    [
        {"transformer": preprocessing.QuantileTransformer(n_quantiles=9)},
        {"func": np.negative, "inverse_func": np.negative},
        {"func": np.arcsinh, "inverse_func": np.sinh},
    ],
)
def test_other_target_transforms_are_refused(other):
    model = TransformedTargetRegressor(tree.DecisionTreeRegressor(), **other).fit(*skewed(50))
    with pytest.raises(ValueError, match=r"(?s)transforms its target with.*model\.regressor_"):
        tfv.ForestVariance(model)


def search(model, name):
    return model_selection.GridSearchCV(model, {name: [10, 20]}, cv=2)


@pytest.mark.parametrize(
    "nested",
    [
        search(
            TransformedTargetRegressor(pipelines.usual(xgboost.XGBRegressor()), **LOG),
            "regressor__xgbregressor__n_estimators",
        ),
        pipelines.usual(
            TransformedTargetRegressor(
                make_pipeline(
                    preprocessing.MaxAbsScaler(),
                    search(lightgbm.LGBMRegressor(learning_rate=0.3, verbose=-1), "n_estimators"),
                ),
                **LOG,
            ),
            preprocessing.TargetEncoder(),
        ),
    ],
)
def test_wrappers_nest_in_any_order(nested):
    train, (x, y) = pipelines.houses(1000), pipelines.houses(4000, seed=1)
    model = pytest.importorskip("sklearn.frozen").FrozenEstimator(clone(nested).fit(*train))
    layer = samples.calibrated(model, train, cv=5)
    np.testing.assert_allclose(layer(x)["mean"], model.predict(x), 1e-5)
    assert 0.875 < samples.coverage(layer, x, y) < 0.945


def test_a_search_without_a_fitted_model_is_refused():
    unfitted = search(FOREST, "n_estimators")
    with pytest.raises(ValueError, match="not fitted"):
        tfv.ForestVariance(unfitted)
    with pytest.raises(ValueError, match="refit=False"):
        tfv.ForestVariance(unfitted.set_params(refit=False).fit(*skewed(50)))


def test_each_target_of_a_multi_output_model_has_its_own_forests_variances():
    (x, y), (new, truth) = (
        samples.numbers(n, seed, targets=3) for n, seed in ((900, 0), (4000, 1))
    )
    y, truth = np.add(y, [0, 1e6, 0]), np.add(truth, [0, 1e6, 0])
    model = multioutput.MultiOutputRegressor(clone(FOREST).set_params(n_estimators=8)).fit(x, y)
    layer = samples.calibrated(model, (x, y), cv=4)
    for target, forest in enumerate(model.estimators_):
        for key, values in samples.adapted(forest, x, y[:, target])(new).items():
            np.testing.assert_allclose(layer(new)[key][:, target], values, 1e-7, 1e-9)
    assert 0.88 < samples.coverage(layer, new, truth) < 0.935


def test_targets_of_very_different_sizes_have_exact_variances(tmp_path):
    x, y = samples.smooth(600)
    y = np.c_[np.exp(25 * x[:, 0]) * (1 + y / 100), 1e-9 * y]
    model = multioutput.MultiOutputRegressor(ensemble.RandomForestRegressor(9)).fit(x, y)
    model.estimators_[1].set_params(warm_start=True, n_estimators=20).fit(x, y[:, 1])
    expected = np.stack([samples.sklearn_predictions(m, x).var(1) for m in model.estimators_], 1)
    tfv.export(layer := samples.adapted(model, x, y), tmp_path / "1")
    for outputs in (layer(x), samples.serve(tmp_path / "1")(inputs=x.astype(np.float32))):
        floor = 1e-25 * model.predict(x) ** 2
        assert np.all(abs(outputs["between_variance"] - expected) <= 1e-9 * expected + floor)


def test_a_multi_output_model_of_wrapped_boosters():
    (x, y), (new, truth) = pipelines.houses(900), pipelines.houses(3000, seed=1)
    y, truth = np.c_[y, y**2], np.c_[truth, truth**2]
    booster = lightgbm.LGBMRegressor(n_estimators=20, learning_rate=0.3, verbose=-1)
    inner = TransformedTargetRegressor(booster, transformer=preprocessing.PowerTransformer())
    for model in (
        multioutput.MultiOutputRegressor(pipelines.usual(inner)),
        pipelines.usual(multioutput.MultiOutputRegressor(inner)),
    ):
        layer = samples.calibrated(model.fit(x, y), (x, y), cv=4)
        np.testing.assert_allclose(layer(new)["mean"], model.predict(new), 1e-8)
        assert 0.875 < samples.coverage(layer, new, truth) < 0.95


@pytest.mark.parametrize(
    "settings", [{}, {"max_features": 3, "bootstrap_features": True, "bootstrap": False}]
)
def test_bagged_trees_are_a_forest_with_bags(settings):
    (x, y), test = samples.numbers(1000), samples.numbers(4000, 1)
    model = ensemble.BaggingRegressor(n_estimators=40, max_samples=0.6, random_state=0, **settings)
    layer = samples.with_every_output(model.fit(x, y), x, y)
    np.testing.assert_allclose(layer(test[0])["mean"], model.predict(test[0]), 1e-12, 1e-12)
    assert layer.calibration.method == "out of bag"
    assert 0.87 < samples.coverage(layer, *test) < 0.935


@pytest.mark.parametrize("kind", ["RandomForest", "ExtraTrees"])
def test_quantile_forests_give_their_mean(kind):
    x, y = samples.numbers()
    model = getattr(quantile_forest, f"{kind}QuantileRegressor")(
        20, min_samples_leaf=4, max_samples_leaf=None, random_state=0
    ).fit(x, y)
    expected = model.predict(x, quantiles="mean", aggregate_leaves_first=False)
    np.testing.assert_allclose(boosters.mean(model, x), expected, 1e-9)
    method = "out of bag" if model.bootstrap else "cross-validation"
    assert samples.calibrated(model, (x, y)).calibration.method == method
