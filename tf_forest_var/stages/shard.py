"""What one pass learns from some rows, in memory that does not grow with their number."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tf_forest_var.core.moments import Moments
from tf_forest_var.data import sketch as sketching
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.stages.base import Context
from tf_forest_var.stages.parity import check_parity
from tf_forest_var.stages.target_scale import check_target_scale
from tf_forest_var.util.progress import progress_bar
from tf_forest_var.util.types import Verbose


class Seen(enum.IntEnum):
    """How some rows relate to the model's training set. The numbers are stored."""

    UNKNOWN = 0
    WHOLE_TRAINING_SET = 1  # Perhaps among others.
    TRAINING_SET_ALONE = 2


class Record(NamedTuple):
    """What is known of the rows behind a set of moments."""

    rows: int = 0
    rows_with_weight: int = 0
    in_bag: int = False  # Each tree saw its own draws, and not every row.
    has_training_set: int = Seen.UNKNOWN


@dataclasses.dataclass(frozen=True)
class Shard:
    moments: Moments | None = None  # None before the first row.
    sketch: np.ndarray = dataclasses.field(default_factory=lambda: sketching.EMPTY)
    record: Record = dataclasses.field(default_factory=Record)

    @classmethod
    def of(cls, engine: Engine, rows: Rows, in_bag: Moments | None = None) -> "Shard":
        seen = Seen.TRAINING_SET_ALONE if in_bag else Seen.UNKNOWN
        record = Record(len(rows), len(rows.counted), in_bag is not None, seen)
        moments = in_bag or engine.moments(rows.x, rows.y, rows.weights)
        return cls(moments, engine.grid.sketch(rows), record)

    def merged(self, other: "Shard") -> "Shard":
        if self.record.in_bag or other.record.in_bag:
            raise ValueError(
                "Moments from in_bag=True count each tree's own draws, so they cannot be joined "
                "with other rows. Call adapt without in_bag first."
            )
        if self.moments is None or other.moments is None:
            return other if self.moments is None else self
        ours, theirs = self.record, other.record
        record = Record(
            ours.rows + theirs.rows,
            ours.rows_with_weight + theirs.rows_with_weight,
            has_training_set=Seen(bool(ours.has_training_set or theirs.has_training_set)),
        )
        sketch = sketching.merged(self.sketch, other.sketch)
        return Shard(self.moments.merged(other.moments), sketch, record)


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
            if number & (number - 1) == 0:  # Ever more rarely, so that small batches stay fast.
                check_rows(context, rows, shard.record.rows)
            shard = shard.merged(Shard.of(context.engine, rows))
            bar.update(len(rows))
    return shard
