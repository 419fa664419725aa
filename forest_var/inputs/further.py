"""Reads the columns that `calibrate(by=)` has added to the model's own."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from forest_var.inputs.columns import as_array
from forest_var.inputs.containers import as_dense, as_record, as_table, is_sparse
from forest_var.inputs.encoding import Encoder, keys_in
from forest_var.inputs.lazy_pandas import is_frame
from forest_var.trees.schema import Schema
from forest_var.types import Array, Features, Values


def set_apart(x: Features, own: Schema, names: Sequence[str]) -> tuple[Features, dict[str, Values]]:
    """The model's own input, and the columns of these names. In a matrix they come last."""
    x = as_table(x)
    if is_frame(x) or isinstance(x, Mapping):
        keys = keys_in(x, list(names))
        further = {name: x[key] for name, key in zip(names, keys, strict=True)}
        if own.has_names:
            return x, further
        rest = x.drop(columns=keys) if is_frame(x) else {k: x[k] for k in x if k not in keys}
        return rest, further
    matrix, width = cast(Array, x) if hasattr(x, "shape") else as_array("x", x), own.num_columns
    if own.names_are_places and len(matrix.shape) == 2:
        return set_apart({str(at): matrix[:, at] for at in range(matrix.shape[1])}, own, names)
    if len(matrix.shape) != 2 or matrix.shape[1] != width + len(names):
        raise ValueError(
            f"x must have the model's {width} columns and then {list(names)} from by=, got shape "
            f"{list(matrix.shape)}."
        )
    last = as_dense(x[:, width:], own.absent) if is_sparse(x) else matrix[:, width:]
    return matrix[:, :width], {name: last[:, at] for at, name in enumerate(names)}


class WiderEncoder(Encoder):
    """Gives the model's columns, and then the further ones."""

    def __init__(self, own: Encoder, further: Encoder) -> None:
        self.schema, self._own, self._further = own.schema, own, further

    def __call__(self, inputs: Features) -> Array:
        x, columns = set_apart(inputs, self.schema, self._further.schema.names)
        own, further = self._own(x), self._further(columns)
        if len({own.shape[0], further.shape[0]} - {None}) > 1:
            raise ValueError(
                "The columns of x differ in their number of rows: the model's have "
                f"{own.shape[0]}, and those of by= have {further.shape[0]}."
            )
        return self._own.side_by_side([own, further])

    def one_row(self, record: Mapping[str, object] | Values) -> np.ndarray:
        if self.schema.has_names and as_record(record) is not None:
            return np.hstack([self._own.one_row(record), self._further.one_row(record)])
        return super().one_row(record)
