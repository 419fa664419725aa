"""Trains XGBoost models again."""

import numpy as np

from tf_forest_var.core.forest import Forest
from tf_forest_var.sources.base import Table
from tf_forest_var.sources.boosters.columns import Columns
from tf_forest_var.sources.boosters.source import BoosterSource, Regressor, like, native_objective
from tf_forest_var.sources.xgboost.document import Document
from tf_forest_var.sources.xgboost.settings import Parameters, seen_in
from tf_forest_var.util.extras import import_extra

# Under these, the weight that XGBoost records for a leaf is its number of rows.
_COUNTING = ("reg:squarederror", "reg:absoluteerror", "reg:quantileerror")


class XgboostSource(BoosterSource):
    dtype = "float32"
    settings_advice = "Pass its parameters to ForestVariance as learner=, or pass predictions="

    def __init__(
        self,
        document: Document,
        forest: Forest,
        columns: Columns,
        parameters: Parameters | None,
        missing: float,
        wrapper: Regressor | None,
    ) -> None:
        self._wrapper = wrapper
        self.knows_settings = parameters is not None
        self._parameters = parameters or seen_in(document, forest.depth)
        share = float(str(self._parameters.get("subsample", 1)))
        counts_rows = document.objective["name"] in _COUNTING and self.knows_settings
        super().__init__(forest, columns.schema, share * counts_rows)
        self._columns, self._missing, self._rounds = columns, missing, document.rounds
        self._categorical = set(document.categorical)

    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        xgboost = import_extra("xgboost", "xgboost")
        matrix = self._columns.matrix(x)
        for column in self._columns.inputs:  # XGBoost trains on no negative code.
            matrix[matrix[:, column] < 0, column] = np.nan
        kinds = ["c" if column in self._categorical else "q" for column in range(x.shape[1])]
        data = xgboost.DMatrix(
            matrix,
            y,
            weight=weights,
            missing=self._missing,
            feature_types=kinds,
            enable_categorical=True,
        )
        parameters = self._parameters | {"verbosity": 0}
        objective = parameters.pop("objective") if callable(parameters["objective"]) else None
        custom = native_objective(objective, weights) if callable(objective) else None
        booster = xgboost.train(parameters, data, self._rounds, obj=custom)
        document = Document(bytes(booster.save_raw("ubj")), stop_at_best=False)
        return self._columns.feeding(document.forest(self._missing))

    def fit_like(self, x: Table, y: np.ndarray, weights: np.ndarray | None) -> Regressor:
        # In the random-forest wrapper, n_estimators counts the trees of its one round.
        is_forest = isinstance(self._wrapper, import_extra("xgboost", "xgboost").XGBRFRegressor)
        rounds = {} if is_forest else {"n_estimators": self._rounds}
        model = like(self._wrapper, **rounds, early_stopping_rounds=None, callbacks=None)
        return model.fit(x, y, sample_weight=weights)
