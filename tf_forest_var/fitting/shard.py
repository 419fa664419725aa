"""What one pass learns from some rows, in memory that does not grow with their number."""

import dataclasses
import enum
from collections.abc import Iterable

import numpy as np

from forest_var.model.fitted import FittedModel
from forest_var.model.leaf_statistics import RowRecord
from forest_var.model.moments import Moments
from tf_forest_var.data import sketch as sketching
from tf_forest_var.data.extremes import extremes_of
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.parity import check_parity
from tf_forest_var.fitting.target_scale import check_target_scale
from tf_forest_var.util.progress import Verbose, progress_bar


class Seen(enum.IntEnum):
    """How some rows relate to the model's training set. The numbers are stored."""

    UNKNOWN = 0
    WHOLE_TRAINING_SET = 1  # Perhaps among others.
    TRAINING_SET_ALONE = 2


@dataclasses.dataclass(frozen=True)
class Shard:
    moments: Moments | None = None  # None before the first row.
    sketch: np.ndarray = dataclasses.field(default_factory=lambda: sketching.EMPTY)
    record: RowRecord = dataclasses.field(default_factory=RowRecord)
    extremes: np.ndarray | None = None  # Those of `Extremes`, as far as they are known.

    @classmethod
    def behind(cls, model: FittedModel) -> "Shard":
        """That of the rows which the model was adapted on."""
        if not (leaves := model.leaves):
            return cls()
        extremes = model.extremes.values if model.extremes else None
        return cls(leaves.moments, leaves.sketch, RowRecord(*leaves.record.tolist()), extremes)

    @classmethod
    def of(cls, context: Context, rows: Rows, in_bag: Moments | None = None) -> "Shard":
        seen = Seen.TRAINING_SET_ALONE if in_bag else Seen.UNKNOWN
        record = RowRecord(len(rows), len(rows.counted), in_bag is not None, seen)
        moments = in_bag or context.engine.moments(rows.x, rows.y, rows.weights)
        extremes = extremes_of(rows.x) if context.model.ensemble else None
        return cls(moments, context.grid.sketch(rows), record, extremes)

    def merged(self, other: "Shard") -> "Shard":
        if self.record.in_bag or other.record.in_bag:
            raise ValueError(
                "After adapt(in_bag=True), each tree's statistics cover only its own bootstrap "
                "sample, so update and merge cannot add rows to them. Call adapt without in_bag "
                "first."
            )
        if self.moments is None or other.moments is None:
            return other if self.moments is None else self
        ours, theirs = self.record, other.record
        record = RowRecord(
            ours.rows + theirs.rows,
            ours.rows_with_weight + theirs.rows_with_weight,
            has_training_set=Seen(bool(ours.has_training_set or theirs.has_training_set)),
        )
        sketch = sketching.merged(self.sketch, other.sketch)
        known = [shard.extremes for shard in (self, other) if shard.extremes is not None]
        extremes = np.max(known, axis=0) if known else None
        return Shard(self.moments.merged(other.moments), sketch, record, extremes)


def check_rows(context: Context, rows: Rows, first_row: int = 0) -> None:
    """The model must be the layer's, and y on its scale."""
    if context.source:
        check_parity(context.engine, context.source, rows, first_row)
    if not first_row:
        check_target_scale(context, rows)


def accumulate(context: Context, batches: Iterable[Rows], verbose: Verbose) -> Shard:
    shard = Shard()
    with progress_bar("Leaf moments", None, "row", verbose) as bar:
        for number, rows in enumerate(batches, start=1):
            # Before the check, whose library leaves its threads spinning for a while.
            added = Shard.of(context, rows)
            if number & (number - 1) == 0:  # Ever more rarely, so that small batches stay fast.
                check_rows(context, rows, shard.record.rows)
            shard = shard.merged(added)
            bar.update(len(rows))
    return shard
