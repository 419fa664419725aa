"""Reads labelled rows from arrays or a dataset, a bounded batch at a time."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var.core.schema import Schema
from tf_forest_var.core.target_transform import to_model_scale
from tf_forest_var.data.containers import as_dense, as_table
from tf_forest_var.data.encoding import Encoder
from tf_forest_var.data.given import Given
from tf_forest_var.data.host_columns import as_numbers
from tf_forest_var.data.tables import num_rows
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.util import randomness
from tf_forest_var.util.types import Examples, Features, Values

_VALUES_PER_BATCH = 1 << 24


@dataclasses.dataclass(frozen=True)
class Rows:
    x: tf.Tensor  # Encoded.
    y: np.ndarray  # [rows, targets], on the scale of the trees
    weights: np.ndarray | None
    untransformed: np.ndarray | None = None  # y as it was given, if that is another scale.
    given: Given | None = None  # x as it was given, if a source model may need it.

    @property
    def given_y(self) -> np.ndarray:
        return self.y if self.untransformed is None else self.untransformed

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, part: slice | np.ndarray) -> "Rows":
        x = self.x[part] if isinstance(part, slice) else tf.gather(self.x, part)
        weights, untransformed = (
            None if a is None else a[part] for a in (self.weights, self.untransformed)
        )
        given = self.given and self.given._replace(rows=self.given.rows[part])
        return Rows(x, self.y[part], weights, untransformed, given)

    @property
    def counted(self) -> np.ndarray:
        """The numbers of the rows that have any weight."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def table(self, some: slice | np.ndarray = slice(None)) -> Table:
        """What `Source.arranged` takes."""
        if self.given:
            return self.given._replace(rows=self.given.rows[some]).table()
        return np.asarray(self.x)[some]

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        if not parts:
            raise ValueError("x has no rows.")
        if len(parts) == 1:
            return parts[0]
        given = [part.given for part in parts if part.given]
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(
            tf.concat([part.x for part in parts], 0),
            np.concatenate([part.y for part in parts]),
            np.concatenate(weights) if weights else None,
            None if parts[0].untransformed is None else np.concatenate([p.given_y for p in parts]),
            Given.concatenate(given) if given else None,
        )


def is_dataset(x: object) -> bool:
    return isinstance(x, tf.data.Dataset | tf.distribute.DistributedDataset)


def rows_per_batch(columns: int) -> int:
    return int(np.clip(_VALUES_PER_BATCH // columns, 1, 1 << 19))


def dense_pieces(x: scipy.sparse.sparray, encoder: Encoder) -> Iterator[np.ndarray]:
    """Cuts a sparse matrix into pieces that are small enough to make dense."""
    matrix, step = scipy.sparse.csr_array(x), rows_per_batch(x.shape[-1])
    starts = range(0, max(x.shape[0], 1), step)
    return (as_dense(matrix[start : start + step], encoder.absent) for start in starts)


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


def refuse_infinite(dataset: tf.data.Dataset) -> None:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The dataset x is infinite. Remove its repeat(), or bound it with take().")


def dataset_elements(dataset: tf.data.Dataset, encoder: Encoder) -> Iterator[tuple]:
    """Yields `(x, y)` or `(x, y, weight)` in large batches."""
    spec = dataset.element_spec
    if isinstance(spec, Mapping) and encoder.label in spec and isinstance(dataset, tf.data.Dataset):
        dataset = dataset.map(lambda columns: (columns, columns[encoder.label]))
        spec = dataset.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise ValueError(f"The dataset x must yield (x, y) or (x, y, weight), got {spec}.")
    if isinstance(dataset, tf.distribute.DistributedDataset):
        strategy = tf.distribute.get_strategy()
        return (part for step in dataset for part in strategy.experimental_local_results(step))
    refuse_infinite(dataset)
    return iter(_rebatched(dataset, encoder))


def _rebatched(dataset: tf.data.Dataset, encoder: Encoder) -> tf.data.Dataset:
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(s, tf.TensorSpec) and s.shape.rank is not None for s in specs):
        return dataset
    size = rows_per_batch(encoder.columns)
    if encoder.is_one_row(dataset.element_spec[0]) or any(s.shape.rank == 0 for s in specs):
        return dataset.batch(size)
    return dataset.rebatch(size)


def label_column(encoder: Encoder, x: Features) -> Values:
    if isinstance(x, pd.DataFrame | Mapping) and encoder.label and encoder.label in x:
        return x[encoder.label]
    raise ValueError("y is needed, unless x is a dataset of (x, y) or has the label column.")


def weights_for(encoder: Encoder, x: Features, given: Values | None) -> Values | None:
    """Those given, or else x's column of the name that the model's training weights had."""
    if given is None and isinstance(x, pd.DataFrame | Mapping) and encoder.weight:
        return x.get(encoder.weight)
    return given


@dataclasses.dataclass(frozen=True)
class Labelled:
    """The `x`, `y` and `sample_weight` of a call, not yet read."""

    x: Examples
    y: Values | None = None
    weights: Values | None = None
    is_training_set: bool = False  # The caller has just trained the model on these rows alone.
    schema: Schema | None = None  # If it is set, rows keep x as it was given.

    def _given(self, x: Features, start: int, stop: int) -> Given | None:
        return Given(x, np.arange(start, stop), self.schema) if self.schema else None

    def batches(self, encoder: Encoder, targets: int | None) -> Iterator[Rows]:
        """`targets` is how many the model has, where that is known."""
        read = self._of_dataset if is_dataset(self.x) else self._of_arrays
        for rows in read(encoder):
            if encoder.shares_target and rows.y.shape[1] == 1:
                rows = dataclasses.replace(rows, y=np.tile(rows.y, targets or 1))
            if targets not in (None, found := rows.y.shape[1]):
                raise ValueError(f"y must have the model's {targets} targets, got {found}.")
            if len(rows) and encoder.transforms:
                scaled = to_model_scale(encoder.transforms, rows.y, "y")
                yield dataclasses.replace(rows, y=scaled, untransformed=rows.y)
            elif len(rows):
                yield rows

    def has_own_weights(self) -> bool:
        """Whether weights were passed, rather than found among the features."""
        spec = getattr(self.x, "element_spec", ())
        return self.weights is not None or (isinstance(spec, tuple) and len(spec) == 3)

    def in_memory(self, encoder: Encoder, targets: int | None) -> Rows:
        return Rows.concatenate(list(self.batches(encoder, targets)))

    def sample(self, encoder: Encoder, targets: int | None, keep_all_up_to: int) -> Rows:
        """All the rows in their order, or a uniform sample of a dataset that has more."""
        if not is_dataset(self.x):
            return self.in_memory(encoder, targets)
        size = max(keep_all_up_to, rows_per_batch(encoder.columns))
        rng, kept, lots = randomness.generator(), [], np.empty(0)
        for rows in self.batches(encoder, targets):
            kept.append(rows)
            lots = np.append(lots, rng.random(len(rows)))
            if len(lots) > size + rows_per_batch(encoder.columns):
                lowest = np.sort(np.argpartition(lots, size)[:size])
                kept, lots = [Rows.concatenate(kept)[lowest]], lots[lowest]
        whole = Rows.concatenate(kept)
        return whole if len(lots) <= size else whole[np.sort(np.argpartition(lots, size)[:size])]

    def _of_dataset(self, encoder: Encoder) -> Iterator[Rows]:
        if self.y is not None or self.weights is not None:
            raise ValueError("With a dataset as x, y and sample_weight come from its elements.")
        seen = 0
        for features, targets, *weight in dataset_elements(self.x, encoder):
            rows = len(encoded := encoder(features))
            row_weights = read_weights(
                weights_for(encoder, features, (*weight, None)[0]), rows, seen
            )
            y, given = read_targets(targets, rows, seen), self._given(features, 0, rows)
            yield Rows(encoded, y, row_weights, given=given)
            seen += rows

    def _of_arrays(self, encoder: Encoder) -> Iterator[Rows]:
        x: Features = as_table(self.x)
        labels = label_column(encoder, x) if self.y is None else self.y
        if scipy.sparse.issparse(x):
            rows, pieces = num_rows(x), (encoder(piece) for piece in dense_pieces(x, encoder))
        else:
            whole, step = encoder(x), rows_per_batch(encoder.columns)
            rows, pieces = len(whole), (whole[i : i + step] for i in range(0, len(whole), step))
        y, weights, seen = (
            read_targets(labels, rows),
            read_weights(weights_for(encoder, x, self.weights), rows),
            0,
        )
        for piece in pieces:
            part = slice(seen, seen := seen + len(piece))
            given = self._given(x, part.start, part.stop)
            yield Rows(piece, y[part], None if weights is None else weights[part], given=given)
