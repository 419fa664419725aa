"""One importer per source library. Nothing else in the package knows those libraries."""

import os
from typing import Any

from tf_forest_var.sources.base import Source


def open_source(model: Any, learner: Any) -> Source:
    # Importers are imported late, so that users need only the library that they use.
    packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    if "sklearn" in packages:
        from tf_forest_var.sources.scikit_learn import ScikitLearnSource

        if learner is not None:
            raise ValueError(f"learner is for YDF and TF-DF models only, got {learner!r}.")
        return ScikitLearnSource(model)
    if "ydf" in packages:
        from tf_forest_var.sources.yggdrasil import from_ydf

        return from_ydf(model, learner)
    if isinstance(model, str | os.PathLike) or hasattr(model, "yggdrasil_model_path_tensor"):
        from tf_forest_var.sources.tfdf import from_tfdf

        return from_tfdf(model, learner)
    raise TypeError(
        "model must be a trained YDF, TF-DF or scikit-learn regression forest, or the directory "
        f"of a saved TF-DF one, got {type(model).__name__}. For any other forest, pass its leaf "
        "indices to LeafVariance."
    )
