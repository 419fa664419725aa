"""Has the source library train the model again, on slices of the user's own table."""

import warnings

import numpy as np

from tf_forest_var.data.rows import Rows
from tf_forest_var.data.tables import take
from tf_forest_var.fitting.lost_loss import recovered_loss
from tf_forest_var.fitting.walker import Walker, walker_of
from tf_forest_var.sources.base import Source
from tf_forest_var.trees.packing import ensemble_of


class CannotRefit(ValueError):
    """The library raised an error of its own."""


class Refitter:
    def __init__(self, engine: Walker, source: Source, rows: Rows) -> None:
        if source.loss_traces:
            source = source.with_loss(recovered_loss(engine, source.loss_traces, rows))
        self.engine, self.source, self.rows = engine, source, rows
        self._table = source.arranged(rows.table())
        is_one = rows.y.shape[1] == 1 or source.schema.shares_target
        self._y = rows.given_y[:, 0] if is_one else rows.given_y

    def __call__(self, some: np.ndarray) -> Walker:
        """Trains on the rows with these numbers."""
        source, weights = self.source, self.rows.weights
        try:
            with source.quiet(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The first fit has given them already.
                forest = source.refit(
                    take(self._table, some),
                    self._y[some],
                    None if weights is None else weights[some],
                )
        except MemoryError:
            raise
        except Exception as error:  # Each library has errors of its own types.
            raise CannotRefit(
                f"The model could not be refitted on {len(some):,} rows of x ({error}). Pass your "
                "own out-of-fold predictions as predictions=, or pass rows that the model never "
                "saw with held_out=True."
            ) from error
        return walker_of(ensemble_of(forest, source.schema, len(some)))

    def on_all(self) -> Walker:
        return self(np.arange(len(self.rows)))
