"""Finds the columns to which a model's lists of pandas categories belong.

LightGBM keeps the lists in the order of their columns, but not the columns' names. Most are its
categorical features. An ordered category is a numerical feature, though, and a column of integers
can be declared categorical. What it saw of each column's values tells them apart.
"""

import re

import numpy as np

from tf_forest_var.sources.boosters.trees import Unsupported
from tf_forest_var.sources.lightgbm.text import ModelText


def _fit(seen: str, is_categorical: bool, count: int) -> float:
    """How well a column's values agree with codes for `count` categories."""
    values = np.array(re.findall(r"[^\[\]:]+", seen.replace("none", "")), float)
    if not len(values):
        return 3 * is_categorical
    if np.any(values != values.round()) or values.min() < -1 or values.max() >= count:
        return -np.inf
    return 3 * is_categorical + (values.max() == count - 1)


def categories_by_column(model: ModelText) -> dict[int, list]:
    lists, seen = model.pandas_categories, model.header["feature_infos"].split()
    declared = set(re.findall(r"\d+", model.parameters.get("categorical_feature", "")))
    is_categorical = [str(c) in declared or s[0] not in "[n" for c, s in enumerate(seen)]
    # For each number of lists placed so far: the best score, and up to two ways to get it.
    best: list[tuple[float, list[tuple[int, ...]]]] = [(0, [()])]
    best += [(-np.inf, []) for _ in lists]
    for column, values in enumerate(seen):
        for placed in reversed(range(min(len(lists), column + 1))):
            score = best[placed][0] + _fit(values, is_categorical[column], len(lists[placed]))
            so_far, known = best[placed + 1]
            if score >= so_far and score > -np.inf:
                ways = [(*way, column) for way in best[placed][1]]
                best[placed + 1] = score, (known + ways if score == so_far else ways)[:2]
    ways = best[-1][1]
    if not ways:
        raise ValueError("its pandas categories fit none of its columns")
    # It makes no difference among columns that had one value, and so are in no split.
    first, last = (
        {c: n for n, c in enumerate(w) if seen[c] != "none"} for w in (ways[0], ways[-1])
    )
    if first != last:
        names = [
            model.names[column] for column in sorted({c for c, _ in first.items() ^ last.items()})
        ]
        raise Unsupported(
            f"model does not show which of the columns {names} were pandas categories. Train it "
            "with all columns of that dtype, and no others, as its categorical_feature."
        )
    return dict(zip(ways[0], lists, strict=True))
