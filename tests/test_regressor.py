import pickle

import lightgbm
import numpy as np
import pipelines
import pytest
import samples
import sklearn
from sklearn import ensemble, model_selection
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import tf_forest_var as tfv


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_estimator_checks():
    pytest.importorskip("sklearn", "1.6")
    results = check_estimator(
        tfv.UncertaintyRegressor(ensemble.RandomForestRegressor(8)), on_fail=None
    )
    assert len(results) > 40
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_gives_deviations_intervals_and_quantiles_after_a_pickle():
    train, (x, y) = samples.numbers(1500), samples.numbers(4000, seed=1)
    model = tfv.UncertaintyRegressor(lightgbm.LGBMRegressor(verbose=-1), coverage=0.8, cv=4)
    model = pickle.loads(pickle.dumps(model.fit(*train)))
    mean, deviation = model.predict(x, return_std=True)
    np.testing.assert_array_equal(mean, model.estimator_.predict(x))
    assert 0.8 < np.mean(((y - mean) / deviation) ** 2) < 1.15
    lower, upper = model.predict_interval(x).T
    assert 0.77 < np.mean((lower <= y) & (y <= upper)) < 0.85
    np.testing.assert_allclose(
        model.predict_quantiles(x, [0.25, 0.75]), model.predict_interval(x, 0.5)
    )


def test_works_in_searches_with_weights_and_groups():
    x, y = pipelines.houses(300)
    model = tfv.UncertaintyRegressor(
        pipelines.usual(ensemble.RandomForestRegressor(20)), random_state=0
    )
    assert model_selection.cross_val_score(model, x, y, cv=2).mean() > 0.2
    grid = {"estimator__randomforestregressor__max_depth": [1, 9]}
    best = model_selection.GridSearchCV(model, grid, cv=2).fit(x, y).best_estimator_
    assert best.estimator_[-1].max_depth == 9
    best.fit(x, y, sample_weight=1 + x["rooms"] % 2, groups=np.arange(300) // 2)
    assert best.layer_.calibration.groups == 150


def test_weights_are_routed_where_metadata_routing_is_on():
    x, y = pipelines.houses(200)
    with sklearn.config_context(enable_metadata_routing=True):
        forest = ensemble.RandomForestRegressor(20).set_fit_request(sample_weight=True)
        model = tfv.UncertaintyRegressor(make_pipeline(SimpleImputer(), forest))
        model.set_fit_request(sample_weight=True).fit(
            x[["age", "area"]], y, sample_weight=x["rooms"]
        )
    assert model.layer_.calibration.method == "out of bag"


def test_too_few_rows_give_predictions_but_no_intervals():
    x, y = samples.numbers(12)
    with pytest.warns(UserWarning, match="no error bars"):
        model = tfv.UncertaintyRegressor(ensemble.RandomForestRegressor(3)).fit(x, y)
    assert model.predict(x).shape == (12,)
    with pytest.raises(ValueError, match="too few rows"):
        model.predict_interval(x)


def test_a_pickle_from_before_by_can_be_cloned():
    model = tfv.UncertaintyRegressor(ensemble.RandomForestRegressor())
    del model.by
    assert sklearn.clone(pickle.loads(pickle.dumps(model))).by is None
