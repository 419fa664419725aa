"""Finds the columns that `calibrate(by=)` names, among the model's features or beside them."""

import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from forest_var.inputs.containers import as_table
from forest_var.inputs.encoding import Encoder
from forest_var.trees.schema import Feature, Schema, word_of
from forest_var.types import Features
from tf_forest_var.sources.boosters.columns import vocabulary

type By = str | int | Sequence[str | int] | None
_EXACT_IN_FLOAT32 = 2**24


def check_by(by: By) -> list[str | int]:
    is_list = isinstance(by, list | tuple | pd.Index | np.ndarray)
    keys: list = [] if by is None else list(by) if is_list else [by]  # type: ignore[arg-type]
    if not all(isinstance(k, str | numbers.Integral) and not isinstance(k, bool) for k in keys):
        raise TypeError(f"by must be a list of the names or places of columns of x, got {by!r}.")
    if len(set(keys)) < len(keys):
        raise ValueError(f"by must name columns of x, and each only once. Got {list(keys[:8])!r}.")
    return [key if isinstance(key, str) else int(key) for key in keys]


class ByColumns(NamedTuple):
    own: dict[str, int]  # The encoded column of each of the model's features.
    further: tuple[str, ...]  # The names of the others.

    @classmethod
    def find(cls, by: By, x: Features, schema: Schema) -> "ByColumns":
        keys, x = check_by(by), as_table(x)
        labels = list(x.keys()) if isinstance(x, pd.DataFrame | Mapping) else None
        own, further = {}, []
        for key in keys:
            if (column := _own_column(key, keys, labels, schema)) is not None:
                own[str(key)] = column
            elif str(key) in map(str, labels or ()) or (
                labels is None and isinstance(key, int) and key >= 0
            ):
                further.append(str(key))
            else:
                has = (
                    "no names. Give its place, from 0"
                    if labels is None
                    else f"the columns {labels[:30]}"
                )
                raise ValueError(f"by names the column {key!r}, but x has {has}.")
        if labels is None and not schema.names_are_places:
            further.sort(key=int)
            if further and int(further[-1]) >= schema.num_columns + len(further):
                raise ValueError(
                    f"by has the place {further[-1]}, but the columns that the model does not read "
                    f"must come directly after its {schema.num_columns}."
                )
        return cls(own, tuple(further))

    def columns(self, schema: Schema) -> dict[str, int]:
        """By name, each one's place among the encoded columns and the further ones."""
        return self.own | {name: schema.num_columns + k for k, name in enumerate(self.further)}


def _own_column(key: str | int, keys: list, labels: list | None, schema: Schema) -> int | None:
    width, names = schema.num_columns, schema.names
    if schema.has_names and (name := str(key)) not in names:
        name = name.replace(" ", "_")
    if schema.has_names and name in names:
        if (feature := schema.features[at := names.index(name)]).num_columns > 1:
            raise ValueError(
                f"by names {key!r}, which has {feature.num_columns} values in each row."
            )
        return sum(each.num_columns for each in schema.features[:at])
    if labels is None or (not schema.has_names and names[0] in labels):
        return key if isinstance(key, int) and 0 <= key < width and schema.has_order else None
    # The model reads a table without names by position, so its width tells which columns are more.
    if schema.has_names or key not in labels or len(labels) - width == len(keys):
        return None
    return labels.index(key) if labels.index(key) < width else None


def _feature(name: str, column: pd.Series) -> Feature:
    """Whole numbers that repeat, and that float32 could not tell apart, are labels."""
    distinct = pd.Series(column.dropna().unique().tolist())
    if distinct.dtype.kind in "biuf":
        are_large = np.all(np.floor(values := distinct.to_numpy(float)) == values) and np.any(
            abs(values[np.isfinite(values)]) > _EXACT_IN_FLOAT32
        )
        if not (are_large and np.isfinite(values).all() and 2 * len(values) <= len(column)):
            return Feature(name)
    if others := [cell for cell in distinct if word_of(cell) is None]:
        raise TypeError(
            f"by names {name!r}, which holds {others[0]!r}. Pass that column as numbers or as "
            "text, such as with astype(str)."
        )
    return Feature(name, None, (vocabulary(name, distinct.tolist()),))


def encoded(table: pd.DataFrame | None, dtype: str) -> tuple[Schema, np.ndarray | None]:
    """The schema of the further columns, and those as a matrix."""
    if table is None:
        return Schema(()), None
    schema = Schema(tuple(_feature(str(name), cells) for name, cells in table.items()), dtype=dtype)
    return schema, Encoder(schema)(table)
