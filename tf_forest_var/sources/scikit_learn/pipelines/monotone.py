"""Carries needs back through steps that map each column by a function that never falls."""

import collections
from collections.abc import Callable

import numpy as np
import sklearn
from sklearn import base, preprocessing

from forest_var.trees.step_table import REFUSED, from_ordered, ordered
from tf_forest_var.sources.scikit_learn.pipelines.needs import Needs, as_steps
from tf_forest_var.sources.scikit_learn.unwrapping import on_arrays
from tf_forest_var.trees.steps import Steps

TRANSFORMERS = (
    *(preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler),
    *(preprocessing.RobustScaler, preprocessing.PowerTransformer, preprocessing.Binarizer),
    preprocessing.QuantileTransformer,
)
# Rising functions, and the least number for which each is defined.
FUNCTIONS = {np.log: 0.0, np.log2: 0.0, np.log10: 0.0, np.log1p: -1.0, np.sqrt: 0.0}
FUNCTIONS |= dict.fromkeys([np.exp, np.expm1, np.cbrt, np.arcsinh, np.arctan, np.tanh], -np.inf)
_CELLS_PER_PASS = 1 << 21


def _first_to_reach(
    transform: Callable[[np.ndarray], np.ndarray], goals: np.ndarray, lowest: float, dtype: type
) -> np.ndarray:
    """Bisects through the step itself, so that its own rounding decides. NaN where none does."""
    first, last = ordered(np.array([max(lowest, np.finfo(dtype).min), np.finfo(dtype).max], dtype))
    low, high = np.full(goals.shape, first, np.int64), np.full(goals.shape, int(last) + 1, np.int64)
    for _ in range(8 * np.dtype(dtype).itemsize):
        middle = np.minimum((low >> 1) + (high >> 1) + (low & high & 1), last)
        reaches = transform(from_ordered(middle, dtype)) >= goals
        low, high = np.where(reaches, low, middle + 1), np.where(reaches, middle, high)
    found = np.where(high == first, lowest, from_ordered(np.minimum(high, last), dtype))
    return np.where(high > last, np.nan, found)


def pulled_back(step: base.BaseEstimator, needs: Needs, columns: int, dtype: type) -> Needs:
    """`dtype` is the one in which the step computes."""
    if isinstance(step, preprocessing.FunctionTransformer):
        transform, lowest, outside = step.func, FUNCTIONS[step.func], None
    else:
        is_box_cox = getattr(step, "method", None) == "box-cox"
        lowest = float(np.finfo(dtype).smallest_subnormal) if is_box_cox else -np.inf
        transform, outside = on_arrays(step).transform, REFUSED

    functions = [as_steps(function) for _, function in needs]
    of_column = collections.defaultdict(list)
    for function in functions:
        of_column[function.column].append(function.edges)
    edges = {column: np.unique(np.concatenate(parts)) for column, parts in of_column.items()}
    longest, rows = max(map(len, edges.values()), default=0), max(_CELLS_PER_PASS // columns, 1)
    found: dict[int, list[np.ndarray]] = {column: [np.empty(0)] for column in edges}
    with np.errstate(all="ignore"), sklearn.config_context(assume_finite=True):
        for start in range(0, longest, rows):
            goals = np.zeros((min(rows, longest - start), columns))
            parts = {column: own[start : start + rows] for column, own in edges.items()}
            for column, part in parts.items():
                goals[: len(part), column] = part
            reached = _first_to_reach(transform, goals, lowest, dtype)
            for column, part in parts.items():
                found[column].append(reached[: len(part), column])

    def before(function: Steps) -> Steps:
        places = edges[function.column].searchsorted(function.edges)
        moved = np.concatenate(found[function.column])[places]
        # Rounding can make a function fall by a last digit.
        moved = np.maximum.accumulate(moved[~np.isnan(moved)])
        missing = REFUSED if isinstance(step, preprocessing.Binarizer) else function.missing
        result = Steps(function.column, moved, function.values[: len(moved) + 1], missing)
        if lowest > -np.inf:
            result = result.with_range(-np.inf, lowest, outside or function.missing)
        return result.after_rounding_to(dtype)

    return [(key, before(function)) for (key, _), function in zip(needs, functions, strict=True)]
