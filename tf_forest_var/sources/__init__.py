"""One importer per source library. Nothing else in the package knows those libraries."""

import copy
import importlib
import os

from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.overrides import refuse_override
from tf_forest_var.wrappers import forks
from tf_forest_var.wrappers.tensors import files_in

# Each module has `load(model, learner)`. It is imported on first use, so that users need only the
# library that they use. Libraries whose classes derive from scikit-learn's come before it.
_MODULE_OF_PACKAGE = {
    "lightgbm": "lightgbm",
    "xgboost": "xgboost",
    "sklearn": "scikit_learn",
    "ydf": "yggdrasil",
}
_MODULE_OF_FIRST_BYTES = {b"tree": "lightgbm", b"{": "xgboost"}


def _module_for_path(path: str) -> str:
    if not os.path.isfile(path):
        names = files_in(path)
        return "yggdrasil" if any(name.endswith("data_spec.pb") for name in names) else "tfdf"
    with open(path, "rb") as file:
        start = file.read(4)
    for first_bytes, module in _MODULE_OF_FIRST_BYTES.items():
        if start.startswith(first_bytes):
            return module
    raise ValueError(
        f"model is the file {path!r}, which is neither LightGBM's text format nor XGBoost's JSON "
        "or UBJSON. Write it with the library's save_model, or load it yourself and pass the model."
    )


def _module_for(model: object) -> str | None:
    if isinstance(model, str | os.PathLike):
        return _module_for_path(os.fspath(model))
    if hasattr(model, "yggdrasil_model_path_tensor"):
        return "tfdf"
    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    return next((name for key, name in _MODULE_OF_PACKAGE.items() if key in packages), None)


def _snapshot(model: object) -> object:
    """Fitting an estimator again replaces its attributes, so a shallow copy stays as it is."""
    if not hasattr(model, "get_params"):
        return model
    model = copy.copy(model)
    if "steps" in vars(model):
        vars(model)["steps"] = [(name, _snapshot(step)) for name, step in vars(model)["steps"]]
    return model


def import_model(model: object, learner: object = None, head: str | None = None) -> Imported:
    forks.require_tensorflow()
    if (module := _module_for(model)) is None:
        raise TypeError(
            "model must be a trained tree model of scikit-learn, LightGBM, XGBoost, YDF or TF-DF, "
            f"or the path of a saved one, got {type(model).__name__}. For any other forest whose "
            "trees are averaged, pass its leaf indices to LeafVariance."
        )
    if head is not None and module != "tfdf":
        raise ValueError(f"head is for multi-task TF-DF models only, got {head!r}.")
    if module != "tfdf":
        refuse_override(model, "predict")
    model = _snapshot(model)
    arguments = (model, learner) if head is None else (model, learner, head)
    return importlib.import_module(f"{__name__}.{module}").load(*arguments)
