"""One importer per source library. Nothing else in the package knows those libraries."""

import importlib
import os

from tf_forest_var.sources.base import Imported

# Each module has `load(model, learner)`. It is imported on first use, so that users need only the
# library that they use.
_MODULE_OF_PACKAGE = {
    "sklearn": "scikit_learn",
    "ydf": "yggdrasil",
}


def _module_for(model: object) -> str | None:
    if isinstance(model, str | os.PathLike) or hasattr(model, "yggdrasil_model_path_tensor"):
        return "tfdf"
    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    return next((name for key, name in _MODULE_OF_PACKAGE.items() if key in packages), None)


def import_model(model: object, learner: object = None) -> Imported:
    if (module := _module_for(model)) is None:
        raise TypeError(
            "model must be a trained YDF, TF-DF or scikit-learn regression forest, or the "
            f"directory of a saved TF-DF one, got {type(model).__name__}. For any other forest "
            "whose trees are averaged, pass its leaf indices to LeafVariance."
        )
    return importlib.import_module(f"{__name__}.{module}").load(model, learner)
