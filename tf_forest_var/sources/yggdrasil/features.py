"""Reads a YDF model's features from its data spec."""

from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from forest_var.trees.schema import Categories, Feature


class Input(NamedTuple):
    """One input of the model, and the columns of the data spec that it fills."""

    name: str
    width: int | None
    spec_columns: Sequence[int]
    integer_offset: int = 0  # Added to integer categories before the trees see them.


def enum_name(message: Message, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(message, field)].name


def inputs_of(data_spec: Message, used_columns: Sequence[int]) -> list[Input]:
    """Groups the columns of multi-dimensional features, as a YDF model takes them."""
    used, inputs = set(used_columns), []
    for group in data_spec.unstackeds:
        members = range(group.begin_column_idx, group.begin_column_idx + group.size)
        if used.intersection(members):
            inputs.append(Input(group.original_name, group.size, members))
            used.difference_update(members)
    inputs += [Input(data_spec.columns[index].name, None, [index]) for index in used]
    return sorted(inputs, key=lambda given: given.spec_columns[0])


def _categories(column: Message, offset: int) -> Categories:
    spec = column.categorical
    if spec.is_already_integerized:
        numbers = range(-offset, spec.number_of_unique_values - offset)
        return Categories(tuple(b"%d" % n for n in numbers), True, b"%d" % (-1 - offset))
    words = [b"<OOD>"] * spec.number_of_unique_values
    for word, entry in spec.items.items():
        words[entry.index] = word if isinstance(word, bytes) else word.encode()
    return Categories(tuple(words), is_integer="INT" in enum_name(column, "dtype"))


def read_features(data_spec: Message, inputs: Sequence[Input]) -> tuple[Feature, ...]:
    def feature(given: Input) -> Feature:
        columns = [data_spec.columns[index] for index in given.spec_columns]
        coded = [column for column in columns if enum_name(column, "type") == "CATEGORICAL"]
        if 0 < len(coded) < len(columns):
            raise ValueError(
                f"model's feature {given.name!r} mixes categories and numbers. Pass the model's "
                "own leaf indices to LeafVariance instead."
            )
        vocabularies = tuple(_categories(column, given.integer_offset) for column in coded)
        return Feature(given.name, given.width, vocabularies)

    return tuple(map(feature, inputs))
