"""Reads NumPy, pandas and Python values as numbers or category codes."""

import numpy as np

from forest_var.inputs.lazy_pandas import is_column, pandas
from forest_var.trees.schema import CATEGORY_BASE, NONE_CATEGORY, Categories, word_of
from forest_var.types import Array, Features


def as_array(name: str, values: Features) -> Array:
    """Returns an array, or a pandas column as it is. Cells that hold vectors become rows."""
    if type(values) is np.ndarray and values.dtype != object:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        if not is_column(values):
            array = np.asarray(values)
            # NumPy would turn a NaN among a list's strings into the word "nan".
            is_text_list = array.dtype.kind in "US" and not isinstance(values, np.ndarray)
            values = np.asarray(values, object) if is_text_list else array
        if values.dtype == object and values.ndim == 1 and len(values):
            cells = np.asarray(values)
            if np.ndim(cells[0]):
                return np.stack(list(cells))
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    return values


def as_numbers(name: str, values: Features, dtype: type | str) -> np.ndarray:
    """Converts to floats, with NaN for every kind of empty cell."""
    values = as_array(name, values)
    kind = values.dtype.kind
    if kind in "cmM":
        raise TypeError(f"{name} must hold real numbers, got {values.dtype}.")
    if kind in "biuf":
        with np.errstate(over="ignore"):
            if isinstance(values, np.ndarray):
                return values.astype(dtype, copy=False)
            return values.to_numpy(dtype, na_value=np.nan)
    cells = np.array(values, object)
    cells[pandas().isna(cells)] = np.nan
    cells[(cells == "") | (cells == b"")] = np.nan
    try:
        return cells.astype(dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None


def code_of(name: str, value: object, categories: Categories) -> int:
    if (word := word_of(value)) is not None:
        return categories.codes.get(word, 0)
    if value is None:
        return categories.codes.get(NONE_CATEGORY.encode(), categories.missing_code)
    if pandas().isna(value) is True:
        return categories.missing_code
    raise ValueError(f"{name} is categorical, so it must hold strings or integers, got {value!r}.")


def as_codes(name: str, column: Array, categories: Categories) -> np.ndarray:
    try:
        places, values = pandas().factorize(column)
    except TypeError as error:
        raise ValueError(f"{name} must hold one category per cell: {error}.") from None
    # factorize gives empty cells the place -1.
    codes = [code_of(name, value, categories) for value in (*values.tolist(), None, np.nan)]
    if codes[-2] != codes[-1] and column.dtype == object:
        places[[cell is None for cell in column]] = -2
    return (np.array(codes, np.float32) + CATEGORY_BASE)[places]


def group_labels(groups: object, rows: int) -> np.ndarray:
    labels = np.asarray(groups, object)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups must have shape ({rows},), got {labels.shape}.")
    if (is_missing := pandas().isna(labels.ravel())).any():
        raise ValueError(f"groups has no value in row {is_missing.argmax()}.")
    return labels.ravel()
