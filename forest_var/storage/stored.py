"""Turns a fitted model into named arrays, and checks them on the way back."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from forest_var.model.fitted import LATER_TABLES, PARTS, TABLES, FittedModel
from forest_var.model.leaf_statistics import exact_table
from forest_var.model.leaf_table import EXACT
from forest_var.model.moments import Moments
from forest_var.model.tables import Table
from forest_var.storage import compression, migration
from forest_var.storage.header import FORMAT_VERSION, Header, check_version
from forest_var.trees.aggregation import Aggregation
from forest_var.trees.ensemble import Ensemble
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.schema import Schema
from forest_var.trees.step_table import StepTable
from forest_var.trees.validation import validate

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

# Moves an array to where it will stay. One at a time, that holds no model twice.
type Keeper = Callable[[np.ndarray], np.ndarray]


class Store(Protocol):
    """What Keras hands a layer to load its weights from."""

    def keys(self) -> Iterable[str]: ...
    def __getitem__(self, name: str) -> np.ndarray: ...


@contextlib.contextmanager
def reporting_damage() -> Iterator[None]:
    """Decoders raise errors of many types on bytes that they cannot read."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"The layer's stored state is damaged: {error}.") from error


class Stored:
    """A stored layer of any format version. Arrays are read one at a time, to save memory."""

    def __init__(self, header: np.ndarray, names: Iterable[str], read: Callable[[str], np.ndarray]):
        with reporting_damage():
            self._version = int(header[0])
        check_version(self._version)
        self._header, self._read = header, read
        self._names = [name for name in names if name != "header"]

    @classmethod
    def in_store(cls, store: Store) -> "Stored":
        def read(name: str) -> np.ndarray:
            array = np.asarray(store[name])
            return array if header[0] == 1 else compression.decompress(array)

        with reporting_damage():
            header = np.asarray(store["header"])
        return cls(header, store.keys(), read)

    @classmethod
    def in_text(cls, text: str, version: object) -> "Stored":
        check_version(version)
        with reporting_damage():
            store = (migration.from_text if version == 1 else compression.from_text)(text)
        return cls.in_store(store)

    @classmethod
    def in_list(cls, weights: Sequence[np.ndarray]) -> "Stored":
        with reporting_damage():
            header = np.asarray(weights[0])
            earlier = {1: migration.WEIGHTS, 2: _STORED[: -len(LATER_TABLES)]}
            names = earlier.get(int(header[0]), _STORED)
        if len(weights) != len(names) + 1:
            raise ValueError(f"weights must be {len(names) + 1} arrays, got {len(weights)}.")
        arrays = dict(zip(names, map(np.array, weights[1:]), strict=True))
        return cls(header, names, arrays.__getitem__)

    def ensemble(self) -> Ensemble:
        with reporting_damage():
            features, aggregation = json.loads(self._read("schema").tobytes()), {}
            if self._version < FORMAT_VERSION:
                features = migration.schema(features, self._version)
            if self._version > 1:
                aggregation = json.loads(self._read("model").tobytes())
            is_stretched = self._version == 2 and aggregation["forest_per_target"]
            aggregation = migration.aggregation(aggregation) if self._version == 2 else aggregation
            schema, steps = Schema.from_json(features), None
            if set(_OF_THE_STEPS) & set(self._names) or schema.dtype != "float32":
                steps = StepTable(*map(self._read, _OF_THE_STEPS))
                steps.validate(schema.num_columns)
            packed, values = PackedForest(self._read("forest")), self._read("leaf_values")
            rows = int(self._read("training_rows"))
            origin = str(aggregation.pop("origin", "forest"))
            sizes = tuple(map(int, aggregation.pop("trees_per_target", ())))
            summed = Aggregation(**aggregation, trees_per_target=sizes)
            ensemble = Ensemble(packed, values, schema, steps, summed, rows, origin)
            validate(packed, ensemble.walked_codes())
            Table("leaf_values", np.float64, (packed.leaf_offsets[-1], None)).check(values, {})
            if len(schema.transforms) not in (0, ensemble.targets):
                raise ValueError(
                    "the number of target transforms differs from the number of targets"
                )
            ensemble = migration.forest_per_target(ensemble) if is_stretched else ensemble
            if ensemble.targets == 1 and summed.link in ("sorted", "rising"):
                raise ValueError(f"its link {summed.link!r} needs several targets")
            sizes = ensemble.aggregation.trees_per_target
            is_split = len(sizes) == ensemble.targets and sum(sizes) == packed.num_trees
            if sizes and not (is_split and min(sizes) > 0):
                raise ValueError(
                    "the numbers of trees per target do not match its trees and targets"
                )
            return ensemble

    def header(self, model: FittedModel) -> Header:
        with reporting_damage():
            if self._version < FORMAT_VERSION:
                return migration.header(self._header, model)
            return Header.from_words(self._header)

    def into(self, model: FittedModel, keep: Keeper = np.asarray) -> FittedModel:
        """The model with these statistics, once they are known to be whole and its own."""
        with reporting_damage():
            names = (name for name in self._names if name not in _OF_THE_ENSEMBLE)
            arrays = {name: array for name in names if (array := self._read(name)).size}
        Header.of(model).require_same(self.header(model), "The stored statistics are")
        with reporting_damage():
            if self._version < FORMAT_VERSION:
                arrays = migration.tables(arrays, model, self._version)
            arrays = _restored(model, arrays) if arrays else {}
        return model.with_arrays({name: keep(arrays.pop(name)) for name in list(arrays)})


def _restored(model: FittedModel, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Checks the arrays, and adds what is not stored."""
    trees = model.trees.with_leaves(len(arrays["count"]))
    offsets, targets = trees.leaf_offsets, trees.targets or arrays["mean"].shape[1]
    sizes, unchecked = (
        {"leaves": offsets[-1], "trees": len(offsets) - 1, "targets": targets},
        {*arrays},
    )
    for part in PARTS.values():
        tables = [table for table in part.tables() if table.is_stored]
        if found := unchecked & (names := {table.name for table in tables}):
            if found != names:
                raise ValueError(f"it lacks {sorted(names - found)}")
            sizes |= part.sizes(trees, arrays)
            for table in tables:
                table.check(arrays[table.name], sizes)
            unchecked -= names
    if unchecked:
        raise ValueError(f"it has the unexpected arrays {sorted(unchecked)}")
    moments = Moments(arrays["count"], arrays["mean"], arrays["deviations"])
    arrays["leaf_table"] = exact_table(trees, moments, model.ddof, model.shrinkage)
    if "calibration_table" in arrays:
        arrays["calibration_table"] = np.hstack([arrays["leaf_table"], arrays["calibration_table"]])
    return arrays


def _to_store(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    stored = {name: arrays[name] for name in _STORED if name in arrays}
    if "calibration_table" in stored:
        exact_width = EXACT.width(len(stored["calibration_curves"]))
        stored["calibration_table"] = stored["calibration_table"][:, exact_width:]
    return stored


def checkpoint_key(name: str) -> str:
    return migration.CHECKPOINT_KEYS.get(name, name)


def from_checkpoint(header: np.ndarray, variables: Mapping[str, np.ndarray]) -> Stored:
    """A checkpoint holds the tables as they are served, and not in their stored form."""
    with reporting_damage():
        arrays = (migration.from_checkpoint if header[0] == 1 else _to_store)(variables)
    return Stored(header, arrays, arrays.__getitem__)


def as_list(model: FittedModel) -> list[np.ndarray]:
    stored = _to_store(model.arrays())
    return [Header.of(model).words(), *(np.array(stored.get(name, [])) for name in _STORED)]


def as_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def as_blobs(model: FittedModel) -> Iterator[tuple[str, np.ndarray]]:
    """The whole model, an array at a time."""
    yield "header", Header.of(model).words()
    arrays = _to_store(model.arrays())
    if ensemble := model.ensemble:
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
