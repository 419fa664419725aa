"""Reads the document in which XGBoost saves a model."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import cast

import numpy as np
import scipy.special

from forest_var import limits
from forest_var.trees.aggregation import LEAST_EXPECTILE_GAP
from tf_forest_var.sources.boosters.trees import Unsupported, joined, refuse_task
from tf_forest_var.sources.xgboost import ubjson
from tf_forest_var.sources.xgboost.trees import checked_tree, read_tree
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.ranking import CategorySplits, ranked, with_missing_range
from tf_forest_var.trees.steps import above

_LINKS = {"count:poisson": "log", "reg:gamma": "log", "reg:tweedie": "log", "reg:logistic": "logit"}
_PLAIN = (
    "squarederror",
    "linear",
    "squaredlogerror",
    "pseudohubererror",
    "absoluteerror",
    "quantileerror",
    "expectileerror",
)
_TASKS = {"binary": "a classifier", "multi": "a classifier", "rank": "a ranking model"}
_OF_SEVERAL_LEVELS = ("reg:quantileerror", "reg:expectileerror")
_INTEGER_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))


class Document:
    def __init__(self, content: bytes, stop_at_best: bool | None, missing: float | None) -> None:
        """By default it stops at the best iteration if a scikit-learn wrapper saved it.

        `missing` stands for NaN, even as a category's code.
        """
        whole = (ubjson if content[1:2] in (b"L", b"i", b"U") else json).loads(content)
        self._learner, self.version = whole["learner"], list(map(int, whole["version"]))
        self.reader_version = self.version  # Of the XGBoost whose predictions are to be matched.
        self.objective: dict = self._learner["objective"]
        self.parameters: dict[str, str] = self._learner["learner_model_param"]
        self.booster: dict = self._learner["gradient_booster"]
        if self.booster["name"] == "gblinear":
            raise Unsupported("model is linear (gblinear), and has no trees.")
        # The weights of dropout lie beside the model before release 3.4, and in it since.
        self.model = self.booster | self.booster.get("gbtree", self.booster)["model"]
        self.targets = int(self.parameters.get("num_target", 1))
        self.columns = int(self.parameters["num_feature"])
        limits.check_limit("features", self.columns, limits.MAX_COLUMNS)
        trees, attributes = self.model["trees"], self._learner.get("attributes", {})
        counts = self.model["gbtree_model_param"]
        if len(trees) != int(counts["num_trees"]):
            raise ValueError("some of its trees are missing")
        # Before release 2.0, a wrapper kept its arguments here.
        wrapper = json.loads(attributes.get("scikit_learn", "{}"))
        stated = wrapper.get("missing") if missing is None else missing
        self.missing = np.nan if stated is None else float(np.float32(stated))
        self.parallel_trees = int(
            counts.get("num_parallel_tree") or wrapper.get("num_parallel_tree") or 1
        )
        step = self.parallel_trees * self.targets
        ends = self.model.get("iteration_indptr", range(0, len(trees) + 1, step))
        self.rounds = len(ends) - 1
        if "scikit_learn" in attributes if stop_at_best is None else stop_at_best:
            self.rounds = min(self.rounds, int(attributes.get("best_iteration", self.rounds)) + 1)
        self.trees: list[dict] = trees[: ends[self.rounds]]
        self._forest: Forest | None = None

    def checked_json(self) -> bytes:
        """The trees that count, with just what `forest` has checked, for XGBoost to read."""
        count = len(self.trees)
        model = {
            "gbtree_model_param": {"num_trees": str(count), "num_parallel_tree": "1"},
            "iteration_indptr": [0, count],
            "tree_info": [int(target) for target in self.model["tree_info"][:count]],
            "trees": [checked_tree(tree, n, self.columns) for n, tree in enumerate(self.trees)],
        }
        booster = {"name": "gbtree", "model": model}
        if "weight_drop" in self.model:
            weights = np.array(self.model["weight_drop"][:count], float)
            booster = {"name": "dart", "gbtree": booster, "weight_drop": weights}
        sizes = {"num_feature": self.columns, "num_target": self.targets, "num_class": 0}
        learner = {
            "attributes": {},
            "gradient_booster": booster,
            "learner_model_param": {k: str(v) for k, v in sizes.items()}
            | {"base_score": self.parameters["base_score"]},
            "objective": self.objective,
        }
        whole = {"learner": learner, "version": max(self.version, [2, 0, 0])}
        return json.dumps(whole, default=np.ndarray.tolist).encode()

    @property
    def shares_target(self) -> bool:
        return self.targets > 1 and self.objective["name"] in _OF_SEVERAL_LEVELS

    @property
    def names(self) -> list[str]:
        names = list(self._learner.get("feature_names", ()))
        if len(names) not in (0, self.columns):
            raise ValueError("it has the wrong number of names")
        return names

    @property
    def categorical(self) -> list[int]:
        return [c for c, kind in enumerate(self._learner.get("feature_types", ())) if kind == "c"]

    def categories(self) -> dict[int, Sequence]:
        """The names of the categories, in those columns for which XGBoost has kept them."""
        found: dict[int, Sequence] = {}
        for column, stored in enumerate(self.model.get("cats", {}).get("enc", ())):
            if "offsets" not in stored:
                # UBJSON has signed integers only, so unsigned ones come as their bit patterns.
                values, dtype = stored["values"], _INTEGER_TYPES[stored["type"]]
                patterns = np.array([int(v) % 2**64 for v in values], "u8")
                found[column] = cast(Sequence, patterns.astype(dtype))
                continue
            text = np.asarray(stored["values"]).astype(np.uint8).tobytes()
            # Before release 3.4, XGBoost counts characters but stores bytes, which garbles them.
            if len(stored["offsets"]) and (text.isascii() or self.version >= [3, 4]):
                found[column] = [
                    text[a:b].decode() for a, b in itertools.pairwise(stored["offsets"])
                ]
        return found

    def link(self) -> str:
        name = self.objective["name"]
        if self.shares_target and name == "reg:expectileerror":
            return "rising"
        if self.shares_target and self.reader_version >= [3, 4]:
            return "sorted"
        if name.removeprefix("reg:") in _PLAIN:
            return "identity"
        if name in _LINKS:
            return _LINKS[name]
        raise refuse_task(f"{_TASKS.get(name.split(':')[0], 'made')} with the objective {name!r}")

    @property
    def base_score(self) -> np.ndarray:
        return np.array(self.parameters["base_score"].strip("[]").split(","), "f4").astype(float)

    def _start(self, link: str) -> np.ndarray:
        """The score before the first tree."""
        base = np.broadcast_to(self.base_score, self.targets)
        if link == "rising":
            gaps = np.maximum(np.diff(base) - LEAST_EXPECTILE_GAP, LEAST_EXPECTILE_GAP)
            return np.append(base[0], gaps + np.log(-np.expm1(-gaps)))
        return {"log": np.log, "logit": scipy.special.logit}.get(link, np.asarray)(base)

    def _steps(self) -> Forest:
        """The trees, each with what it adds to the score."""
        nodes = sum(len(tree["left_children"]) for tree in self.trees)
        limits.check_limit("nodes x targets", nodes * self.targets, 2 * limits.MAX_LEAF_CELLS)
        weights, targets = self.model.get("weight_drop", np.ones(len(self.trees))), self.targets
        trees = [
            read_tree(tree, self.model["tree_info"][number], targets, float(weights[number]))
            for number, tree in enumerate(self.trees)
        ]
        forest, members = joined(trees, self.columns)
        if self.categorical or members or not np.isnan(self.missing):
            forest = ranked(forest, CategorySplits(members, True))
        if np.isnan(self.missing):
            return forest
        columns = set(range(self.columns))
        return with_missing_range(forest, columns, self.missing, float(above(self.missing)))

    def forest(self) -> Forest:
        link = self.link()
        steps = self._forest = self._forest or self._steps()
        booster = steps.summed(self._start(link), link)
        # One round of parallel trees is XGBoost's random forest.
        if self.rounds == 1 < self.parallel_trees and self.targets == 1 and link == "identity":
            return dataclasses.replace(booster, aggregation=steps.aggregation)
        return booster
