"""Reads the trees of a YDF model from its saved form, where they are a list of Node messages.

YDF's own `iter_trees` builds several Python objects per node, and takes many times as long.
"""

import gzip
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from google.protobuf.message import Message

from forest_var.trees.schema import Schema
from tf_forest_var.sources.yggdrasil.library import ydf
from tf_forest_var.trees.forest import Forest, Projection
from tf_forest_var.wrappers.protos import Messages

_FILE_HEADER = struct.Struct("<2sHB3x")  # Magic, version, whether the rest is compressed.
_NODES_PER_PASS = 1 << 16
_POISSON_LOSS = 7


def _records(file: Path) -> Iterator[Messages]:
    """Splits a blob sequence, in which each record follows its length."""
    content = file.read_bytes()
    magic, version, is_compressed = _FILE_HEADER.unpack_from(content)
    if magic != b"BS" or version > 1:
        raise ValueError("model stores its nodes in a format that this release cannot read.")
    content = content[_FILE_HEADER.size :]
    content = gzip.decompress(content) if is_compressed else content
    length_at, end, size = struct.Struct("<I").unpack_from, 0, len(content)
    while end < size:
        records: list[bytes] = []
        for _ in range(_NODES_PER_PASS):
            start = end + 4
            end = start + length_at(content, end)[0]
            records.append(content[start:end])
            if end >= size:
                break
        yield Messages(records)


def _decode(nodes: Messages) -> list[np.ndarray]:
    """The field numbers are those of YDF's model/decision_tree/decision_tree.proto."""
    regressor, condition = nodes.nested(2, 3)
    is_leaf = condition.are_empty()
    leaves, splits = regressor[is_leaf], condition[~is_leaf]
    (value,), (weight,) = (
        leaves.numbers({1: np.float32}),
        leaves.nested(2)[0].numbers({3: np.float64}),
    )
    (missing, attribute), (test,) = splits.numbers({1: np.int32, 2: np.int32}), splits.nested(3)
    (higher,) = test.nested(2)
    (threshold,), is_other = higher.numbers({1: np.float32}), higher.are_empty()
    others = test[is_other].as_bytes()
    return [is_leaf, value, weight, missing, attribute, threshold, is_other, others]


def _link(is_leaf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The roots and children of nodes that are listed depth first, negative child first."""
    # Counting splits up and leaves down, a split's positive child is the next node at its count.
    steps = np.where(is_leaf, np.int32(-1), np.int32(1))
    balance = steps.cumsum(dtype=np.int32) - steps
    order = np.argsort(balance, kind="stable").astype(np.int32)
    children = np.full((len(is_leaf), 2), -1, np.int32)
    children[:, 0] = np.arange(1, len(is_leaf) + 1)
    children[order[:-1], 1] = order[1:]
    children[is_leaf] = -1
    roots = np.flatnonzero(np.diff(np.minimum.accumulate(balance), prepend=1))
    return roots.astype(np.int32), children


def read_trees(
    model: ydf.GenericModel, spec_columns: Sequence[int], schema: Schema
) -> tuple[Forest, str | None]:
    """`spec_columns` has the data spec's column for each of the schema's.

    Also returns the name of the column of training weights, which only the saved form shows.
    """
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        files = sorted(Path(folder).glob("nodes-*"))
        passes = [_decode(nodes) for file in files for nodes in _records(file)]
        headers = [
            file.read_bytes() for file in Path(folder).glob("gradient_boosted_trees_header.pb")
        ]
        (weights,) = Messages([Path(folder, "header.pb").read_bytes()]).nested(4)
    if not passes:
        raise ValueError("model has no trees.")
    is_leaf, value, weight, missing, attribute, threshold, is_other, other_tests = map(
        np.concatenate, zip(*passes, strict=True)
    )
    reader = _OtherTests(model.data_spec(), spec_columns, schema)
    splits = np.flatnonzero(~is_leaf)
    column, missing = reader.column_of[attribute], missing != 0
    others = zip(other_tests, attribute[is_other].tolist(), missing[is_other].tolist(), strict=True)
    places, distinct = pd.factorize(pd.Series(list(others), dtype=object))
    tests = [reader.read(*test) for test in distinct]
    for index, field in enumerate((column, threshold, missing)):
        field[is_other] = np.array([test[index] for test in tests], field.dtype)[places]
    details = {n: tests[at][3] for n, at in zip(splits[is_other].tolist(), places, strict=True)}

    def by_node(of_splits: np.ndarray) -> np.ndarray:
        values = np.zeros(len(is_leaf), of_splits.dtype)
        values[splits] = of_splits
        return values

    roots, children = _link(is_leaf)
    forest = Forest(
        roots=roots,
        children=children,
        column=by_node(column),
        threshold=by_node(threshold),
        missing_is_positive=by_node(missing),
        leaf_values=value[:, None].astype(np.float64),
        leaf_weights=weight,
        category_sets={n: flags for n, flags in details.items() if isinstance(flags, np.ndarray)},
        projections={n: terms for n, terms in details.items() if isinstance(terms, Projection)},
    )
    column = model.data_spec().columns[int(weights.numbers({1: np.int32})[0][0])]
    name = None if weights.are_empty()[0] else column.name
    return _boosted(forest, headers[0]) if headers else forest, name


def _boosted(forest: Forest, header: bytes) -> Forest:
    """The field numbers are those of YDF's gradient_boosted_trees.proto."""
    loss, base, is_raw = Messages([header]).numbers({3: np.int32, 4: np.float32, 9: np.int32})
    has_link = loss[0] == _POISSON_LOSS and not is_raw[0]
    return forest.summed(float(base[0]), "log" if has_link else "identity")


class _OtherTests:
    """Reads every kind of split but the plain numerical one."""

    def __init__(self, data_spec: Message, spec_columns: Sequence[int], schema: Schema) -> None:
        from yggdrasil_decision_forests.model.decision_tree.decision_tree_pb2 import Condition

        self._parse = Condition.FromString
        self._columns = data_spec.columns
        self._codes = schema.codes_per_column().tolist()
        self.column_of = np.zeros(len(data_spec.columns), np.int32)
        self.column_of[list(spec_columns)] = np.arange(len(spec_columns))

    def read(
        self, message: bytes, attribute: int, missing: bool
    ) -> tuple[int, float, bool, np.ndarray | Projection | None]:
        """Returns the column, the threshold, whether missing is positive, and any set or terms."""
        ((field, test),) = self._parse(message).ListFields()
        column = self.column_of[attribute]
        flags = np.zeros(self._codes[column], bool)
        match field.name:
            case "oblique_condition":
                columns = self.column_of[test.attributes[:]]
                replacements = test.na_replacements[:] or [np.nan] * len(columns)
                numbers = np.array([test.weights[:], replacements], np.float32)
                return columns[0], test.threshold, missing, Projection(columns, *numbers)
            case "discretized_higher_condition":
                boundaries = self._columns[attribute].discretized_numerical.boundaries
                return column, boundaries[test.threshold - 1], missing, None
            case "true_value_condition":
                return column, 0.5, missing, None
            case "contains_condition":
                flags[test.elements[:]] = True
            case "contains_bitmap_condition":
                bitmap = np.frombuffer(test.elements_bitmap, np.uint8)
                flags[:] = np.unpackbits(bitmap, count=len(flags), bitorder="little")
            case "na_condition":
                missing = True
            case _:
                raise ValueError(
                    f"model has a {field.name}, which ForestVariance does not support. Pass its "
                    "leaf indices to LeafVariance instead."
                )
        flags[-1:] = missing
        return column, np.nan, missing, flags if len(flags) else None
