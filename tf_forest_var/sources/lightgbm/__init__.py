"""Imports LightGBM's models: wrappers, boosters and files. Only refitting needs LightGBM."""

import os
from pathlib import Path
from typing import cast

from tf_forest_var.sources.base import Imported, refuse_learner
from tf_forest_var.sources.boosters.columns import Columns
from tf_forest_var.sources.boosters.source import Regressor
from tf_forest_var.sources.boosters.trees import check_wrapper, refuse_offsets, reporting_damage
from tf_forest_var.sources.lightgbm.categories import categories_by_column
from tf_forest_var.sources.lightgbm.source import LightGbmSource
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


def load(model: object, learner: object) -> Imported:
    refuse_learner(learner)
    text, wrapper = _text_of(model), cast(Regressor, model) if hasattr(model, "fit") else None
    with reporting_damage("LightGBM"):
        parsed = ModelText.parse(text)
        forest, names = parsed.forest(), parsed.names
        if parsed.has_offsets():
            raise refuse_offsets("init_score")
        has_names = names != [f"Column_{number}" for number in range(len(names))]
        columns = Columns.of(names if has_names else len(names), categories_by_column(parsed))
        columns = columns.with_schema(dtype="float64")
        forest = columns.feeding(forest)
        source = LightGbmSource(parsed, forest, columns, wrapper)
    return Imported(forest, source)
