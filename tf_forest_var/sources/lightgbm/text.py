"""Reads LightGBM's text format. LightGBM's own reader can end the process on a damaged file."""

import dataclasses
import json
import re

import numpy as np

from tf_forest_var.core.forest import Forest
from tf_forest_var.core.ranking import CategorySplits, ranked, with_missing_range
from tf_forest_var.core.steps import above
from tf_forest_var.sources.boosters.trees import Tree, Unsupported, bits_set, joined, refuse_task

Fields = dict[str, str]
# LightGBM takes all values from minus this to this for 0.
_ZERO = float(np.float32(1e-35))
_NO_MISSING, _ZERO_IS_MISSING = 0, 1
_LINKS = {"poisson": "log", "gamma": "log", "tweedie": "log", "cross_entropy": "logit"}
_PLAIN = ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom")
_TASKS = {"binary": "a classifier", "multiclass": "a classifier", "multiclassova": "a classifier"}


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _numbers(fields: Fields, name: str, dtype: type = int) -> np.ndarray:
    return np.array(fields.get(name, "").split(), dtype)


def _read_tree(fields: Fields) -> tuple[Tree, np.ndarray]:
    """Lists the splits and then the leaves. Also returns the columns where 0 is missing."""
    if fields.get("is_linear", "0") != "0":
        raise Unsupported("model has linear leaves (linear_tree), which cannot be walked.")
    values, kind = _numbers(fields, "leaf_value", float), _numbers(fields, "decision_type")
    column, limit = _numbers(fields, "split_feature"), _numbers(fields, "threshold", float)
    children = np.c_[_numbers(fields, "left_child"), _numbers(fields, "right_child")]
    is_category, missing_kind = (kind & 1) == 1, kind >> 2 & 3
    zero_is_positive = limit < 0
    threshold = np.where(
        (limit >= -_ZERO) & (limit < _ZERO),
        np.where(zero_is_positive, -_ZERO, above(_ZERO)),
        above(limit),
    )
    missing = np.where(missing_kind == _NO_MISSING, zero_is_positive, (kind & 2) == 0) | is_category
    ends, words = _numbers(fields, "cat_boundaries"), _numbers(fields, "cat_threshold")
    members = {
        node: bits_set(words[ends[int(limit[node])] : ends[int(limit[node]) + 1]])
        for node in np.flatnonzero(is_category).tolist()
    }
    at_splits, at_leaves = np.zeros(len(kind)), np.zeros(len(values), int)
    rows = _numbers(fields, "leaf_count")
    tree = Tree(
        np.vstack(
            [
                np.where(children < 0, len(kind) + ~children, children),
                -1 + np.c_[at_leaves, at_leaves],
            ]
        ),
        np.append(column, at_leaves),
        np.append(threshold, at_leaves),
        np.append(missing, at_leaves),
        np.append(at_splits, values)[:, None],
        np.append(at_splits, rows if len(rows) else at_leaves),
        members,
    )
    return tree, np.c_[column, missing_kind == _ZERO_IS_MISSING][~is_category]


@dataclasses.dataclass(frozen=True)
class ModelText:
    header: Fields
    trees: list[Fields]
    parameters: Fields
    pandas_categories: list[list]  # Of each column of that dtype. It does not say which they are.

    @classmethod
    def parse(cls, text: str) -> "ModelText":
        body, rest = text.replace("\r\n", "\n").split("\nend of trees\n")
        header, *trees = map(_fields, body.split("\nTree="))
        parameters, tail = rest.split("\nend of parameters\n")
        if len(trees) != len(header["tree_sizes"].split()):
            raise ValueError("some of its trees are missing")
        stored = tail.strip().removeprefix("pandas_categorical:")
        pairs = re.findall(r"^\[(\w+): (.*)\]$", parameters, re.MULTILINE)
        return cls(header, trees, dict(pairs), json.loads(stored or "null") or [])

    @property
    def names(self) -> list[str]:
        return self.header["feature_names"].split(" ")

    @property
    def objective(self) -> str:
        return self.header.get("objective", "custom").split()[0]

    def link(self) -> str:
        if self.objective in _PLAIN:
            return "sqrt" if "sqrt" in self.header.get("objective", "").split() else "identity"
        if self.objective in _LINKS:
            return _LINKS[self.objective]
        task = _TASKS.get(self.objective, "a ranking model" if "rank" in self.objective else "made")
        raise refuse_task(f"{task} with the objective {self.objective!r}")

    def forest(self) -> Forest:
        link = self.link()
        if self.header["num_tree_per_iteration"] != "1":
            raise refuse_task("a classifier")
        read = list(map(_read_tree, self.trees))
        forest, members = joined([tree for tree, _ in read], len(self.names))
        # LightGBM rounds a category toward 0.
        splits = CategorySplits(members, False, lambda c: np.where(c == 0, above(-1.0), c))
        forest = ranked(forest, splits)
        kinds = np.unique(np.concatenate([kinds for _, kinds in read]), axis=0)
        if len(np.unique(kinds[:, 0])) < len(kinds):
            raise Unsupported("model was trained in parts, only some with zero_as_missing.")
        columns = set(kinds[kinds[:, 1] == 1, 0].tolist())
        forest = with_missing_range(forest, columns, -_ZERO, float(above(_ZERO)))
        if "average_output" not in self.header:
            return forest.summed(0, link)
        if link == "identity":
            return forest
        steps = forest.leaf_values / len(self.trees)
        return dataclasses.replace(forest, leaf_values=steps).summed(0, link)

    def has_offsets(self) -> bool:
        """Without them, the mean of y goes into the first tree, whose shrinkage then reads 1."""
        first = self.trees[0]
        return (
            self.parameters.get("boost_from_average") == "1"
            and self.parameters.get("boosting") in ("gbdt", "goss")
            and self.objective != "custom"
            and float(first["shrinkage"]) != 1
            # A mean of exactly 0 leaves no trace either.
            and bool(_numbers(first, "internal_value", float)[:1].any())
        )
