"""Reads LightGBM's text format. LightGBM's own reader can end the process on a damaged file."""

import dataclasses
import json
import re

import numpy as np

from tf_forest_var.sources.boosters.trees import Tree, Unsupported, bits_set, joined, refuse_task
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.ranking import CategorySplits, ranked, with_missing_range
from tf_forest_var.trees.steps import above

Fields = dict[str, str]
# LightGBM takes all values from minus this to this for 0.
_ZERO = float(np.float32(1e-35))
_NO_MISSING, _ZERO_IS_MISSING = 0, 1
_LINKS = {"poisson": "log", "gamma": "log", "tweedie": "log", "cross_entropy": "logit"}
_PLAIN = ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom")
_WALKED = (
    "split_feature threshold decision_type left_child right_child leaf_value cat_boundaries "
    "cat_threshold"
)
_TASKS = {"binary": "a classifier", "multiclass": "a classifier", "multiclassova": "a classifier"}


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _numbers(fields: Fields, name: str, dtype: type = int) -> np.ndarray:
    return np.array(fields.get(name, "").split(), dtype)


def _read_tree(fields: Fields) -> tuple[Tree, np.ndarray]:
    """Lists the splits and then the leaves. Also returns the columns where 0 is missing."""
    if fields.get("is_linear", "0") != "0":
        raise Unsupported(
            "model has linear leaves (linear_tree), which are not supported. Train it with "
            "linear_tree=False."
        )
    if "default_value" in fields:
        raise Unsupported("model is of an early 2.0 release, which LightGBM no longer reads.")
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
    is_stray = (limit[is_category] < 0) | ~(limit[is_category] < len(ends) - 1)
    if is_stray.any() or np.any(np.diff(np.r_[0, ends, len(words)]) < 0) or np.any(kind >> 4):
        raise ValueError("a split is malformed")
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
    pandas_categories: list[list] | None  # Of each column of that dtype, but not which those are.

    @classmethod
    def parse(cls, text: str) -> "ModelText":
        text = text.replace("\r\n", "\n")
        # Before release 2.2, the feature importances followed the trees directly.
        body, rest = re.split(r"\nend of trees\n|\nfeature importances:\n", text, maxsplit=1)
        header, *trees = map(_fields, body.split("\nTree="))
        if "tree_sizes" in header and len(trees) != len(header["tree_sizes"].split()):
            raise ValueError("some of its trees are missing")
        settings, _, stored = rest.partition("\npandas_categorical:")
        is_whole = settings.rstrip().endswith("\nend of parameters") or not settings.strip()
        if not (stored or is_whole or header.get("version", "v2") == "v2"):
            raise ValueError("it is cut short")
        pairs = re.findall(r"^\[(\w+): (.*)\]$", settings, re.MULTILINE)
        return cls(header, trees, dict(pairs), json.loads(stored or "null"))

    def checked_text(self) -> str:
        """Just the fields that `forest` has checked, which LightGBM can read without crashing."""

        def lines(fields: Fields, names: str) -> str:
            return "".join(f"{name}={fields[name]}\n" for name in names.split() if name in fields)

        columns, objective = len(self.names), self.objective + " sqrt" * (self.link() == "sqrt")
        text = f"tree\nnum_class=1\nlabel_index=0\nmax_feature_idx={columns - 1}\n"
        text += f"feature_names={' '.join(f'f{c}' for c in range(columns))}\n"
        text += f"feature_infos={' '.join(['none'] * columns)}\n"
        text += "" if self.objective == "custom" else f"objective={objective}\n"
        text += "average_output\n" * ("average_output" in self.header)
        for number, tree in enumerate(self.trees):
            sets = max(len(tree.get("cat_boundaries", "").split()) - 1, 0)
            text += f"\nTree={number}\nnum_leaves={len(tree['leaf_value'].split())}\n"
            text += f"num_cat={sets}\n{lines(tree, _WALKED)}\n"
        return text + "\nend of trees\n"

    def by_leaf(self, name: str) -> np.ndarray:
        return np.concatenate([_numbers(tree, name, float) for tree in self.trees])

    @property
    def seen_values(self) -> list[str]:
        """For each column: its range, its categories, or "none" if it had one value."""
        seen = self.header["feature_infos"].split()
        if len(seen) != len(self.names):
            raise ValueError("it has the wrong number of names")
        return seen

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
            raise Unsupported(
                "model was trained in parts, only some with zero_as_missing. Train it with one "
                "value of that setting."
            )
        columns = set(kinds[kinds[:, 1] == 1, 0].tolist())
        forest = with_missing_range(forest, columns, -_ZERO, float(above(_ZERO)))
        if "average_output" not in self.header:
            return forest.summed(0, link)
        if link == "identity":
            return forest
        steps = forest.leaf_values / len(self.trees)
        return dataclasses.replace(forest, leaf_values=steps).summed(0, link)

    def has_offsets(self) -> bool:
        """Without them, the mean of y goes into the first tree, whose shrinkage then reads 1.

        A mean of exactly 0 leaves no such trace, but then the root has nothing to correct either.
        That holds only for a loss of the mean, and for a root that saw every row.
        """
        first, given = self.trees[0], self.parameters
        return (
            self.objective in ("regression", "poisson", "gamma", "tweedie")
            and (given.get("boost_from_average"), given.get("boosting")) == ("1", "gbdt")
            and given.get("bagging_freq") == "0"
            and float(first["shrinkage"]) != 1
            and bool(np.any(abs(_numbers(first, "internal_value", float)[:1]) > 1e-9))
        )
