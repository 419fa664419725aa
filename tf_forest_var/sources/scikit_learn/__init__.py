"""Imports scikit-learn's tree models, and the models that it wraps around them and others."""

from sklearn import base, compose, ensemble, multioutput, pipeline, tree

from tf_forest_var.sources import import_model
from tf_forest_var.sources.base import Imported, refuse_learner
from tf_forest_var.sources.scikit_learn import (
    bagging,
    boosting,
    forests,
    histogram_boosting,
    multi_output,
    pipelines,
    transformed_target,
)
from tf_forest_var.sources.scikit_learn.unwrapping import unwrapped

# For each kind of model: its importer, and an attribute that only a fitted one has.
_KINDS = {
    forests.FORESTS: (forests.load, "estimators_"),
    tree.DecisionTreeRegressor: (forests.load, "tree_"),
    ensemble.BaggingRegressor: (bagging.load, "estimators_"),
    ensemble.GradientBoostingRegressor: (boosting.load, "estimators_"),
    ensemble.HistGradientBoostingRegressor: (histogram_boosting.load, "n_iter_"),
    pipeline.Pipeline: (pipelines.load, "steps"),
    compose.TransformedTargetRegressor: (transformed_target.load, "regressor_"),
    multioutput.MultiOutputRegressor: (multi_output.load, "estimators_"),
}


def load(model: base.BaseEstimator, learner: object) -> Imported:
    refuse_learner(learner)
    if (inner := unwrapped(model)) is not model:
        return import_model(inner)
    name = type(model).__name__
    if isinstance(model, base.ClassifierMixin):
        raise TypeError(f"model is a classifier ({name}), but error bars need a regression model.")
    found = next((entry for kind, entry in _KINDS.items() if isinstance(model, kind)), None)
    if any(kind.__module__.startswith("quantile_forest") for kind in type(model).__mro__):
        found = _KINDS[forests.FORESTS]
    if hasattr(model, "layer_"):
        raise TypeError(f"model is an {name}, whose layer_ is a calibrated ForestVariance already.")
    if found is None and not name.endswith("SearchCV"):
        raise TypeError(f"model must be a forest, a gradient booster or one tree, got {name}.")
    if found is None or not hasattr(model, found[1]):
        raise ValueError(f"model is not fitted ({name}). Call its fit first.")
    return found[0](model)
