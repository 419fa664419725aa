"""Splits rows into folds that share no group."""

import numbers
import warnings
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from forest_var import checks
from tf_forest_var.data.rows import Rows
from tf_forest_var.util import randomness

type Fold = tuple[np.ndarray, np.ndarray]  # The rows to train on, and those to predict.
DEFAULT_FOLDS = 5


class Splitter(Protocol):
    def split(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> Iterable[Fold]: ...


type Folds = int | Splitter | Iterable[Fold]


def fold_numbers(count: int, groups: np.ndarray) -> np.ndarray:
    """Deals out shuffled groups, so that the folds have about as many rows each."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    order = randomness.generator().permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), int)
    # Largest first, and there and back, which evens out groups of very different sizes.
    order = order[np.argsort(-sizes[order], kind="stable")]
    turn = np.arange(len(sizes)) % (2 * count)
    fold_of_group[order] = np.minimum(turn, 2 * count - 1 - turn)
    return fold_of_group[groups]


def random_folds(count: int, rows: int, groups: np.ndarray | None) -> list[Fold]:
    fold = fold_numbers(count, np.arange(rows) if groups is None else groups)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def _indices(given: object, rows: int) -> np.ndarray:
    indices = np.asarray(given)
    if indices.dtype == bool and indices.shape == (rows,):
        indices = np.flatnonzero(indices)
    is_valid = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices)
    if not is_valid or indices.min() < 0 or indices.max() >= rows:
        raise ValueError(f"cv must give row numbers from 0 to {rows - 1}, got {given!r}.")
    return indices


def _checked(fold: object, rows: int, groups: np.ndarray | None) -> Fold:
    if not isinstance(fold, tuple | list) or len(fold) != 2:
        raise TypeError(f"cv must give pairs of training and test rows, got {fold!r}.")
    train, test = (_indices(part, rows) for part in fold)
    if len(shared := np.intersect1d(train, test)):
        raise ValueError(f"cv has row {shared[0]} among both the training and test rows of a fold.")
    if groups is None:
        return train, test
    kept = train[~np.isin(groups[train], groups[test])]
    if 3 * len(kept) < len(train):
        raise ValueError(
            "cv puts most groups, or copies of a row, on both sides of a fold, which would make "
            "the intervals too narrow. As cv, pass a splitter such as GroupKFold, or a number of "
            "folds. If the rows are in fact independent, pass groups=np.arange(len(x))."
        )
    return kept, test


def folds_for_booster(rows: int) -> int:
    """On few rows, a booster is much worse for lacking a fifth of them, and is quick to refit."""
    return int(np.clip(20_000 // rows, DEFAULT_FOLDS, 20))


def folds_of(cv: Folds, rows: Rows, groups: np.ndarray | None) -> list[Fold]:
    if isinstance(cv, numbers.Number):
        count = checks.whole_number("cv", cv, at_least=2)
        if len(folds := random_folds(count, len(rows), groups)) < 2:
            raise ValueError("x has only one distinct row, so it cannot be split into folds.")
        return folds
    if hasattr(cv, "split") and not isinstance(cv, str | bytes):
        y = rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y
        with warnings.catch_warnings():
            # Splitters that take no groups warn of them; `_checked` keeps their groups apart.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            cv = list(cv.split(rows.x, y, groups))
    if isinstance(cv, str | bytes) or not isinstance(cv, Iterable):
        raise TypeError(f"cv must be a number of folds, a splitter or pairs of rows, got {cv!r}.")
    if not (folds := [_checked(fold, len(rows), groups) for fold in cv]):
        raise ValueError("cv gives no folds.")
    return folds
