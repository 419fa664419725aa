"""The columns of a library that takes one matrix, with categories numbered from 0."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from forest_var.trees.schema import Categories, Dtypes, Feature, Schema, word_of
from tf_forest_var.sources.dtypes import Table, as_category
from tf_forest_var.trees.forest import Forest
from tf_forest_var.trees.ranking import with_inputs
from tf_forest_var.trees.steps import Steps


def vocabulary(name: str, values: Sequence[object]) -> Categories:
    """Value i gets the code i + 1."""
    words = [word_of(value) for value in values]
    if None in words:
        raise ValueError(
            f"model's feature {name!r} has the category {values[words.index(None)]!r}, but "
            "categories must be strings, numbers or booleans."
        )
    is_integer = not any(isinstance(value, str | bytes | bool | np.bool_) for value in values)
    return Categories((b"<unseen>", *filter(lambda word: word is not None, words)), is_integer)  # type: ignore[arg-type]


def are_numbers(values: Sequence[object]) -> bool:
    return all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in values)


def places_among(column: int, values: Sequence[object]) -> Steps:
    """Each of these numbers' place among them, and NaN for any other number."""
    if len(np.unique(np.array(values, float))) < len(values):
        raise ValueError(f"model's column {column} has categories that float64 cannot tell apart.")
    return Steps.of_numbers(column, values, np.arange(len(values)), np.nan)


@dataclasses.dataclass(frozen=True)
class Columns:
    schema: Schema
    # By column: what gives the library's numbers, where they are not the encoded ones.
    inputs: Mapping[int, Steps]
    categories: Mapping[int, Sequence] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, names: Sequence[str] | int, categories: Mapping[int, Sequence], unseen: float = np.nan
    ) -> "Columns":
        """`names` is a count if there are none. `unseen` is the number of any other category."""
        if isinstance(names, int):
            return cls(Schema.of_matrix(names), {})
        features, inputs = list(map(Feature, names)), {}
        for column, values in categories.items():
            if are_numbers(values) and None in map(word_of, values):
                inputs[column] = places_among(column, values)
            else:
                name = names[column]
                features[column] = Feature(name, None, (vocabulary(name, values),))
                inputs[column] = Steps.of_codes(column, np.r_[unseen, : len(values), np.nan])
        return cls(Schema(tuple(features), has_order=True), inputs, categories)

    def with_schema(self, **changes: object) -> "Columns":
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, **changes))  # type: ignore[arg-type]

    def feeding(self, forest: Forest) -> Forest:
        """Restates a ranked forest of the library's matrix for the encoded one."""
        return with_inputs(forest, self.inputs)

    def typed(self, table: Table) -> Table:
        """Gives each column of categories those of the model, and makes all others floats."""
        if not isinstance(table, pd.DataFrame):
            return table.astype(float)
        names = self.schema.names
        listed = {names[c]: as_category(table[names[c]], v) for c, v in self.categories.items()}
        numbers = table.drop(columns=list(listed)) if listed else table
        numbers = pd.DataFrame(numbers.to_numpy(float), table.index, numbers.columns)
        return pd.concat([numbers, pd.DataFrame(listed)], axis=1)[names] if listed else numbers


def categories_in(dtypes: Dtypes) -> dict[int, Sequence]:
    return {column: dtype for column, dtype in enumerate(dtypes) if not isinstance(dtype, str)}
