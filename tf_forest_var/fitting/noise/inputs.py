"""The columns that noise trees and segments read, for the rows of one call."""

import numbers
from typing import NamedTuple

import numpy as np
import pandas as pd

from forest_var.model.calibration import Method
from forest_var.model.fitted import FittedModel
from forest_var.model.noise_trees import NoiseTrees, columns_read, describe_by
from forest_var.trees.schema import Schema
from tf_forest_var.data import by_columns
from tf_forest_var.data.by_columns import ByColumns
from tf_forest_var.fitting.noise.limits import limits_of
from tf_forest_var.fitting.noise.segments import Members, Segments
from tf_forest_var.fitting.noise.small_trees import Tree, packed
from tf_forest_var.fitting.residuals.folds import Folds, fold_numbers
from tf_forest_var.fitting.residuals.provenance import Plan
from tf_forest_var.fitting.shard import Shard

_FOLDS = 2  # The trees of each are served.
_STRETCHES = 4


def _periods(plan: Plan, cv: Folds | None) -> np.ndarray | None:
    """The user's own folds, or stretches of held-out rows, which are often the latest in time."""
    is_held_out, period = plan.method is Method.HELD_OUT, np.zeros(rows := len(plan.rows), int)
    if not is_held_out and (isinstance(cv, numbers.Number | None) or len(plan.folds or ()) < 2):
        return None
    for number, (_, test) in enumerate(plan.folds or ()):
        period[test] = number
    groups = np.arange(rows) if plan.groups is None else plan.groups
    _, starts, numbered = np.unique(groups, return_index=True, return_inverse=True)
    # A group stays whole, in the period of its first row.
    return (starts * _STRETCHES // (starts.max() + 1) if is_held_out else period[starts])[numbered]


class Inputs(NamedTuple):
    schema: Schema
    further: Schema  # The last of those columns, which the model does not read.
    x: np.ndarray
    by: dict[str, int]
    period: np.ndarray | None  # What noise trees learn in one must hold in others.

    @classmethod
    def of(cls, own: Schema, plan: Plan, by: ByColumns, cv: Folds | None) -> "Inputs":
        further, more = by_columns.encoded(plan.rows.further, own.dtype)
        x = plan.rows.x if more is None else np.hstack([plan.rows.x, more])
        return cls(columns_read(own, further), further, x, by.columns(own), _periods(plan, cv))

    def at(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.x[rows].astype(np.float32, copy=False)

    def folds(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return fold_numbers(_FOLDS, groups) if self.period is None else self.period[rows] % _FOLDS

    def segments(self, rows: np.ndarray, least_rows: int) -> list[Members]:
        """Those of each column of `by`."""
        x, found = self.at(rows), []
        for column in self.by.values():
            is_category = bool(self.schema.column_categories[column])
            segments = Segments.of(column, x[:, column], is_category, least_rows)
            places = pd.Series(range(len(x))).groupby(segments(x[:, column])).indices
            found.append((segments, places))
        return found

    def finished(
        self, model: FittedModel, runs: list[list[Tree]], is_training_set: bool
    ) -> NoiseTrees:
        """Adds what `out_of_range` needs to each target's two runs of trees."""
        assert model.ensemble
        rows, extremes = (adapted := Shard.behind(model)).record.rows, adapted.extremes
        is_whole = is_training_set and len(self.x) >= rows
        limits = limits_of(self.x, self.schema, model.ensemble, extremes, rows, is_whole)
        trees = packed([runs[0], runs[1] + limits.trees, *runs[2:]], self.schema)
        return NoiseTrees(*trees, limits.table, describe_by(list(self.by), self.further))
