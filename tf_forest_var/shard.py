"""What one pass learns from some rows, in memory that does not grow with their number."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from tf_forest_var import sketch as sketching
from tf_forest_var.moments import Moments
from tf_forest_var.progress import progress_bar
from tf_forest_var.routing import Routing
from tf_forest_var.rows import Rows


@dataclasses.dataclass(frozen=True)
class Shard:
    moments: Moments | None = None  # None before the first row.
    sketch: np.ndarray = dataclasses.field(default_factory=lambda: sketching.EMPTY)

    def merged(self, other: "Shard") -> "Shard":
        if self.moments is None or other.moments is None:
            return other if self.moments is None else self
        return Shard(
            self.moments.merged(other.moments), sketching.merged(self.sketch, other.sketch)
        )


def accumulate(routing: Routing, batches: Iterable[Rows], verbose: Any) -> Shard:
    shard = Shard()
    with progress_bar("Leaf moments", None, "row", verbose) as bar:
        for rows in filter(len, batches):
            moments = routing.moments(rows.x, rows.y, rows.weights)
            shard = shard.merged(Shard(moments, sketching.with_rows(sketching.EMPTY, rows)))
            bar.update(len(rows))
    return shard
