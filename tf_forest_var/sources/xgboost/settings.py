"""A model's training settings, which XGBoost keeps in memory but not in its files."""

import json
from collections.abc import Mapping

import numpy as np

from tf_forest_var.sources.base import LossTraces
from tf_forest_var.sources.boosters.source import gradient_sums
from tf_forest_var.sources.xgboost.document import Document
from tf_forest_var.trees.forest import Forest

Parameters = dict[str, object]
_OF_THE_RUN = ("device", "eval_metric", "process_type", "updater", "updater_seq", "verbosity")
_DEFAULTS = {"eta": 0.3, "max_depth": 6, "min_child_weight": 1, "lambda": 1, "alpha": 0}
_DEFAULTS |= {"gamma": 0, "subsample": 1, "max_delta_step": 0}
_MEAN_OBJECTIVES = ("reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie")


def _flattened(config: Mapping) -> Parameters:
    """The entries of all its groups of parameters."""
    found: Parameters = {}
    for key, group in config.items():
        if isinstance(group, Mapping):
            found |= group if key.endswith("_param") else _flattened(group)
    return found


def _of_document(document: Document) -> Parameters:
    found = _flattened(document.objective) | {
        "objective": document.objective["name"],
        "booster": document.booster["name"],
        "num_parallel_tree": document.parallel_trees,
    }
    if document.parameters.get("boost_from_average", "0") == "0":
        found["base_score"] = float(document.base_score[0])
    return found


def of_config(document: Document, config: str) -> Parameters | None:
    """None for a booster that was loaded from a file, whose config has only defaults."""
    learner = json.loads(config)["learner"]
    if not learner["metrics"]:  # Training adds one.
        return None
    given = _flattened(learner["gradient_booster"]) | {
        "seed": learner["generic_param"]["seed"],
        "multi_strategy": learner["learner_train_param"]["multi_strategy"],
    }
    del given["num_trees"]
    # So does eval. The trees then show whether the defaults can have grown them.
    is_default = all(np.isclose(float(str(given[k])), value) for k, value in _DEFAULTS.items())
    if is_default and document.objective["name"] == "reg:squarederror":
        seen = seen_in(document)
        if (
            abs(float(str(seen.get("eta", 0.3))) - 0.3) > 0.01
            and "weight_drop" not in document.model
        ):
            return None
        given["max_depth"] = seen["max_depth"]
    return of_user(document, given)


def of_user(document: Document, given: Mapping[str, object]) -> Parameters:
    kept = {k: v for k, v in given.items() if str(v) not in ("None", "") and k not in _OF_THE_RUN}
    kept.pop("missing", None)
    return _of_document(document) | kept


def seen_in(document: Document) -> Parameters:
    """What the trees show, and otherwise XGBoost's defaults."""
    rates, least = [], np.inf
    for tree in document.trees[:20] if document.targets == 1 else ():
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        weight, value = np.array(tree["sum_hessian"]), np.array(tree["split_conditions"], float)
        least = weight.min(initial=least)
        # A split's gain is in units that the learning rate has not scaled, unlike its leaves.
        for node in np.flatnonzero((left >= 0) & (left[left] < 0) & (left[right] < 0)):
            pair = [left[node], right[node]]
            sums = value[pair] * (weight[pair] + 1)
            gain = sums @ value[pair] - sums.sum() ** 2 / (weight[node] + 1)
            rates.append(np.sqrt(max(gain, 0) / max(tree["loss_changes"][node], 1e-30)))
    seen: Parameters = {"max_depth": max(document.forest().depth, 1)}
    if rates:
        seen["eta"] = float(f"{np.median(rates) * document.parallel_trees:.3g}")
        seen["min_child_weight"] = int(least) if document.link() == "identity" and least > 1 else 1
    return _of_document(document) | seen


def has_lost_loss(document: Document) -> bool:
    """Under a custom loss, XGBoost names its default one and does not estimate the base score."""
    return (
        document.objective["name"] == "reg:squarederror"
        and document.version >= [2]
        and document.parameters.get("boost_from_average") == "1"
        and bool(np.all(document.base_score == 0.5))
    )


def loss_traces(document: Document, forest: Forest, parameters: Parameters) -> LossTraces | None:
    if document.targets > 1 or document.parallel_trees > 1:
        return None

    def setting(name: str, alias: str) -> float:
        return float(str(parameters.get(alias, parameters.get(name, _DEFAULTS[name]))))

    start, hessians = float(document.base_score[0]), forest.leaf_weights
    steps = (forest.leaf_values[:, 0] - start) / len(forest.roots)
    penalties = setting("alpha", "reg_alpha"), setting("lambda", "reg_lambda")
    gradients = gradient_sums(steps, hessians, setting("eta", "learning_rate"), *penalties)
    return LossTraces(start, *np.array([gradients, hessians]) / setting("subsample", "subsample"))


def had_offsets(document: Document, parameters: Parameters) -> bool:
    """The base score is the mean of y, so without offsets the first root has nothing to correct."""
    is_whole = float(str(parameters.get("subsample", 1))) == 1 and "base_score" not in parameters
    is_whole &= document.version >= [3, 1] and "weight_drop" not in document.model
    if not is_whole or document.targets > 1 or document.objective["name"] not in _MEAN_OBJECTIVES:
        return False
    steps = np.abs(document.trees[0]["base_weights"])
    rounding = 1e-5 * (1 + abs(document.base_score[0]) * (document.link() == "identity"))
    return bool(steps[0] > rounding + 1e-3 * np.median(steps))
