"""Tells copies of a row from repeats that chance explains."""

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var.data.rows import Rows

# Real tables have a few repeats, which new rows will have too. Were they copies after all, so few
# would cost a 90% interval less than a point of its coverage.
_NEGLIGIBLE_SHARE = 0.08
# Real columns are related, so rows repeat by chance more often than shuffled ones do.
_CORRELATION = 3


def hashes(matrix: np.ndarray) -> np.ndarray:
    """One int64 for each row."""
    return np.asarray(tf.fingerprint(matrix)).view(np.int64)[:, 0]


def multiplicity(values: np.ndarray) -> np.ndarray:
    """For each value, how often it occurs. NaN counts as one value."""
    places = pd.factorize(values, use_na_sentinel=False)[0]
    return np.bincount(places)[places]


def chance_of_row(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The probability of drawing each row again, if each column were shuffled on its own.

    A y that follows from x, as in a price list, repeats whenever x does, so it is no column then.
    """
    of_x, of_y = hashes(x), hashes(y)
    same_x, same_row = multiplicity(of_x), multiplicity(of_x ^ of_y)
    is_usual = (2 * same_row > same_x)[same_x > 1]
    is_lookup = is_usual.sum() >= 0.9 * len(is_usual)
    chance = np.ones(len(x)) if is_lookup else multiplicity(of_y) / len(y)
    for column in x.T:
        chance = chance * multiplicity(column) / len(column)
        if chance.max() < 1e-12:
            break
    return chance


def _without_row_numbers(x: np.ndarray) -> np.ndarray:
    """A column with another whole number in every row would make each copy look distinct."""
    whole = np.flatnonzero(np.all(x[:64] == np.floor(x[:64]), axis=0) & (x[0] != x[-1]))
    unique = [column for column in whole if pd.Index(x[:, column]).is_unique]
    return np.delete(x, unique, axis=1) if 0 < len(unique) < x.shape[1] else x


def groups_of_copies(rows: Rows) -> np.ndarray | None:
    """Numbers the rows so that copies share a number, or gives None if hardly any are copies."""
    x = _without_row_numbers(np.asarray(rows.x))
    keys = hashes(x) ^ hashes(rows.y)
    is_repeated = multiplicity(keys) > 1
    if is_repeated.mean() < _NEGLIGIBLE_SHARE:
        return None
    expected_twins = _CORRELATION * (len(x) - 1) * chance_of_row(x, rows.y)
    is_copy = is_repeated & (expected_twins < _CORRELATION)
    by_chance = -np.expm1(-expected_twins[expected_twins < _CORRELATION])
    if is_copy.sum() - by_chance.sum() < _NEGLIGIBLE_SHARE * len(x) + 3 * np.sqrt(by_chance.sum()):
        return None
    return pd.factorize(np.where(is_copy, keys, np.arange(len(x))))[0]


def group_labels(groups: object, rows: int) -> np.ndarray:
    labels = np.asarray(groups, object)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups must have shape ({rows},), got {labels.shape}.")
    if (is_missing := pd.isna(labels.ravel())).any():
        raise ValueError(f"groups has no value in row {is_missing.argmax()}.")
    return labels.ravel()


def read_groups(groups: object, rows: int) -> np.ndarray | None:
    """Numbers the groups from 0, or gives None if every row is its own."""
    numbers, labels = pd.factorize(group_labels(groups, rows))
    if len(labels) == 1:
        raise ValueError(f"groups must name at least two groups, got only {labels[0]!r}.")
    return numbers if len(labels) < rows else None


def membership(groups: np.ndarray) -> scipy.sparse.csr_array:
    """`[groups, rows]`, with the groups in the order of their numbers."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return scipy.sparse.csr_array(
        (np.ones(len(groups), np.float32), (numbers, np.arange(len(groups))))
    )
