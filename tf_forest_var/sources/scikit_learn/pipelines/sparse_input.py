"""Follows the absent cells of a sparse matrix through a pipeline, for trees that miss them.

XGBoost takes an absent cell for a missing value, and a stored 0 for a number. Which cells a step
stores is its own affair, so the fitted steps are asked.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from sklearn import pipeline

from forest_var.trees.schema import ABSENT_CELL
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.scikit_learn.pipelines.needs import Needs, as_steps
from tf_forest_var.trees.steps import above


class Probe(NamedTuple):
    """Each array has an entry for each column that the steps give."""

    of_absent: np.ndarray  # What an absent cell becomes, with NaN if it stays absent.
    drops_zeros: np.ndarray

    def with_absent_cells(self, needs: Needs, of_trees: Needs) -> Needs:
        """`needs` are those of the pipeline's input, and `of_trees` those of its output."""
        values = {key: as_steps(f)(self.of_absent[f.column]) for key, f in of_trees if key >= 0}
        cell = ABSENT_CELL, float(above(ABSENT_CELL))
        return [
            (key, as_steps(f).with_range(*cell, float(values[key])) if key >= 0 else f)
            for key, f in needs
        ]


def probe(steps: pipeline.Pipeline, example: Table) -> Probe | None:
    """None if the steps give a dense table, or refuse a 0."""
    columns = example.shape[1]
    stored = np.zeros(columns, example.dtype), np.arange(columns), [0, 0, columns]
    try:
        outputs = steps.transform(scipy.sparse.csr_matrix(stored, (2, columns)))
    except ValueError:
        return None
    if not scipy.sparse.issparse(outputs):
        return None
    cells, dense = scipy.sparse.coo_array(outputs), np.full(outputs.shape, np.nan)
    dense[cells.row, cells.col] = cells.data
    # An encoder stores its ones alone.
    return Probe(dense[0], np.isnan(dense[1]) | (dense[1] == 1))
