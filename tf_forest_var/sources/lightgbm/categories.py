"""Finds the columns to which a model's lists of pandas categories belong.

LightGBM keeps the lists in the order of their columns, but not the columns' names. Most are its
categorical features. An ordered category is a numerical feature, though, and a column of integers
can be declared categorical. What it saw of each column's values often tells them apart, and the
dtypes of the user's table settle the rest.
"""

import re

import numpy as np

from forest_var.trees.schema import Dtypes
from tf_forest_var.sources.lightgbm.text import ModelText

_SHOWN_BY_DTYPE = 1 << 20  # Outweighs all that the model's own record suggests.


def _fit(seen: str, is_categorical: bool, count: int) -> float:
    """How well a column's values agree with codes for `count` categories."""
    values = np.array(re.findall(r"[^\[\]:]+", seen.replace("none", "")), float)
    if not len(values):
        return is_categorical
    if np.any(values != values.round()) or values.min() < -1 or values.max() >= count:
        return -np.inf
    return is_categorical + int(values.max() == count - 1)


def _is_shown(dtype: str | tuple, categories: list) -> bool:
    if isinstance(dtype, str):
        return dtype == "object" and any(isinstance(category, str) for category in categories)
    return not set(dtype).isdisjoint(categories)


def categories_by_column(model: ModelText, dtypes: Dtypes) -> tuple[dict[int, list], list[str]]:
    """Also returns the names of the columns that are left in doubt."""
    lists, seen = model.pandas_categories or [], model.seen_values
    declared = set(re.findall(r"\d+", model.parameters.get("categorical_feature", "")))
    is_categorical = [str(c) in declared or s[0] not in "[n" for c, s in enumerate(seen)]
    # For each number of lists placed so far: the best score, and up to two ways to get it.
    best: list[tuple[float, list[tuple[int, ...]]]] = [(0, [()])]
    best += [(-np.inf, []) for _ in lists]
    for column, values in enumerate(seen):
        first = max(0, len(lists) - len(seen) + column)  # The later lists need a column each.
        for placed in reversed(range(first, min(len(lists), column + 1))):
            score = best[placed][0] + _fit(values, is_categorical[column], len(lists[placed]))
            score += _SHOWN_BY_DTYPE * bool(dtypes and _is_shown(dtypes[column], lists[placed]))
            so_far, known = best[placed + 1]
            if score >= so_far and score > -np.inf:
                ways = [(*way, column) for way in best[placed][1]]
                best[placed + 1] = score, (known + ways if score == so_far else ways)[:2]
    ways = best[-1][1]
    if not ways:
        raise ValueError("its pandas categories fit none of its columns")
    # It makes no difference among columns that had one value, and so are in no split.
    one, other = ({c: n for n, c in enumerate(w) if seen[c] != "none"} for w in (ways[0], ways[-1]))
    doubtful = sorted({column for column, _ in one.items() ^ other.items()})
    return dict(zip(ways[0], lists, strict=True)), [model.names[column] for column in doubtful]
