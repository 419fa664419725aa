"""Writes and reads a layer's stored state. docs/format.md specifies it."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tf_forest_var.core.aggregation import Aggregation
from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.packed_forest import PackedForest
from tf_forest_var.core.schema import Schema
from tf_forest_var.core.steps import StepTable
from tf_forest_var.core.validation import validate
from tf_forest_var.model import compression, migration
from tf_forest_var.model.header import FORMAT_VERSION, Header, check_version
from tf_forest_var.model.statistics import TABLES, Statistics
from tf_forest_var.stages import STAGES
from tf_forest_var.stages.base import Arrays, Context, Shape, Table
from tf_forest_var.util.types import Array

_OF_THE_STEPS = ("step_layout", "step_edges", "step_values")
_OF_THE_ENSEMBLE = (
    "forest",
    "leaf_values",
    "schema",
    "training_rows",
    "model",
    *_OF_THE_STEPS,
)
_STORED = [name for name, table in TABLES.items() if table.is_stored]


class Store(Protocol):
    """What Keras hands a layer to load its weights from."""

    def keys(self) -> Iterable[str]: ...
    def __getitem__(self, name: str) -> np.ndarray: ...


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    """Decoders raise errors of many types on bytes that they cannot read."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"The layer's stored state is damaged: {error}.") from error


def _check_table(name: str, array: np.ndarray, table: Table, shape: Shape) -> None:
    fits = array.ndim == len(shape) and all(
        size > 0 if wanted is None else size == wanted
        for size, wanted in zip(array.shape, shape, strict=True)
    )
    if array.dtype != table.dtype or not fits:
        raise ValueError(
            f"{name} should be {np.dtype(table.dtype)} of shape {shape}, but is {array.dtype} of "
            f"shape {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has a value that is not finite")
    if not table.can_be_negative and array.min() < 0:
        raise ValueError(f"{name} has a negative value")


class Stored:
    """A stored layer of any format version. Arrays are read one at a time, to save memory."""

    def __init__(self, header: np.ndarray, names: Iterable[str], read: Callable[[str], np.ndarray]):
        with _reporting_damage():
            self._version = int(header[0])
        check_version(self._version)
        self._header, self._read = header, read
        self._names = [name for name in names if name != "header"]

    @classmethod
    def in_store(cls, store: Store) -> "Stored":
        def read(name: str) -> np.ndarray:
            array = np.asarray(store[name])
            return array if header[0] == 1 else compression.decompress(array)

        with _reporting_damage():
            header = np.asarray(store["header"])
        return cls(header, store.keys(), read)

    @classmethod
    def in_text(cls, text: str, version: object) -> "Stored":
        check_version(version)
        with _reporting_damage():
            store = (migration.from_text if version == 1 else compression.from_text)(text)
        return cls.in_store(store)

    @classmethod
    def in_list(cls, weights: Sequence[np.ndarray]) -> "Stored":
        with _reporting_damage():
            header = np.asarray(weights[0])
            names = migration.WEIGHTS if header[0] == 1 else _STORED
        if len(weights) != len(names) + 1:
            raise ValueError(f"weights must be {len(names) + 1} arrays, got {len(weights)}.")
        arrays = dict(zip(names, map(np.asarray, weights[1:]), strict=True))
        return cls(header, names, arrays.__getitem__)

    def ensemble(self) -> Ensemble:
        with _reporting_damage():
            features, aggregation = json.loads(self._read("schema").tobytes()), {}
            if self._version < FORMAT_VERSION:
                features = migration.schema(features, self._version)
            if self._version > 1:
                aggregation = json.loads(self._read("model").tobytes())
            schema, steps = Schema.from_json(features), None
            if set(_OF_THE_STEPS) & set(self._names) or schema.dtype != "float32":
                steps = StepTable(*map(self._read, _OF_THE_STEPS))
                steps.validate(schema.num_columns)
            codes = steps.codes_per_function() if steps else schema.codes_per_column()
            validate(packed := PackedForest(self._read("forest")), codes)
            values = np.ascontiguousarray(self._read("leaf_values"))
            shape = (packed.leaf_offsets[-1], None)
            _check_table("leaf_values", values, Table(np.float64, 2), shape)
            if len(schema.transforms) not in (0, values.shape[1]):
                raise ValueError("it has not one transform for each target")
            rows = int(self._read("training_rows"))
            origin = str(aggregation.pop("origin", "forest"))
            sizes = tuple(map(int, aggregation.pop("trees_per_target", ())))
            summed = Aggregation(**aggregation, trees_per_target=sizes)
            ensemble = Ensemble(packed, values, schema, steps, summed, rows, origin)
            ensemble = migration.ensemble(ensemble) if self._version == 2 else ensemble
            sizes = ensemble.aggregation.trees_per_target
            is_split = len(sizes) == ensemble.targets and sum(sizes) == packed.num_trees
            if sizes and not (is_split and min(sizes) > 0):
                raise ValueError("its targets do not share out its trees")
            return ensemble

    def header(self, context: Context) -> Header:
        with _reporting_damage():
            if self._version < FORMAT_VERSION:
                return migration.header(self._header, context)
            return Header.from_words(self._header)

    def tables(self, context: Context) -> dict[str, Array]:
        """All of a layer's tables, once they are known to be whole and this layer's."""
        with _reporting_damage():
            names = (name for name in self._names if name not in _OF_THE_ENSEMBLE)
            tables: dict[str, Array] = {
                name: tf.convert_to_tensor(self._read(name)) for name in names
            }
            tables = {name: table for name, table in tables.items() if 0 not in table.shape}
        Header.of(context).require_same(self.header(context), "The stored statistics are")
        with _reporting_damage():
            if self._version < FORMAT_VERSION:
                tables = migration.tables(tables, context, self._version)
            return _checked_and_restored(context, tables)


def _views(tables: Mapping[str, Array]) -> dict[str, np.ndarray]:
    return {name: np.asarray(table) for name, table in tables.items()}


def _checked_and_restored(context: Context, tables: dict[str, Array]) -> dict[str, Array]:
    if not tables:
        return tables
    stages = [s for s in STAGES if s is STAGES[0] or s.tables.keys() & tables.keys()]
    needed = {name for stage in stages for name in stage.tables if name in _STORED}
    if needed != tables.keys():
        raise ValueError(f"it lacks or should not have {sorted(needed ^ tables.keys())}")
    engine = context.engine.with_leaves(len(tables["count"]))
    targets = engine.targets or tables["mean"].shape[1]
    for stage in stages:
        for name, shape in stage.shapes(engine, targets, _views(tables)).items():
            _check_table(name, np.asarray(tables[name]), stage.tables[name], shape)
        restored = stage.restored(context, tables)
        tables |= {name: tf.convert_to_tensor(table) for name, table in restored.items()}
        del restored
    return tables


def from_checkpoint(header: np.ndarray, variables: Arrays) -> Stored:
    """A checkpoint holds the tables as they are served, and not in their stored form."""
    with _reporting_damage():
        if header[0] == 1:
            arrays = migration.from_checkpoint(variables)
        else:
            present = (s for s in STAGES if any(variables[name].size for name in s.tables))
            arrays = {name: array for s in present for name, array in s.stored(variables).items()}
    return Stored(header, arrays, arrays.__getitem__)


def as_list(context: Context, statistics: Statistics) -> list[np.ndarray]:
    stored = statistics.stored()
    return [Header.of(context).words(), *(np.array(stored.get(name, [])) for name in _STORED)]


def as_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def as_blobs(context: Context, statistics: Statistics) -> Iterator[tuple[str, np.ndarray]]:
    """The whole layer, an array at a time."""
    yield "header", Header.of(context).words()
    arrays = statistics.stored()
    if ensemble := context.engine.ensemble:
        parts = (
            ensemble.packed.words,
            ensemble.leaf_values,
            as_json(ensemble.schema.to_json()),
            np.array(ensemble.training_rows),
            as_json(vars(ensemble.aggregation) | {"origin": ensemble.origin}),
            *(vars(ensemble.steps).values() if ensemble.steps else ()),
        )
        arrays |= zip(_OF_THE_ENSEMBLE, parts, strict=False)
    for name, array in arrays.items():
        yield name, compression.compress(array)
