"""What each step of fitting is given."""

import dataclasses
import functools
import weakref

from forest_var.model.fitted import FittedModel
from forest_var.trees.ensemble import Trees
from tf_forest_var.data.sketch import Grid
from tf_forest_var.fitting.walker import Walker, walker_of
from tf_forest_var.sources.base import Source

_GRIDS: weakref.WeakKeyDictionary[Trees, Grid] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Context:
    model: FittedModel  # As it was before this call.
    source: Source | None  # A loaded layer has none.
    is_training_set: bool = False  # Whether the caller trained the model on this call's rows.

    @functools.cached_property
    def engine(self) -> Walker:
        return walker_of(self.model.walked_trees)

    @property
    def grid(self) -> Grid:
        if (trees := self.model.trees) not in _GRIDS:
            _GRIDS[trees] = Grid.of(trees)
        return _GRIDS[trees]
