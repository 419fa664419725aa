"""How often rows repeat, how often they would by chance, and the groups that users name."""

import numpy as np
import pandas as pd
import scipy.sparse

from forest_var.inputs.columns import group_labels
from tf_forest_var.wrappers.tensors import row_hashes


def multiplicity(values: np.ndarray) -> np.ndarray:
    """For each value, how often it occurs. NaN counts as one value."""
    places = pd.factorize(values, use_na_sentinel=False)[0]
    return np.bincount(places)[places]


def chance_of_features(x: np.ndarray) -> np.ndarray:
    """The probability of drawing each row again, if each column were shuffled on its own."""
    chance = np.ones(len(x))
    for column in x.T:
        chance *= multiplicity(column) / len(column)
        if chance.max() < 1e-12:
            break
    return chance


def chance_of_y(x: np.ndarray, y: np.ndarray) -> np.ndarray | float:
    """A y that follows from x, as in a price list, repeats whenever x does."""
    of_x, of_y = row_hashes(x), row_hashes(y)
    same_x, same_row = multiplicity(of_x), multiplicity(of_x ^ of_y)
    is_usual = (2 * same_row > same_x)[same_x > 1]
    is_lookup = is_usual.sum() >= 0.9 * len(is_usual)
    return 1.0 if is_lookup else multiplicity(of_y) / len(y)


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
