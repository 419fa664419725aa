"""Imports XGBoost's models: wrappers, boosters and files. Reading a file needs no XGBoost."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.boosters.trees import check_wrapper, refuse_offsets, reporting_damage
from tf_forest_var.sources.xgboost import settings
from tf_forest_var.sources.xgboost.document import Document
from tf_forest_var.sources.xgboost.source import Original, imported
from tf_forest_var.util.extras import import_extra


def _of_file(path: str | os.PathLike, missing: float | None) -> Original:
    content = Path(path).read_bytes()
    with reporting_damage("XGBoost"):
        document = Document(content, stop_at_best=None, missing=missing)
        document.forest()  # XGBoost's own reader can end the process on what this refuses.
    try:
        xgboost = import_extra("xgboost", "xgboost")
        with warnings.catch_warnings(), xgboost.config_context(verbosity=0):
            warnings.simplefilter("ignore")
            booster = xgboost.Booster(model_file=bytearray(document.checked_json()))
    except Exception:  # It is not installed, or does not know the file's release.
        return Original(document, None, None)
    document.reader_version = [int(part) for part in xgboost.__version__.split(".")[:2]]
    return Original(document, booster, None)


def _of_live(model: object, missing: float | None) -> Original:
    xgboost, wrapper = import_extra("xgboost", "xgboost"), None
    if isinstance(model, xgboost.XGBModel):
        check_wrapper(model, xgboost.XGBClassifier, xgboost.XGBRanker)
        wrapper, missing, model = model, model.missing, model.get_booster()
    if not isinstance(model, xgboost.Booster):
        raise TypeError(f"model must be an XGBRegressor or a Booster, got {type(model).__name__}.")
    try:
        content, config = bytes(model.save_raw("ubj")), model.save_config()
    except xgboost.core.XGBoostError:
        raise ValueError("model is an untrained Booster. Pass what train returns.") from None
    with reporting_damage("XGBoost"):
        # A wrapper's predict stops at the best iteration, and a Booster's does not.
        document = Document(content, stop_at_best=wrapper is not None, missing=missing)
        parameters = settings.of_config(document, config)
    if parameters is None or settings.has_lost_loss(document):
        return Original(document, wrapper or model, parameters and (wrapper or parameters))
    if settings.had_offsets(document, parameters):
        raise refuse_offsets("base_margin")
    return Original(document, wrapper or model, wrapper or parameters)


def load(model: object, learner: object) -> Imported:
    is_wrapper = hasattr(learner, "get_xgb_params")
    if not (learner is None or is_wrapper or isinstance(learner, Mapping)):
        raise TypeError(
            f"learner must be an XGBRegressor or a dict of parameters, got {learner!r}."
        )
    stated = (learner if isinstance(learner, Mapping) else getattr(learner, "__dict__", {})).get(
        "missing"
    )
    missing = None if stated is None or np.isnan(stated) else float(stated)
    read = _of_file if isinstance(model, str | os.PathLike) else _of_live
    original = read(model, missing)  # type: ignore[arg-type]
    if isinstance(learner, Mapping):
        known = original.trainer if isinstance(original.trainer, Mapping) else {}
        learner = settings.of_user(original.document, {**known, **learner})
    with reporting_damage("XGBoost"):
        return imported(original._replace(trainer=learner or original.trainer), ())  # type: ignore[arg-type]
