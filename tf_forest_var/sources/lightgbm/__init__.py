"""Imports LightGBM's models: wrappers, boosters and files. Reading a file needs no LightGBM."""

import os
from collections.abc import Mapping
from pathlib import Path

from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.boosters.trees import check_wrapper, refuse_offsets, reporting_damage
from tf_forest_var.sources.lightgbm.source import Original, imported
from tf_forest_var.sources.lightgbm.text import ModelText
from tf_forest_var.util.extras import import_extra


def _text_of(model: object) -> str:
    """Up to the best iteration, where there is one, as `predict` has it."""
    if isinstance(model, str | os.PathLike):
        return Path(model).read_text("utf-8", "surrogateescape")
    lightgbm = import_extra("lightgbm", "lightgbm")
    if isinstance(model, lightgbm.LGBMModel):
        check_wrapper(model, lightgbm.LGBMClassifier, lightgbm.LGBMRanker)
        model = model.booster_
    if not isinstance(model, lightgbm.Booster):
        raise TypeError(f"model must be an LGBMRegressor or a Booster, got {type(model).__name__}.")
    return model.model_to_string()


def _as_lightgbm_reads(parsed: ModelText) -> object:
    try:
        lightgbm = import_extra("lightgbm", "lightgbm")
        booster = lightgbm.Booster(model_str=parsed.checked_text())
    except Exception:  # It is not installed, or does not know the file's release.
        return None
    booster.pandas_categorical = parsed.pandas_categories
    return booster


def load(model: object, learner: object) -> Imported:
    if not (learner is None or isinstance(learner, Mapping) or hasattr(learner, "boosting_type")):
        raise TypeError(
            f"learner must be an LGBMRegressor or a dict of parameters, got {learner!r}."
        )
    text = _text_of(model)
    with reporting_damage("LightGBM"):
        parsed = ModelText.parse(text)
        forest = parsed.forest()
        if parsed.has_offsets():
            raise refuse_offsets("init_score")
        oracle = _as_lightgbm_reads(parsed) if isinstance(model, str | os.PathLike) else model
        trainer = model if learner is None and hasattr(model, "fit") else learner
        return imported(Original(parsed, forest, oracle, trainer), ())  # type: ignore[arg-type]
