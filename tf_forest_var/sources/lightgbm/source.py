"""Trains LightGBM models again."""

import numpy as np

from tf_forest_var.core.forest import Forest
from tf_forest_var.sources.base import Table
from tf_forest_var.sources.boosters.columns import Columns
from tf_forest_var.sources.boosters.source import BoosterSource, Regressor, like, native_objective
from tf_forest_var.sources.lightgbm.text import ModelText
from tf_forest_var.util.extras import import_extra

# The parameters that shape the trees. Others name files, machines and devices of the first run.
_VALUES = """
    alpha bagging_fraction bagging_freq bagging_seed bin_construct_sample_cnt boosting cat_l2
    cat_smooth cegb_penalty_feature_coupled cegb_penalty_feature_lazy cegb_penalty_split
    cegb_tradeoff data_random_seed data_sample_strategy drop_rate drop_seed extra_seed fair_c
    feature_contri feature_fraction feature_fraction_bynode feature_fraction_seed
    interaction_constraints lambda_l1 lambda_l2 learning_rate max_bin max_bin_by_feature
    max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_drop min_data_in_bin
    min_data_in_leaf min_data_per_group min_gain_to_split min_sum_hessian_in_leaf
    monotone_constraints monotone_constraints_method monotone_penalty num_grad_quant_bins num_leaves
    objective other_rate path_smooth poisson_max_delta_step skip_drop top_rate
    tweedie_variance_power
"""
# A file has these as 0 and 1, which training does not take.
_FLAGS = """
    boost_from_average extra_trees quant_train_renew_leaf reg_sqrt stochastic_rounding uniform_drop
    use_missing use_quantized_grad xgboost_dart_mode zero_as_missing
"""


def _share_per_tree(parameters: dict[str, str]) -> float:
    if "goss" in (parameters.get("data_sample_strategy"), parameters.get("boosting")):
        return 0
    return float(parameters["bagging_fraction"]) if parameters["bagging_freq"] != "0" else 1


class LightGbmSource(BoosterSource):
    dtype = "float64"

    def __init__(
        self, model: ModelText, forest: Forest, columns: Columns, wrapper: Regressor | None
    ) -> None:
        given, self._wrapper = model.parameters, wrapper
        objective = wrapper.objective if wrapper and callable(wrapper.objective) else None
        super().__init__(forest, columns.schema, _share_per_tree(given))
        self._columns, self._objective, self._rounds = columns, objective, len(model.trees)
        self._parameters: dict[str, object] = {k: given[k] for k in _VALUES.split() if given.get(k)}
        self._parameters |= {k: given[k] == "1" for k in _FLAGS.split() if k in given}
        seen = model.header["feature_infos"].split()
        self._categorical = [column for column, values in enumerate(seen) if values[0] not in "[n"]
        # A schedule of learning rates, or training in parts, leaves only its last settings.
        rates = [float(tree["shrinkage"]) for tree in model.trees[1:]]
        self.knows_settings = given["boosting"] in ("dart", "rf") or np.allclose(
            rates, float(given["learning_rate"])
        )
        if len(model.trees) > int(given["num_iterations"]):
            self.knows_settings = False
        if model.objective == "custom" and objective is None:
            self._parameters["objective"], self.knows_settings = "regression", False

    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        lightgbm = import_extra("lightgbm", "lightgbm")
        parameters = self._parameters | {"verbosity": -1}
        if self._objective:
            parameters["objective"] = native_objective(self._objective, weights)
        data = lightgbm.Dataset(
            self._columns.matrix(x), y[:, 0], weight=weights, categorical_feature=self._categorical
        )
        text = lightgbm.train(parameters, data, self._rounds).model_to_string()
        return self._columns.feeding(ModelText.parse(text).forest())

    def fit_like(self, x: Table, y: np.ndarray, weights: np.ndarray | None) -> Regressor:
        # These are the parameters' main names, which override any aliases.
        model = like(
            self._wrapper, num_iterations=self._rounds, early_stopping_round=0, verbosity=-1
        )
        has_same_columns = x.shape[1] == self.schema.num_columns
        categorical = self._categorical if has_same_columns and self._categorical else "auto"
        return model.fit(x, y, sample_weight=weights, categorical_feature=categorical)
