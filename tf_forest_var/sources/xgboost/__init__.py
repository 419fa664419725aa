"""Imports XGBoost's models: wrappers, boosters and files. Only refitting needs XGBoost."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.boosters.columns import Columns
from tf_forest_var.sources.boosters.source import Regressor
from tf_forest_var.sources.boosters.trees import check_wrapper, refuse_offsets, reporting_damage
from tf_forest_var.sources.xgboost import settings
from tf_forest_var.sources.xgboost.document import Document
from tf_forest_var.sources.xgboost.source import XgboostSource
from tf_forest_var.util.extras import import_extra


class _Given(NamedTuple):
    content: bytes
    config: str | None = None
    stops_at_best: bool | None = None  # A wrapper's predict does, and a Booster's does not.
    missing: float = np.nan
    wrapper: Regressor | None = None


def _given(model: object) -> _Given:
    if isinstance(model, str | os.PathLike):
        return _Given(Path(model).read_bytes())
    xgboost, name = import_extra("xgboost", "xgboost"), type(model).__name__
    if isinstance(model, xgboost.XGBModel):
        check_wrapper(model, xgboost.XGBClassifier, xgboost.XGBRanker)
        missing = np.nan if model.missing is None else model.missing
        given = _given(model.get_booster())
        return given._replace(stops_at_best=True, missing=missing, wrapper=model)
    if not isinstance(model, xgboost.Booster):
        raise TypeError(f"model must be an XGBRegressor or a Booster, got {name}.")
    try:
        return _Given(bytes(model.save_raw("ubj")), model.save_config(), stops_at_best=False)
    except xgboost.core.XGBoostError:
        raise ValueError("model is an untrained Booster. Pass what train returns.") from None


def _users_parameters(learner: object) -> dict[str, object]:
    if isinstance(learner, Mapping):
        return dict(learner)
    if not (hasattr(learner, "get_xgb_params") and hasattr(learner, "missing")):
        raise TypeError(
            f"learner must be an XGBRegressor or a dict of parameters, got {learner!r}."
        )
    return learner.get_xgb_params() | {"missing": learner.missing}


def load(model: object, learner: object) -> Imported:
    given, users = _given(model), None if learner is None else _users_parameters(learner)
    missing = given.missing
    if users and not np.isnan(stated := float(str(users.pop("missing", "nan")))):
        missing = stated
    with reporting_damage("XGBoost"):
        document = Document(given.content, given.stops_at_best)
        categories, names = document.categories(), document.names
        coded = tuple(names[c] for c in document.categorical if names and c not in categories)
        # -1 is in no set, as is any code that XGBoost does not know.
        columns = Columns.of(names or document.columns, categories, unseen=-1)
        columns = columns.with_schema(absent_is_missing=True, coded=coded)
        forest = columns.feeding(document.forest(missing))
        parameters = None if users is None else settings.of_user(document, users)
        if users is None and given.config:
            parameters = settings.of_config(document, given.config)
            if parameters and given.wrapper and callable(given.wrapper.objective):
                parameters["objective"] = given.wrapper.objective
            elif parameters and settings.had_offsets(document, parameters):
                raise refuse_offsets(
                    "base_margin; for a custom objective in xgboost.train, pass it in learner="
                )
        return Imported(
            forest, XgboostSource(document, forest, columns, parameters, missing, given.wrapper)
        )
