"""Carries needs back through imputers, bins and encoders, by what each gives for its few cases."""

import dataclasses
import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import base, impute, preprocessing

from forest_var.trees.step_table import REFUSED
from tf_forest_var.sources.scikit_learn.pipelines.needs import (
    UNUSED,
    Function,
    Lookup,
    Needs,
    as_steps,
    at,
    constant,
    of_categories,
)
from tf_forest_var.sources.scikit_learn.unwrapping import on_arrays
from tf_forest_var.trees.steps import Steps, above

_UNSEEN = "\0unseen"


def _origins(step: base.BaseEstimator) -> tuple[np.ndarray, list[str]]:
    """The input column behind each output, as its name shows, and what comes before that."""
    names = step.get_feature_names_out([f"\0{column}\0" for column in range(step.n_features_in_)])
    parts = [name.split("\0") for name in names]
    return np.array([int(part[1]) for part in parts]), [part[0] for part in parts]


def _tabulated(
    step: base.BaseEstimator, cases: Sequence[Sequence | np.ndarray], needs: Needs
) -> list[list[tuple[int, np.ndarray]]]:
    """For each input column, the needs that it feeds, with their values for each of its cases.

    Each output follows from one input, so one call of the step serves all columns.
    """
    rows = np.empty((max(map(len, cases)), len(cases)), object)
    for column, cells in enumerate(cases):
        rows[:, column], rows[: len(cells), column] = cells[0], cells
    outputs, origins = scipy.sparse.csc_array(step.transform(rows)), _origins(step)[0]
    found: list[list[tuple[int, np.ndarray]]] = [[] for _ in cases]
    for key, function in needs:
        if key >= 0:
            stored, dense = slice(*outputs.indptr[function.column :][:2]), np.zeros(len(rows))
            dense[outputs.indices[stored]] = outputs.data[stored]
            column = origins[function.column]
            found[column].append((key, as_steps(function)(dense[: len(cases[column])])))
    return found


def _is_exact_number(category: object) -> bool:
    return isinstance(category, numbers.Real | np.bool_) and float(category) == category


def _cases(categories: np.ndarray) -> tuple[list, list]:
    """An encoder's categories. Then a new one, NaN and None, which are new unless it saw them."""
    is_empty = pd.isna(categories)
    known, empty = categories[~is_empty].tolist(), categories[is_empty].tolist()
    is_text = any(isinstance(category, str | bytes) for category in known)
    if not is_text and (odd := [c for c in known if not _is_exact_number(c)]):
        raise ValueError(
            f"model encodes the category {odd[0]!r}, which is neither text nor a number that "
            "float64 holds exactly. Train it on that column's astype(str)."
        )
    unseen = _UNSEEN if is_text else 2 * max(map(abs, known), default=0) + 1
    nan = next((cell for cell in empty if cell is not None), unseen)
    return known, [unseen, nan, None if any(cell is None for cell in empty) else unseen]


def through_encoder(step: base.BaseEstimator, needs: Needs) -> Needs:
    step = on_arrays(step)
    if isinstance(step, preprocessing.OneHotEncoder):
        step.set_params(sparse_output=True, feature_name_combiner="concat")
    refuses_unseen = getattr(step, "handle_unknown", None) == "error"
    listed, cases, refused = list(map(_cases, step.categories_)), [], []
    for (known, others), own in zip(listed, step.categories_, strict=True):
        refused.append([False] * len(known) + [refuses_unseen and c is others[0] for c in others])
        cases.append(np.array(known + others, object))
        cases[-1][refused[-1]] = own[0]
    pulled: Needs = []
    for column, used in enumerate(_tabulated(step, cases, needs)):
        categories, (unseen, nan, none) = listed[column]
        for key, values in [*used, (UNUSED, np.zeros(len(cases[column]), np.float32))]:
            values = np.where(refused[column], np.float32(REFUSED), values)
            of_none = values[-1] if none is None else None
            lookup = Lookup(
                column, categories, values[:-3], values[-3], values[-2], of_none, nan is not unseen
            )
            pulled.append((key, of_categories(lookup)))
    return pulled


def through_bins(step: preprocessing.KBinsDiscretizer, needs: Needs, dtype: type) -> Needs:
    inner_edges = [edges[1:-1].astype(float) for edges in step.bin_edges_]

    def inside(edges: np.ndarray) -> list[float]:
        middles = edges / 2 + np.append(edges[1:], 2 * abs(edges[-1:]) + 1) / 2
        return [*(edges[:1] - 1 - abs(edges[:1])), *middles] or [0.0]

    pulled: Needs = []
    for column, used in enumerate(_tabulated(on_arrays(step), [*map(inside, inner_edges)], needs)):
        for key, values in used:
            steps = Steps(column, inner_edges[column], values, REFUSED)
            pulled.append((key, steps.after_rounding_to(dtype)))
        pulled.append((UNUSED, constant(column)))
    return pulled


def _filled(function: Function, marker: object, value: float) -> Function:
    """Has `value` where the cell is the one that marks a missing value."""
    if pd.isna(marker):  # type: ignore[call-overload]
        if not isinstance(function, Lookup):
            return dataclasses.replace(function, missing=value)
        if marker is None:  # To an imputer, None is not NaN.
            return dataclasses.replace(function, none=value)
        return dataclasses.replace(function, missing=value, knows_nan=True)
    if isinstance(function, Steps) and not isinstance(marker, str):
        start = float(marker)  # type: ignore[arg-type]
        return function.with_range(start, float(above(start)), value)
    if isinstance(function, Steps):
        function = Lookup(
            function.column, [], np.empty(0, "f4"), function.values[0], function.missing
        )
    categories, values = (
        [*function.categories, marker],
        np.append(function.values, np.float32(value)),
    )
    return dataclasses.replace(function, categories=categories, values=values)


def through_imputer(
    step: impute.SimpleImputer | impute.MissingIndicator, needs: Needs, dtype: type
) -> Needs:
    (origins, prefixes), marker = _origins(on_arrays(step)), step.missing_values
    pulled: Needs = [(UNUSED, constant(column)) for column in range(step.n_features_in_)]
    for key, function in needs:
        column = int(origins[function.column])
        if prefixes[function.column]:  # An indicator.
            no, value = at(function, [0, 1])
            function = constant(column, no, no)
        else:
            fill = step.statistics_[column]
            fill = fill if dtype is np.float64 else dtype(fill)
            if isinstance(fill, str) and isinstance(function, Steps):
                function = Lookup(column, [fill], function.values[:1], *[function.values[0]] * 2)
            value = at(function, [fill])[0]
            function = dataclasses.replace(function, column=column)
        pulled.append((key, _filled(function, marker, value)))
    return pulled
