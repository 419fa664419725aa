"""Carries needs back through imputers, bins and encoders, by what each gives for its few cases."""

import dataclasses
import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import base, impute, preprocessing

from tf_forest_var.core.steps import REFUSED, Steps, above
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

_UNSEEN = "\0unseen"


def _origins(step: base.BaseEstimator) -> tuple[np.ndarray, list[str]]:
    """The input column behind each output, as its name shows, and what comes before that."""
    names = step.get_feature_names_out([f"\0{column}\0" for column in range(step.n_features_in_)])
    parts = [name.split("\0") for name in names]
    return np.array([int(part[1]) for part in parts]), [part[0] for part in parts]


def _outputs(
    step: base.BaseEstimator, filler: list, column: int, cells: Sequence | np.ndarray
) -> scipy.sparse.csc_array:
    """What the step gives for rows that differ in one column."""
    rows = np.empty((len(cells), len(filler)), object)
    rows[:], rows[:, column] = filler, cells
    return scipy.sparse.csc_array(step.transform(rows))


def _values(function: Function, outputs: scipy.sparse.csc_array) -> np.ndarray:
    return as_steps(function)(outputs[:, [function.column]].toarray()[:, 0].astype(float))


def _is_exact_number(category: object) -> bool:
    return isinstance(category, numbers.Real | np.bool_) and float(category) == category


def through_encoder(step: base.BaseEstimator, needs: Needs) -> Needs:
    step = on_arrays(step)
    if isinstance(step, preprocessing.OneHotEncoder):
        step.set_params(sparse_output=True, feature_name_combiner="concat")
    origins, filler, pulled = _origins(step)[0], [c[0] for c in step.categories_], []
    refuses_unseen = getattr(step, "handle_unknown", None) == "error"
    for column, all_categories in enumerate(step.categories_):
        is_empty = pd.isna(all_categories)
        categories, empty = all_categories[~is_empty].tolist(), all_categories[is_empty].tolist()
        is_text = any(isinstance(category, str | bytes) for category in categories)
        if not is_text and (odd := [c for c in categories if not _is_exact_number(c)]):
            raise ValueError(
                f"model encodes the category {odd[0]!r}, which is neither text nor a number that "
                "float64 holds exactly. Train it on that column's astype(str)."
            )
        unseen = _UNSEEN if is_text else 2 * max(map(abs, categories), default=0) + 1
        cases = [*categories, unseen, empty[-1] if empty else unseen]
        is_refused = np.array([refuses_unseen and case is unseen for case in cases])
        outputs = _outputs(
            step,
            filler,
            column,
            np.where(is_refused, np.array(filler, object)[column], np.array(cases, object)),
        )
        used = [
            (k, _values(f, outputs)) for k, f in needs if k >= 0 and origins[f.column] == column
        ]
        for key, values in [*used, (UNUSED, np.zeros(len(cases), np.float32))]:
            *known, other, missing = np.where(is_refused, np.float32(REFUSED), values)
            function = of_categories(column, categories, np.array(known), other, missing)
            if isinstance(function, Lookup) and empty == [None]:
                function = dataclasses.replace(function, empty_cell=None)
            pulled.append((key, function))
    return pulled


def through_bins(step: preprocessing.KBinsDiscretizer, needs: Needs, dtype: type) -> Needs:
    step = on_arrays(step)
    origins, filler = _origins(step)[0], [0.0] * step.n_features_in_
    pulled: Needs = []
    for column, all_edges in enumerate(step.bin_edges_):
        edges = all_edges[1:-1].astype(float)
        inside = np.append(
            edges[:1] - 1 - abs(edges[:1]),
            edges / 2 + np.append(edges[1:], 2 * abs(edges[-1:]) + 1) / 2,
        )
        outputs = _outputs(step, filler, column, inside if len(edges) else [0.0])
        for key, function in needs:
            if key >= 0 and origins[function.column] == column:
                steps = Steps(column, edges, _values(function, outputs), REFUSED)
                pulled.append((key, steps.after_rounding_to(dtype)))
        pulled.append((UNUSED, constant(column)))
    return pulled


def _filled(function: Function, marker: object, value: float) -> Function:
    """Has `value` where the cell is the one that marks a missing value."""
    if pd.isna(marker):  # type: ignore[call-overload]
        # NaN does not match None, which an encoder behind the imputer then saw as a category.
        is_passed = isinstance(function, Lookup) and function.empty_cell is None
        if isinstance(function, Lookup) and marker is None:
            return dataclasses.replace(function, missing=value, empty_cell=None)
        return function if is_passed else dataclasses.replace(function, missing=value)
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
