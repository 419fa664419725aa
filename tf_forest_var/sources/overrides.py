"""Refuses models whose methods are not their library's, and so may compute anything."""

import inspect

_LIBRARIES = ("sklearn", "sklearnex", "daal4py", "quantile_forest", "lightgbm", "xgboost", "ydf")


def overrides(estimator: object, method: str) -> bool:
    owner = next((kind for kind in type(estimator).__mro__ if method in vars(kind)), None)
    is_replaced = inspect.isfunction(getattr(estimator, "__dict__", {}).get(method))
    return is_replaced or bool(owner and owner.__module__.partition(".")[0] not in _LIBRARIES)


def refuse_override(estimator: object, method: str) -> None:
    if overrides(estimator, method):
        raise TypeError(
            f"model holds a {type(estimator).__name__} that overrides {method}, which the layer "
            "cannot reproduce from the trees. Pass a model of the library's own class, and apply "
            f"whatever your {method} adds to the layer's inputs or outputs yourself."
        )
