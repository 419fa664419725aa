import concurrent.futures
import functools
import pickle

import boosters
import lightgbm
import numpy as np
import pytest
import samples
import scipy.stats
import tensorflow as tf
import xgboost
import ydf
from samples import calibrated, coverage
from sklearn import ensemble, model_selection

import tf_forest_var as tfv
from forest_var.inputs.encoding import Encoder
from tf_forest_var.data.rows import Labelled
from tf_forest_var.fitting.refits import Refitter
from tf_forest_var.fitting.residuals import residual_spread

TRAIN, TEST = samples.numbers(1200), samples.numbers(6000, seed=1)


def overfitting(**parameters):
    """Its errors on training rows are about half of those on new ones."""
    settings = {"n_estimators": 60, "learning_rate": 0.3, "min_child_samples": 5}
    return lightgbm.LGBMRegressor(**settings | parameters, verbose=-1, n_jobs=1)


@functools.cache
def model():
    return overfitting().fit(*TRAIN)


def assert_follows_the_noise(layer):
    x, y = TEST
    assert 0.875 < coverage(layer, x, y) < 0.935
    width = layer(x)["upper"] - layer(x)["lower"]
    assert scipy.stats.spearmanr(width, samples.noise_scale(x)).statistic > 0.6


def test_the_training_set_is_cross_validated_by_default(capsys):
    layer = samples.adapted(model(), *TRAIN)
    assert list(layer(TEST[0])) == ["mean"]
    layer.calibrate(*TRAIN, verbose=1)
    assert "Cross-validation" in capsys.readouterr().err
    assert layer.calibration.method == "cross-validation"
    assert_follows_the_noise(layer)
    out = layer(TEST[0])
    assert set(out) == {
        "mean",
        "variance",
        "calibrated_mean",
        "calibrated_variance",
        "out_of_range",
        "lower",
        "upper",
    }
    np.testing.assert_array_equal(out["variance"], out["calibrated_variance"])
    np.testing.assert_allclose(out["mean"], model().predict(TEST[0]), 1e-12, 1e-12)
    assert 0.8 < np.mean((TEST[1] - out["calibrated_mean"]) ** 2 / out["variance"]) < 1.15
    shares = np.mean(TEST[1][:, None] <= layer.distribution(TEST[0]).quantile([0.2, 0.7]), axis=0)
    np.testing.assert_allclose(shares, [0.2, 0.7], atol=0.035)


def test_other_rows_are_held_out_only_once_adapt_has_seen_the_whole_training_set():
    layer = calibrated(model(), TRAIN, samples.numbers(3000, seed=2))
    assert layer.calibration.method == "held out"
    assert_follows_the_noise(layer)
    subsampled = overfitting(subsample=0.5, subsample_freq=1).fit(*TRAIN)
    uncounted = xgboost.XGBRegressor(
        n_estimators=5, objective="reg:pseudohubererror", huber_slope=3
    ).fit(*TRAIN)
    for each in (model(), subsampled, uncounted):
        for seen in ([part[:900] for part in TRAIN], samples.numbers(1200, 3), TEST):
            with pytest.raises(ValueError, match="held_out=True"):
                calibrated(each, seen, [part[900:] for part in TRAIN])
    assert calibrated(subsampled, TRAIN, TEST).calibration.method == "held out"
    with pytest.raises(ValueError, match="trained on"):
        calibrated(model(), TRAIN, held_out=True)


@pytest.mark.parametrize(
    "untrained",
    [
        overfitting(),
        ensemble.ExtraTreesRegressor(60, min_samples_leaf=4, max_features=2, random_state=0),
    ],
)
def test_given_predictions_need_no_source_model(untrained):
    predictions = model_selection.cross_val_predict(untrained, *TRAIN)
    loaded = pickle.loads(pickle.dumps(samples.adapted(untrained.fit(*TRAIN), *TRAIN)))
    loaded.calibrate(*TRAIN, predictions=predictions)
    assert loaded.calibration.method == "given predictions"
    assert_follows_the_noise(loaded)


def test_given_predictions_cover_where_every_row_has_its_own_leaves():
    untrained = ensemble.ExtraTreesRegressor(5, random_state=0)
    predictions = model_selection.cross_val_predict(untrained, *TRAIN)
    assert coverage(calibrated(untrained.fit(*TRAIN), TRAIN, predictions=predictions), *TEST) > 0.88


def test_predictions_that_are_not_out_of_fold_are_refused():
    layer, (x, y) = samples.adapted(model(), *TRAIN), TRAIN
    honest = model_selection.cross_val_predict(overfitting(), x, y, cv=2)
    refused = {
        "the model's own": model().predict(x),
        "must be out of fold": y + 0.01,
        "y's units and order": honest[::-1],
        "do not follow y": honest + 3,
        "predictions must have a row for each of the 1200": honest[1:],
        "predictions must be finite": np.r_[np.nan, honest[1:]],
        "y's shape": np.c_[honest, honest],
    }
    for reason, predictions in refused.items():
        with pytest.raises(ValueError, match=reason):
            layer.calibrate(x, y, predictions=predictions)
    with pytest.raises(ValueError, match="predictions and cv=3 exclude"):
        layer.calibrate(x, y, predictions=honest, cv=3)
    assert layer.calibration is None


def test_the_spread_is_the_weighted_residual_of_other_groups_in_the_predicting_models_leaves():
    (x, y), other = TRAIN, overfitting(n_estimators=9).fit(*TEST)
    engines = [tfv.ForestVariance(each).estimator.context.engine for each in (model(), other)]
    rows = Labelled(x, y).in_memory(Encoder(engines[0].trees), 1)
    halves, groups = np.split(np.arange(1200), 2), np.arange(1200) % 900
    parts = list(zip(engines, halves, strict=True))
    found = residual_spread.residuals(engines[0], rows, 0 * rows.y, groups, parts).to_fit.spread
    leaves, others = other.predict(x, pred_leaf=True), np.arange(300, 600)
    for row in (600, 1199):
        shared = leaves[others] == leaves[row]
        count = shared.sum(axis=0)
        sizes = (abs(y[others]) @ shared + 2 * abs(y[others]).mean()) / (count + 2)
        assert found[row, 0] == pytest.approx(np.average(sizes, weights=1 / (count + 5)) ** 2, 2e-3)


@pytest.mark.parametrize(
    "cv", [model_selection.TimeSeriesSplit(3), [(range(900), range(900, 1200))]]
)
def test_folds_need_not_test_every_row(cv):
    assert 0.87 < coverage(calibrated(model(), TRAIN, cv=cv), *TEST) < 0.96


def test_a_booster_of_few_rows_gets_more_folds_and_so_narrower_intervals():
    widths = np.zeros(2)
    for seed in range(3):
        x = samples.numbers(150, seed)[0]
        train = x, np.exp(2 * x[:, 0] + x[:, 1]) + np.sin(6 * x[:, 2])
        trained = overfitting(num_leaves=4).fit(*train)
        outputs = (calibrated(trained, train, cv=cv)(TEST[0]) for cv in (None, 5))
        widths += [np.mean(out["upper"] - out["lower"]) for out in outputs]
    assert widths[0] < 0.97 * widths[1]


def squared_error(y, scores, sample_weight=None):
    return sample_weight * (scores - y), sample_weight


STOPS = {"n_estimators": 300, "learning_rate": 0.4, "early_stopping_rounds": 3}
HISTOGRAM = ensemble.HistGradientBoostingRegressor
REFITTED = {
    "lightgbm": lambda: overfitting(objective="tweedie", subsample=0.7, subsample_freq=1),
    "lightgbm, stopped": lambda: overfitting(**STOPS, zero_as_missing=True),
    "lightgbm, dart": lambda: overfitting(
        boosting_type="dart", monotone_constraints=[0, 1, 0, 0, 0]
    ),
    "lightgbm, own loss": lambda: overfitting(objective=squared_error),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=9, objective="reg:gamma", missing=-2),
    "xgboost, stopped": lambda: xgboost.XGBRegressor(**STOPS, subsample=0.7, random_state=3),
    "xgboost, dart": lambda: xgboost.XGBRegressor(n_estimators=9, booster="dart", rate_drop=0.3),
    "xgboost, own loss": lambda: xgboost.XGBRegressor(n_estimators=9, objective=squared_error),
    "xgboost, forest": lambda: xgboost.XGBRFRegressor(n_estimators=9, base_score=1),
    "histogram": lambda: HISTOGRAM(
        "poisson", max_iter=9, categorical_features="from_dtype", monotonic_cst={"age": 1}
    ),
}


@pytest.mark.parametrize("name", REFITTED)
def test_a_refit_on_the_same_rows_is_the_same_model(name):
    (x, y), check = boosters.frame(), boosters.frame(seed=1)
    trained, fit = REFITTED[name](), {}
    if "xgboost" in name:
        trained.set_params(enable_categorical=True)
    if "stopped" in name:
        fit = {"eval_set": [check]} | ({"verbose": False} if "xgboost" in name else {})
    context = tfv.ForestVariance(trained.fit(x, y, sample_weight=y, **fit)).estimator.context
    rows = Labelled(x, y, y, keeps_x=True).in_memory(Encoder(context.model.trees), 1)
    copy = Refitter(context.engine, context.source, rows).on_all()
    assert copy.num_trees == context.engine.num_trees < 300
    np.testing.assert_allclose(
        copy.predict(Encoder(copy.trees)(check[0]))[:, 0], trained.predict(check[0]), 1e-5
    )


@pytest.mark.parametrize(
    "untrained",
    [
        HISTOGRAM(learning_rate=0.4, early_stopping=True, n_iter_no_change=3, random_state=0),
        ensemble.GradientBoostingRegressor(learning_rate=0.4, n_iter_no_change=3, random_state=0),
    ],
)
def test_scikit_learns_boosters_are_calibrated_after_stopping_early(untrained):
    layer = calibrated(untrained.fit(*TRAIN), TRAIN)
    assert 0.875 < coverage(layer, *TEST) < 0.935
    assert layer.calibrate(*TEST).calibration.method == "held out"


def test_settings_that_a_model_has_lost_are_read_from_its_trees_or_asked_for(tmp_path):
    x, y = TRAIN
    data = samples.with_label({"x": x}, y)
    for readable, others in (
        (True, {}),
        (False, {"subsample": 0.05}),
    ):
        learner = samples.ydf_learner(
            ydf.GradientBoostedTreesLearner, num_trees=15, shrinkage=0.25, **others
        )
        trainer = xgboost.XGBRegressor(n_estimators=25, learning_rate=0.12, max_depth=4)
        trainer.set_params(max_bin=256 if readable else 2).fit(x, y)
        trainer.save_model(file := tmp_path / "model.json")
        for trained, given, rows in ((learner.train(data), learner, data), (file, trainer, x)):
            layer = tfv.ForestVariance(trained).adapt(rows, y)
            if not readable:
                with pytest.raises(ValueError, match=r"has not kept its settings.*learner="):
                    layer.calibrate(rows, y)
                layer = tfv.ForestVariance(trained, learner=given).adapt(rows, y)
            new = TEST[0] if rows is x else {"x": TEST[0]}
            assert 0.87 < coverage(layer.calibrate(rows, y), new, TEST[1]) < 0.935


def test_a_booster_that_was_trained_in_parts_is_not_refitted_with_the_last_settings():
    first = xgboost.XGBRegressor(n_estimators=30, max_depth=8).fit(*TRAIN).get_booster()
    last = xgboost.XGBRegressor(n_estimators=2, max_depth=1).fit(*TRAIN, xgb_model=first)
    for trained in (last, overfitting(num_leaves=2).fit(*TRAIN, init_model=model().booster_)):
        with pytest.raises(ValueError, match=r"has not kept its settings.*predictions="):
            calibrated(trained, TRAIN, cv=3)


def test_counts_under_a_log_link_get_whole_bounds_in_their_own_units():
    def counts(rows, seed):
        x = samples.numbers(rows, seed)[0]
        return x, np.random.default_rng(seed + 9).poisson(np.exp(5 * x[:, 0]))

    train, (x, y) = counts(2000, 0), counts(4000, 1)
    trained = overfitting(objective="poisson", num_leaves=6).fit(*train)
    out = calibrated(trained, train)(x)
    np.testing.assert_allclose(out["mean"], trained.predict(x), 1e-12)
    assert np.all(out["lower"] == np.round(out["lower"])) and np.min(out["lower"]) == 0
    large = x[:, 0] > 0.5
    assert 0.88 < np.mean(((out["lower"] <= y) & (y <= out["upper"]))[large]) < 0.95
    assert 0.8 < np.median(out["variance"] / np.exp(5 * x[:, 0])) < 1.6
    with pytest.raises(ValueError, match="not on the model's scale"):
        samples.adapted(trained, train[0], np.log1p(train[1]))


def test_a_booster_that_has_hardly_learnt_is_not_taken_for_one_on_another_scale():
    timid = overfitting(n_estimators=5, learning_rate=0.01).fit(*TRAIN)
    assert 0.87 < coverage(calibrated(timid, TRAIN), *TEST) < 0.94
    with pytest.raises(ValueError, match="not on the model's scale"):
        samples.adapted(model(), TRAIN[0], 100 * TRAIN[1])


def test_what_only_forests_have_is_refused_with_the_reason():
    layer = tfv.ForestVariance(model())
    reasons = {"two_tree": "means of y", "jackknife": "independently", "in_bag": "of their own"}
    for option, reason in reasons.items():
        with pytest.raises(
            ValueError, match=f"{option}=True does not apply to a boosted.*{reason}"
        ):
            layer.adapt(*TRAIN, **{option: True})
    with pytest.raises(ValueError, match="'within_variance' needs a forest"):
        tfv.ForestVariance(model(), outputs="within_variance")
    with pytest.raises(RuntimeError, match="'variance' needs calibrate"):
        tfv.evaluate(layer.adapt(*TRAIN), *TEST)


def test_a_calibrated_booster_is_the_same_through_files_threads_and_exports(flavour, tmp_path):
    (keras, layers), (x, y), new = flavour, boosters.frame(), boosters.frame(40, seed=1)[0]
    trained = overfitting(objective="gamma", min_data_per_group=5).fit(x, y)
    layer = samples.adapted(trained, x, y, layers).calibrate(x, y)
    new["colour"] = new["colour"].astype(object).fillna("unseen")
    expected = layer(new)
    tensors = {
        "sold_at": tf.constant(new["sold at"]),
        "colour": tf.constant(list(new["colour"])),
        **{name: tf.constant(np.array(new[name])) for name in ("size", "age", "town")},
    }
    inputs = {name: keras.Input((), dtype=t.dtype.name, name=name) for name, t in tensors.items()}
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    tfv.export(layer, tmp_path / "stock")
    results = [
        keras.models.load_model(tmp_path / "model.keras")(tensors),
        pickle.loads(pickle.dumps(layer))(new),
        samples.serve(tmp_path / "stock")(**tensors),
    ]
    if layers is tfv:
        tfv.export(layer, tmp_path / "native", native=True)
        results.append(samples.serve(tmp_path / "native")(**tensors))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results += threads.map(layer, [new] * 8)
    for result in results:
        for key, values in expected.items():
            np.testing.assert_allclose(result[key], values, 1e-10)
