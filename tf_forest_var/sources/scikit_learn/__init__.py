"""Imports scikit-learn's tree models."""

from sklearn import base, ensemble, exceptions, pipeline, tree
from sklearn.utils.validation import check_is_fitted

from tf_forest_var.sources.base import Imported, refuse_learner
from tf_forest_var.sources.scikit_learn import boosting, forests, histogram_boosting

_LOADERS = {
    (*forests.FORESTS, tree.DecisionTreeRegressor): forests.load,
    ensemble.GradientBoostingRegressor: boosting.load,
    ensemble.HistGradientBoostingRegressor: histogram_boosting.load,
}


def load(model: base.BaseEstimator, learner: object) -> Imported:
    refuse_learner(learner)
    name = type(model).__name__
    if isinstance(model, pipeline.Pipeline):
        raise TypeError("model is a Pipeline. Pass model[-1], and feed it model[:-1].transform(x).")
    if isinstance(model, base.ClassifierMixin):
        raise TypeError(f"model is a classifier ({name}), but error bars need a regression model.")
    loader = next((load for kind, load in _LOADERS.items() if isinstance(model, kind)), None)
    if loader is None:
        raise TypeError(f"model must be a forest, a gradient booster or one tree, got {name}.")
    try:
        check_is_fitted(model)
    except exceptions.NotFittedError:
        raise ValueError(f"model is not fitted ({name}). Call its fit first.") from None
    return loader(model)
