"""The columns that noise trees and segments read, for the rows of one call."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forest_var.model.fitted import FittedModel
from forest_var.model.noise_trees import NoiseTrees, columns_read, describe_by
from forest_var.trees.schema import Schema
from tf_forest_var.data import by_columns
from tf_forest_var.data.by_columns import ByColumns
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.noise.limits import limits_of
from tf_forest_var.fitting.noise.segments import Members, Segments
from tf_forest_var.fitting.noise.small_trees import Tree, packed
from tf_forest_var.fitting.residuals.folds import Fold, fold_numbers
from tf_forest_var.fitting.shard import Shard

_FOLDS = 2  # More took longer, and did no better.


class Inputs(NamedTuple):
    schema: Schema
    further: Schema  # The last of those columns, which the model does not read.
    x: np.ndarray
    by: dict[str, int]
    period: np.ndarray | None  # The user's own fold that tested each row.

    @classmethod
    def of(cls, own: Schema, rows: Rows, by: ByColumns, folds: list[Fold] | None) -> "Inputs":
        further, more = by_columns.encoded(rows.further, own.dtype)
        period = None
        if folds and len(folds) > 1:
            period = np.zeros(len(rows), int)
            for number, (_, test) in enumerate(folds):
                period[test] = number
        x = rows.x if more is None else np.hstack([rows.x, more])
        return cls(columns_read(own, further), further, x, by.columns(own), period)

    def at(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.x[rows].astype(np.float32, copy=False)

    def folds(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """What is learnt in one of the user's folds, such as a period, must hold in others."""
        return fold_numbers(_FOLDS, groups if self.period is None else self.period[rows])

    def segments(self, rows: np.ndarray, least_rows: int) -> list[Members]:
        """Those of each column of `by`."""
        x, found = self.at(rows), []
        for column in self.by.values():
            is_category = bool(self.schema.column_categories[column])
            segments = Segments.of(column, x[:, column], is_category, least_rows)
            places = pd.Series(range(len(x))).groupby(segments(x[:, column])).indices
            found.append(
                (segments, {k: own for k, own in places.items() if len(own) >= least_rows})
            )
        return found

    def finished(
        self, model: FittedModel, runs: list[list[Tree]], is_training_set: bool
    ) -> NoiseTrees:
        """Adds what `out_of_range` needs to each target's two runs of trees."""
        assert model.ensemble
        rows, extremes = Shard.behind(model).record.rows, model.extremes and model.extremes.values
        is_whole = is_training_set and len(self.x) >= rows
        limits = limits_of(self.x, self.schema, model.ensemble, extremes, rows, is_whole)
        trees = packed([runs[0], runs[1] + limits.trees, *runs[2:]], self.schema)
        return NoiseTrees(*trees, limits.table, describe_by(list(self.by), self.further))
