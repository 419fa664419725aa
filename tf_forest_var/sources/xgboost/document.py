"""Reads the document in which XGBoost saves a model."""

import dataclasses
import itertools
import json
from collections.abc import Mapping

import numpy as np
import scipy.special

from tf_forest_var.core import limits
from tf_forest_var.core.forest import Forest
from tf_forest_var.core.ranking import CategorySplits, ranked, with_missing_range
from tf_forest_var.core.steps import above
from tf_forest_var.sources.boosters.trees import Tree, Unsupported, joined, refuse_task
from tf_forest_var.sources.xgboost import ubjson

_LINKS = {"count:poisson": "log", "reg:gamma": "log", "reg:tweedie": "log", "reg:logistic": "logit"}
_PLAIN = (
    "squarederror",
    "linear",
    "squaredlogerror",
    "pseudohubererror",
    "absoluteerror",
    "quantileerror",
)
_TASKS = {"binary": "a classifier", "multi": "a classifier", "rank": "a ranking model"}
_DELETED = 2**31 - 1  # The column of a node that pruning has cut off.


def _read_tree(tree: Mapping, target: int, targets: int, weight: float) -> Tree:
    children = np.c_[tree["left_children"], tree["right_children"]]
    column, condition = np.array(tree["split_indices"]), np.array(tree["split_conditions"], "f4")
    values = np.zeros((len(column), targets))
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        values[:] = np.reshape(tree["base_weights"], values.shape)
        if "leaf_weights" in tree:  # A leaf's second child is its place among them.
            is_leaf = children[:, 0] < 0
            values[is_leaf] = np.reshape(tree["leaf_weights"], (-1, targets))[children[is_leaf, 1]]
    else:
        values[:, target] = condition
    is_kept = column != _DELETED
    number = np.append(is_kept.cumsum() - 1, -1)
    sets = (tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    return Tree(
        number[np.where(children[:, :1] < 0, -1, children)][is_kept],
        column[is_kept],
        condition[is_kept],
        (np.array(tree["default_left"]) == 0)[is_kept],
        weight * values[is_kept].astype(np.float32).astype(float),
        np.array(tree.get("sum_hessian", 0 * column))[is_kept],
        {
            int(number[node]): np.array(tree["categories"][start : start + size], int)
            for node, start, size in zip(*sets, strict=True)
            if is_kept[node] and children[node, 0] >= 0
        },
    )


class Document:
    def __init__(self, content: bytes, stop_at_best: bool | None) -> None:
        """By default it stops at the best iteration if a scikit-learn wrapper saved it."""
        whole = (ubjson if content[1:2] in (b"L", b"i", b"U") else json).loads(content)
        self._learner, self.version = whole["learner"], list(whole["version"])
        self.objective: dict = self._learner["objective"]
        self.parameters: dict[str, str] = self._learner["learner_model_param"]
        self.booster: dict = self._learner["gradient_booster"]
        if self.booster["name"] == "gblinear":
            raise Unsupported("model is linear (gblinear), and has no trees.")
        self._model = self.booster.get("gbtree", self.booster)["model"]
        self.targets = int(self.parameters.get("num_target", 1))
        self.columns = int(self.parameters["num_feature"])
        limits.check_limit("features", self.columns, limits.MAX_COLUMNS)
        self.parallel_trees = int(self._model["gbtree_model_param"].get("num_parallel_tree", 1))
        trees, attributes = self._model["trees"], self._learner.get("attributes", {})
        if len(trees) != int(self._model["gbtree_model_param"]["num_trees"]):
            raise ValueError("some of its trees are missing")
        step = self.parallel_trees * self.targets
        ends = self._model.get("iteration_indptr", range(0, len(trees) + 1, step))
        self.rounds = len(ends) - 1
        if "scikit_learn" in attributes if stop_at_best is None else stop_at_best:
            self.rounds = min(self.rounds, int(attributes.get("best_iteration", self.rounds)) + 1)
        self.trees: list[dict] = trees[: ends[self.rounds]]

    @property
    def names(self) -> list[str]:
        names = list(self._learner.get("feature_names", ()))
        if len(names) not in (0, self.columns):
            raise ValueError("it has the wrong number of names")
        return names

    @property
    def categorical(self) -> list[int]:
        return [c for c, kind in enumerate(self._learner.get("feature_types", ())) if kind == "c"]

    def categories(self) -> dict[int, list]:
        """The names of the categories, in those columns for which XGBoost has kept them."""
        found: dict[int, list] = {}
        for column, stored in enumerate(self._model.get("cats", {}).get("enc", ())):
            if "offsets" not in stored:
                found[column] = np.asarray(stored["values"]).tolist()
                continue
            text = np.asarray(stored["values"]).astype(np.uint8).tobytes()
            # XGBoost counts characters but stores bytes, which garbles all other text.
            if len(stored["offsets"]) and text.isascii():
                found[column] = [text[a:b] for a, b in itertools.pairwise(stored["offsets"])]
        return found

    def link(self) -> str:
        name = self.objective["name"]
        if name.removeprefix("reg:") in _PLAIN:
            return "identity"
        if name in _LINKS:
            return _LINKS[name]
        raise refuse_task(f"{_TASKS.get(name.split(':')[0], 'made')} with the objective {name!r}")

    @property
    def base_score(self) -> np.ndarray:
        return np.array(self.parameters["base_score"].strip("[]").split(","), "f4").astype(float)

    def forest(self, missing: float) -> Forest:
        """`missing` stands for NaN, even as a category's code."""
        link = self.link()
        nodes = sum(len(tree["left_children"]) for tree in self.trees)
        limits.check_limit("nodes x targets", nodes * self.targets, 2 * limits.MAX_LEAF_CELLS)
        weights = self.booster.get("weight_drop", np.ones(len(self.trees)))
        trees = [
            _read_tree(tree, self._model["tree_info"][number], self.targets, float(weights[number]))
            for number, tree in enumerate(self.trees)
        ]
        forest, members = joined(trees, self.columns)
        if self.categorical or members or not np.isnan(missing):
            forest = ranked(forest, CategorySplits(members, True))
        if not np.isnan(missing := float(np.float32(missing))):
            columns = set(range(self.columns))
            forest = with_missing_range(forest, columns, missing, float(above(missing)))
        to_score = {"identity": np.asarray, "log": np.log, "logit": scipy.special.logit}[link]
        booster = forest.summed(to_score(self.base_score), link)
        # One round of parallel trees is XGBoost's random forest.
        if self.rounds == 1 < self.parallel_trees and self.targets == 1 and link == "identity":
            return dataclasses.replace(booster, aggregation=forest.aggregation)
        return booster
