"""Reads labelled rows from arrays or a dataset, a bounded batch at a time."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from forest_var.inputs.columns import as_numbers
from forest_var.inputs.containers import (
    as_matrix,
    as_table,
    dense_pieces,
    in_batches,
    is_sparse,
    rows_per_batch,
)
from forest_var.inputs.encoding import Encoder
from forest_var.inputs.further import set_apart
from forest_var.trees.schema import Dtypes, Schema
from forest_var.trees.target_transform import to_model_scale
from forest_var.types import Features, Values
from tf_forest_var.data.given import Given, dtypes_in
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.util import randomness


@dataclasses.dataclass(frozen=True)
class Rows:
    x: np.ndarray  # Encoded.
    y: np.ndarray  # [rows, targets], on the scale of the trees
    weights: np.ndarray | None
    untransformed: np.ndarray | None = None  # y as it was given, if that is another scale.
    given: Given | None = None  # x as it was given, if a source model may need it.
    numbers: np.ndarray | None = None  # Each one's place in the whole, if these are a part.
    further: pd.DataFrame | None = None  # The columns of `by` that the model does not read.

    @property
    def given_y(self) -> np.ndarray:
        return self.y if self.untransformed is None else self.untransformed

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, part: slice | np.ndarray) -> "Rows":
        weights, untransformed = (
            None if a is None else a[part] for a in (self.weights, self.untransformed)
        )
        given = self.given and self.given._replace(rows=self.given.rows[part])
        further = None if self.further is None else self.further.iloc[part]
        x, y = self.x[part], self.y[part]
        return Rows(x, y, weights, untransformed, given, self.places[part], further)

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self)) if self.numbers is None else self.numbers

    @property
    def counted(self) -> np.ndarray:
        """The numbers of the rows that have any weight."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def counted_among(self, some: np.ndarray) -> np.ndarray:
        return (counted := self.counted)[np.isin(counted, some)]

    def table(self, some: slice | np.ndarray = slice(None)) -> Table:
        """What `Source.arranged` takes."""
        if self.given:
            return self.given._replace(rows=self.given.rows[some]).table()
        return self.x[some]

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        if not parts:
            raise ValueError("x has no rows.")
        if len(parts) == 1:
            return parts[0]
        given = [part.given for part in parts if part.given]
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate(weights) if weights else None,
            None if parts[0].untransformed is None else np.concatenate([p.given_y for p in parts]),
            Given.concatenate(given) if given else None,
            further=None if parts[0].further is None else pd.concat([p.further for p in parts]),
        )


class Stream(abc.ABC):
    """Rows that come in batches, such as those of a `tf.data.Dataset`."""

    has_weights: bool

    @abc.abstractmethod
    def first_features(self) -> Features:
        """One batch or row of x, to show its dtypes."""

    @abc.abstractmethod
    def batches(self, schema: Schema) -> Iterator[tuple]:
        """Yields `(x, y)` or `(x, y, weight)` in large batches."""


def _refuse_first(name: str, rule: str, values: np.ndarray, is_good: np.ndarray, row: int) -> None:
    if not is_good.all():
        place = tuple(np.argwhere(~is_good)[0])
        raise ValueError(f"{name} must be {rule}, got {values[place]} in row {row + place[0]}.")


def read_targets(y: Values, rows: int, first_row: int = 0, name: str = "y") -> np.ndarray:
    values = as_numbers(name, y, np.float64)
    if values.ndim not in (1, 2) or len(values) != rows or values.shape[1:] == (0,):
        raise ValueError(
            f"{name} must have a row for each of the {rows} in x, got shape {values.shape}."
        )
    _refuse_first(name, "finite", values, np.isfinite(values), first_row)
    return values[:, None] if values.ndim == 1 else values


def read_weights(weights: Values | None, rows: int, first_row: int = 0) -> np.ndarray | None:
    if weights is None:
        return None
    values = as_numbers("sample_weight", weights, np.float64)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"sample_weight must have shape ({rows},), got {values.shape}.")
    is_good = np.isfinite(values) & (values >= 0)
    _refuse_first("sample_weight", "finite and not negative", values, is_good, first_row)
    return values.reshape(rows)


def _table_of(columns: Mapping[str, Values], rows: int) -> pd.DataFrame | None:
    cells = {name: as_matrix(f"x[{name!r}]", values, 1) for name, values in columns.items()}
    for name, column in cells.items():
        if len(column) != rows:
            raise ValueError(f"x[{name!r}] must have {rows} rows, got {len(column)}.")
    flat = {
        name: c.ravel() if isinstance(c, np.ndarray) else getattr(c, "array", c)
        for name, c in cells.items()
    }
    return pd.DataFrame(flat) if flat else None


@dataclasses.dataclass(frozen=True)
class Labelled:
    """The `x`, `y` and `sample_weight` of a call, not yet read."""

    x: Features | Stream
    y: Values | None = None
    weights: Values | None = None
    is_training_set: bool = False  # The caller has just trained the model on these rows alone.
    keeps_x: bool = False  # Whether rows keep x as it was given, for a source model to read.
    further: tuple[str, ...] = ()  # Columns of x to keep, which the model does not read.

    def some_features(self) -> Features:
        return self.x.first_features() if isinstance(self.x, Stream) else self.x

    def dtypes(self, schema: Schema) -> Dtypes:
        return dtypes_in(self.some_features(), schema)

    def batches(self, encoder: Encoder, targets: int | None) -> Iterator[Rows]:
        """`targets` is how many the model has, where that is known."""
        schema = encoder.schema
        for rows in self._read(encoder):
            if schema.shares_target and rows.y.shape[1] == 1:
                rows = dataclasses.replace(rows, y=np.tile(rows.y, targets or 1))
            if targets not in (None, found := rows.y.shape[1]):
                raise ValueError(f"y must have the model's {targets} targets, got {found}.")
            if len(rows) and schema.transforms:
                scaled = to_model_scale(schema.transforms, rows.y, "y")
                yield dataclasses.replace(rows, y=scaled, untransformed=rows.y)
            elif len(rows):
                yield rows

    def has_own_weights(self) -> bool:
        """Whether weights were passed, rather than found among the features."""
        return self.x.has_weights if isinstance(self.x, Stream) else self.weights is not None

    def in_memory(self, encoder: Encoder, targets: int | None) -> Rows:
        return Rows.concatenate(list(self.batches(encoder, targets)))

    def sample(self, encoder: Encoder, targets: int | None, keep_all_up_to: int) -> Rows:
        """All the rows in their order, or a uniform sample of a dataset that has more."""
        if not isinstance(self.x, Stream):
            return self.in_memory(encoder, targets)
        size = max(keep_all_up_to, rows_per_batch(encoder.schema.num_columns))
        rng, kept, lots = randomness.generator(), [], np.empty(0)
        for rows in self.batches(encoder, targets):
            kept.append(rows)
            lots = np.append(lots, rng.random(len(rows)))
            if len(lots) > size + rows_per_batch(encoder.schema.num_columns):
                lowest = np.sort(np.argpartition(lots, size)[:size])
                kept, lots = [Rows.concatenate(kept)[lowest]], lots[lowest]
        whole = Rows.concatenate(kept)
        return whole if len(lots) <= size else whole[np.sort(np.argpartition(lots, size)[:size])]

    def parts(self, schema: Schema) -> Iterator[tuple[Features, Values, Values | None]]:
        """x, y and any weights, as they were given: all at once, or a stream's batch by batch."""
        if not isinstance(self.x, Stream):
            parts: Iterable[tuple] = [(as_table(self.x), self.y, self.weights)]
        elif self.y is None and self.weights is None:
            parts = ((*batch, None)[:3] for batch in self.x.batches(schema))
        else:
            raise ValueError(
                "x is a dataset, so leave out y and sample_weight, and have the dataset yield (x, "
                "y) or (x, y, weight)."
            )
        for x, y, weights in parts:
            # A model may know the names of its label and of its training weights.
            columns = x if isinstance(x, pd.DataFrame | Mapping) else {}
            if y is None and (y := columns.get(schema.label or "")) is None:
                raise ValueError(
                    "y is needed, unless x is a dataset of (x, y) or has the label column."
                )
            yield x, y, columns.get(schema.weight) if weights is None and schema.weight else weights

    def _read(self, encoder: Encoder) -> Iterator[Rows]:
        schema, seen = encoder.schema, 0
        for x, labels, given_weights in self.parts(schema):
            x, columns = set_apart(x, schema, self.further) if self.further else (x, {})
            pieces: Iterator = (np.asarray(encoder(piece)) for piece in dense_pieces(x, schema))
            if is_sparse(x):
                rows = x.shape[0]
            else:
                rows = len(whole := next(pieces))
                pieces = in_batches(whole, rows_per_batch(schema.num_columns))
            y, weights = read_targets(labels, rows, seen), read_weights(given_weights, rows, seen)
            table = _table_of(columns, rows)
            start, seen = 0, seen + rows
            for piece in pieces:
                part = slice(start, start := start + len(piece))
                given = Given(x, np.arange(part.start, start), schema) if self.keeps_x else None
                further = None if table is None else table.iloc[part]
                some = None if weights is None else weights[part]
                yield Rows(piece, y[part], some, given=given, further=further)
