"""What a stage is, and what it is given."""

import abc
import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.core.target_transform import Transforms
from tf_forest_var.data.rows import Rows
from tf_forest_var.engines.base import Engine, Summary, TableReader, as_output
from tf_forest_var.sources.base import Source
from tf_forest_var.stages.bags import Bags, recover_bags
from tf_forest_var.util.types import Array, Verbose

Arrays = Mapping[str, np.ndarray]
Shape = tuple[int | None, ...]  # None is any size but 0.


class Table(NamedTuple):
    dtype: type
    rank: int
    is_stored: bool = True  # Otherwise `Stage.restored` derives it from the others.
    can_be_negative: bool = True


@dataclasses.dataclass(frozen=True)
class Context:
    """The model and the layer's settings."""

    engine: Engine
    source: Source | None  # A loaded layer has none.
    ddof: float
    shrinkage: float
    is_training_set: bool = False  # Whether the caller trained the model on this call's rows.


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """One call of `adapt` that has all its rows in memory."""

    engine: Engine
    source: Source
    rows: Rows
    in_bag: bool
    verbose: Verbose

    @functools.cached_property
    def bags(self) -> Bags:
        """Raises unless the rows are the training set in its order."""
        return recover_bags(self.engine, self.source, self.rows)


class Batch:
    """Rows that are being served. All stages share one walk of them."""

    def __init__(
        self, engine: Engine, x: tf.Tensor, tables: TableReader, targets: int, walked: str
    ) -> None:
        self.engine, self.x, self.tables, self.targets = engine, x, tables, targets
        self._walked = walked
        # Without functools.cached_property, which in Python 3.11 locks out other threads.
        self._summary: Summary | None = None

    @property
    def transforms(self) -> Transforms:
        return self.engine.transforms(self.targets)

    @property
    def leaf_table(self) -> tf.Tensor:
        return self.tables.tensor(self._walked)

    def summary(self, dtype: tf.DType = tf.float64) -> Summary:
        """The first call settles the dtype."""
        if self._summary is None:
            self._summary = self.engine.summarise(self.x, self.leaf_table, self.targets, dtype)
        return self._summary

    def output(self, values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return as_output(values, self.targets, dtype)


class Stage(abc.ABC):
    name: str
    outputs: tuple[str, ...]
    tables: Mapping[str, Table]  # All present, or all absent.
    fitted_by: str  # The call that makes them, for messages.
    # One of `tables` that is walked in place of an earlier stage's, and so begins as that does.
    walks: str | None = None

    def ready(self, engine: Engine, tables: Arrays) -> Sequence[str]:
        """Those of `outputs` that these tables give."""
        return self.possible(engine)

    def possible(self, engine: Engine) -> Sequence[str]:
        """Those of `outputs` that it can give for this kind of model."""
        return self.outputs if engine.has_variances and not engine.is_sum else ()

    def how_to_get(self, key: str) -> str:
        return self.fitted_by

    def output_shape(self, key: str, tables: Arrays) -> list[int]:
        """The axes between those of the rows and of the targets."""
        return []

    @abc.abstractmethod
    def shapes(self, engine: Engine, targets: int, stored: Arrays) -> Mapping[str, Shape]:
        """What loading requires of the stored tables. Raises ValueError for other damage."""

    def stored(self, tables: Arrays) -> dict[str, np.ndarray]:
        return {name: tables[name] for name, table in self.tables.items() if table.is_stored}

    def restored(self, context: Context, tables: Mapping[str, tf.Tensor]) -> Mapping[str, Array]:
        """The tables that differ from their stored form. `tables` has earlier stages' too."""
        return {}

    @abc.abstractmethod
    def compute(self, batch: Batch, keys: Collection[str], dtype: tf.DType) -> dict[str, tf.Tensor]:
        """Gives at least `keys`, in `dtype`, and with a last axis only for several targets."""


class AdaptOption(Stage):
    """A stage that `adapt(x, y, name=True)` adds."""

    needs: str  # What it takes from a forest, for the message that refuses a booster.

    @abc.abstractmethod
    def fit(self, adaptation: Adaptation, exact: Arrays) -> dict[str, np.ndarray]:
        """`exact` has the tables of the exact stage."""
