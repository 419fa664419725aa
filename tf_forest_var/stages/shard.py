"""What one pass learns from some rows, in memory that does not grow with their number."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from tf_forest_var.core.moments import Moments
from tf_forest_var.data import sketch as sketching
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine
from tf_forest_var.util.progress import progress_bar
from tf_forest_var.util.types import Verbose


@dataclasses.dataclass(frozen=True)
class Shard:
    moments: Moments | None = None  # None before the first row.
    sketch: np.ndarray = dataclasses.field(default_factory=lambda: sketching.EMPTY)
    in_bag: bool = False  # Each tree saw its own draws, and not every row.

    def merged(self, other: "Shard") -> "Shard":
        if self.moments is None or other.moments is None:
            return other if self.moments is None else self
        return Shard(
            self.moments.merged(other.moments), sketching.merged(self.sketch, other.sketch)
        )


def accumulate(engine: Engine, batches: Iterable[Rows], verbose: Verbose) -> Shard:
    shard = Shard()
    with progress_bar("Leaf moments", None, "row", verbose) as bar:
        for rows in batches:
            moments = engine.moments(rows.x, rows.y, rows.weights)
            shard = shard.merged(Shard(moments, sketching.with_rows(sketching.EMPTY, rows)))
            bar.update(len(rows))
    return shard
