"""Finds the fitted estimator inside one that only holds it."""

import copy

from sklearn import base


def thawed(estimator: base.BaseEstimator) -> base.BaseEstimator:
    # By name, since FrozenEstimator is newer than the oldest scikit-learn that is supported.
    while type(estimator).__name__ == "FrozenEstimator":
        estimator = estimator.estimator
    return estimator


def unwrapped(model: base.BaseEstimator) -> base.BaseEstimator:
    """Past any frozen estimators and searches."""
    model = thawed(model)
    if not hasattr(model, "cv_results_") or not hasattr(model, "refit"):
        return model
    if not hasattr(model, "best_estimator_"):
        raise ValueError(
            f"model is a search with refit={model.refit!r}, so it holds no fitted model. Fit one "
            "with its best_params_."
        )
    return unwrapped(model.best_estimator_)


def on_arrays(step: base.BaseEstimator) -> base.BaseEstimator:
    """A copy of a fitted transformer that takes and gives arrays."""
    step = copy.deepcopy(step)
    vars(step).pop("feature_names_in_", None)
    return step.set_output(transform="default")
