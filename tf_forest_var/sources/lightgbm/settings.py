"""A model's training settings, as its text records or shows them."""

import numpy as np

from tf_forest_var.sources.base import LossTraces
from tf_forest_var.sources.boosters.source import gradient_sums
from tf_forest_var.sources.lightgbm.text import ModelText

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


def parameters_of(model: ModelText) -> dict[str, object]:
    if given := model.parameters:
        flags = {k: given[k] == "1" for k in _FLAGS.split() if k in given}
        return {**{k: given[k] for k in _VALUES.split() if given.get(k)}, **flags}
    # Files before release 2.2 have none.
    return {
        "objective": model.objective,
        "learning_rate": learning_rates(model)[-1],
        "num_leaves": max(2, *(int(tree["num_leaves"]) for tree in model.trees)),
        "min_data_in_leaf": int(model.by_leaf("leaf_count").min(initial=20)),
    }


def learning_rates(model: ModelText) -> list[float]:
    """One for each tree, since a callback may have changed it."""
    rates = [float(tree.get("shrinkage", 1)) for tree in model.trees]
    # The first tree reads 1 once the starting score has been added to it.
    return rates[1:2] + rates[1:] if rates[0] == 1 and len(rates) > 1 else rates


def is_plain_boosting(model: ModelText) -> bool:
    return model.parameters.get("boosting", "gbdt") in ("gbdt", "goss")


def share_per_tree(model: ModelText) -> float:
    """Of the training rows. It is 0 where that is not known."""
    given = model.parameters
    if not given or "goss" in (given.get("data_sample_strategy"), given.get("boosting")):
        return 0
    return float(given["bagging_fraction"]) if given["bagging_freq"] != "0" else 1


def loss_traces(model: ModelText) -> LossTraces | None:
    given, hessians = model.parameters, model.by_leaf("leaf_weight")
    steps = model.by_leaf("leaf_value")
    if model.objective != "custom" or not given or len(hessians) != len(steps):
        return None
    rate, l1, l2 = (float(given[name]) for name in ("learning_rate", "lambda_l1", "lambda_l2"))
    sums = np.array([gradient_sums(steps, hessians, rate, l1, l2), hessians])
    return LossTraces(0, *sums / (share_per_tree(model) or 1))
