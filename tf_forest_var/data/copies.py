"""Finds copies of a row, as oversampling or a join makes them, by their features.

Rows are copies if they agree in all features more often than chance explains, whatever their y. So
are those that agree in all but one or two, if those columns hardly move y. If they do, the rows are
a design, such as one mixture that was measured at several ages, and new rows will be like them.
"""

import collections
import itertools

import numpy as np
import pandas as pd

from tf_forest_var.data.repeats import chance_of_features, chance_of_y, multiplicity
from tf_forest_var.data.rows import Rows
from tf_forest_var.util import randomness
from tf_forest_var.wrappers.tensors import row_hashes

# Real tables have a few repeats, which new rows will have too. Were they copies after all, so few
# would cost a 90% interval less than a point of its coverage.
NEGLIGIBLE_SHARE = 0.08
# Real columns are related, so rows repeat by chance more often than shuffled ones do.
_CORRELATION = 3
# Rows that share their features with more of the table than this are a level of some factor.
_LARGEST_SHARE = 1 / 20
# A column that most pairs of rows agree in shows too few near misses to estimate anything.
_MOST_AGREEMENT = 0.8
_COLUMNS_TO_TRY = 12
# How far y may differ between near copies, as a share of how far it differs between any two rows.
# Designs and timetables have from 0.6 up.
_MOST_CHANGE_OF_Y = 0.4
_BLOCKS = 6
_PAIRS_TO_COMPARE = 512
_CANDIDATES = 3


def _likely_to_vary(x: np.ndarray) -> list[tuple[int, ...]]:
    """The sets of up to two columns in which nearly equal rows differ most often.

    Such rows agree in all but two blocks of columns, so hashing finds them without trying all sets.
    """
    blocks = [
        row_hashes(x[:, at::_BLOCKS]) * (2 * at + 1) for at in range(min(_BLOCKS, x.shape[1]))
    ]
    whole, found = np.sum(blocks, axis=0), collections.Counter[tuple[int, ...]]()
    for left_out in itertools.combinations(blocks, min(2, len(blocks) - 1)):
        bucket, keys = pd.factorize(whole - sum(left_out))
        if 2 * (len(x) - len(keys)) < NEGLIGIBLE_SHARE * len(x):
            continue
        last = np.empty(len(keys), int)
        last[bucket] = np.arange(len(x))
        others = np.flatnonzero(last[bucket] != np.arange(len(x)))
        some = others[:: -(-len(others) // _PAIRS_TO_COMPARE)]
        bits = f"i{x.itemsize}"
        for differs in x[some].view(bits) != x[last[bucket[some]]].view(bits):
            if differs.sum() <= 2:
                found[tuple(np.flatnonzero(differs).tolist())] += len(others) // len(some)
    return list({(): 0, **dict(found.most_common(_CANDIDATES))}) if found else []


def _near_misses_explain(x: np.ndarray, keys: np.ndarray, is_rare: np.ndarray) -> bool:
    """Whether related columns, and not copying, make these rows repeat.

    Of the pairs that agree in all other columns, chance makes the same share agree in one more
    column as of all pairs. So those that miss it tell how many full matches are chance.
    """
    sizes, same_x = multiplicity(keys)[is_rare], multiplicity(row_hashes(x))[is_rare]
    share_of_y = np.mean(sizes - 1) / np.mean(same_x - 1)  # Where the keys include it.
    agreement = [np.mean(multiplicity(column)) / len(x) for column in x[:, :1000].T]
    varied = np.flatnonzero(np.less(agreement, _MOST_AGREEMENT) & (x.shape[1] > 1))
    for column in varied[:: 1 + len(varied) // _COLUMNS_TO_TRY]:
        misses = multiplicity(row_hashes(np.delete(x, column, axis=1)))[is_rare] - same_x
        by_chance = share_of_y * misses * agreement[column] / (1 - agreement[column])
        if np.sum(by_chance / sizes) > np.sum(1 - 1 / sizes) / 2:
            return True
    return False


def _copies(x: np.ndarray, keys: np.ndarray, chance: np.ndarray, largest: float) -> np.ndarray:
    """Marks the rows that are copies. None is, unless many more repeat than chance explains."""
    rows, sizes = len(keys), multiplicity(keys)
    is_rare = ((rows - 1) * chance < 1) & (sizes <= largest)
    is_copy = is_rare & (sizes > 1)
    by_chance = np.sum(-np.expm1(-_CORRELATION * (rows - 1) * chance[is_rare]))
    are_many = is_copy.sum() - by_chance >= NEGLIGIBLE_SHARE * rows + 3 * np.sqrt(by_chance)
    return is_copy & (are_many and not _near_misses_explain(x, keys, is_rare))


def _y_hardly_changes(y: np.ndarray, keys: np.ndarray) -> bool:
    shuffled = randomness.generator().permutation(len(y))
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    steps, is_within = abs(np.diff(y[order], axis=0)), np.diff(keys[order]) == 0
    anywhere = abs(np.diff(y[shuffled], axis=0)).mean(axis=0)
    return bool(np.any(steps[is_within].mean(axis=0) <= _MOST_CHANGE_OF_Y * anywhere))


def groups_of_copies(rows: Rows) -> np.ndarray | None:
    """Numbers the rows so that copies share a number, or gives None if hardly any are copies."""
    x, groupings = rows.x, []
    for varying in _likely_to_vary(x):
        if not (kept := np.delete(x, varying, axis=1)).size:
            continue
        keys, chance = row_hashes(kept), chance_of_features(kept)
        is_copy = _copies(kept, keys, chance, _LARGEST_SHARE * len(x))
        if not is_copy.any():  # Where the features alone are too coarse to tell, an equal y can.
            keys = keys ^ row_hashes(rows.y)
            is_copy = _copies(kept, keys, chance * chance_of_y(kept, rows.y), len(x))
        groups = pd.factorize(np.where(is_copy, keys, np.arange(len(x))))[0]
        if is_copy.any() and (not varying or _y_hardly_changes(rows.y, groups)):
            groupings.append(groups)
    return min(groupings, key=np.max, default=None)
