"""What each step of fitting is given."""

import dataclasses
import functools

from forest_var.model.fitted import FittedModel
from tf_forest_var.data.sketch import Grid
from tf_forest_var.fitting.walker import Walker, walker_of
from tf_forest_var.sources.base import Source


@dataclasses.dataclass(frozen=True)
class Context:
    model: FittedModel  # As it was before this call.
    source: Source | None  # A loaded layer has none.
    is_training_set: bool = False  # Whether the caller trained the model on this call's rows.

    @functools.cached_property
    def engine(self) -> Walker:
        return walker_of(self.model.walked_trees)

    @functools.cached_property
    def grid(self) -> Grid:
        return Grid.of(self.model.trees)
