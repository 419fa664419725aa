"""Writes and reads a layer's stored state. docs/format.md specifies it."""

import base64
import contextlib
import io
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tf_forest_var import packing
from tf_forest_var.calibration.curves import NUM_PARAMETERS
from tf_forest_var.packing import PackedForest
from tf_forest_var.routing import ForestRouting, Routing
from tf_forest_var.schema import Schema
from tf_forest_var.state import FORMAT_VERSION, STAGES, STORED


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    """Decoders raise errors of many types on bytes that they cannot read."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"The layer's stored state is damaged: {error}.") from error


def check_version(version: Any) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The layer was stored in format version {version}, but this release of tf-forest-var "
            f"reads version {FORMAT_VERSION}. If the file is newer, upgrade the package."
        )


def to_text(arrays: Mapping[str, Any]) -> str:
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return base64.b64encode(zlib.compress(archive.getbuffer(), level=1)).decode()


def from_text(text: str) -> dict[str, np.ndarray]:
    with _reporting_damage():
        return dict(
            np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)
        )


def forest_arrays(routing: ForestRouting) -> dict[str, np.ndarray]:
    return {
        "forest": routing.packed.words,
        "leaf_values": routing.leaf_values,
        "schema": np.frombuffer(json.dumps(routing.schema.to_json()).encode(), np.uint8),
        "training_rows": np.array(routing.training_rows),
    }


def take_forest(arrays: dict[str, np.ndarray]) -> ForestRouting:
    """Takes the forest's arrays out of `arrays`."""
    with _reporting_damage():
        schema = Schema.from_json(json.loads(arrays.pop("schema").tobytes()))
        packed, values = PackedForest(arrays.pop("forest")), arrays.pop("leaf_values")
        packing.validate(packed, schema.codes_per_column())
        _check_table("leaf_values", values, np.float64, (packed.leaf_offsets[-1], None))
        training_rows = int(arrays.pop("training_rows"))
    return ForestRouting(packed, np.ascontiguousarray(values), schema, training_rows)


def _check_table(name: str, table: np.ndarray, dtype: type, shape: tuple) -> None:
    fits = table.ndim == len(shape) and all(
        size > 0 if wanted is None else size == wanted
        for size, wanted in zip(table.shape, shape, strict=True)
    )
    if table.dtype != dtype or not fits:
        raise ValueError(
            f"{name} should be {np.dtype(dtype)} of shape {shape}, but is {table.dtype} of shape "
            f"{table.shape}"
        )
    if not np.isfinite(table).all():
        raise ValueError(f"{name} has a value that is not finite")


def _expected_shapes(routing: Routing, tables: Mapping[str, np.ndarray]) -> dict[str, tuple]:
    routing = routing.with_leaves(len(tables["count"]))
    leaves, trees = routing.num_leaves, routing.num_trees
    targets = (tables["mean"] if routing.leaf_values is None else routing.leaf_values).shape[1]
    shapes: dict[str, tuple] = dict.fromkeys(
        ["mean", "deviations", "first_means"], (leaves, targets)
    )
    shapes |= {"count": (leaves,), "row_sketch": (None,), "in_bag": (1,), "coverage": (1,)}
    shapes |= {"jackknife_matrix": (trees, trees), "jackknife_prior": (targets, 3)}
    shapes["calibration_table"] = (leaves, 4 * targets)
    shapes["calibration_curves"] = (targets, NUM_PARAMETERS)
    if "second_forest" in tables:
        if not isinstance(routing, ForestRouting):
            raise ValueError("it has second trees but no first ones")
        second = PackedForest(tables["second_forest"])
        packing.validate(second, routing.schema.codes_per_column())
        if second.num_trees != trees:
            raise ValueError(f"it has {second.num_trees} second trees for {trees} trees")
        shapes |= {"second_forest": (None,), "second_tally": (3,)}
        shapes["second_values"] = (second.leaf_offsets[-1], targets)
    return shapes


def checked_statistics(routing: Routing, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the tables of a stored form, once they are known to be whole and this forest's."""
    with _reporting_damage():
        version, fingerprint = arrays.pop("header")[:2].tolist()
    check_version(version)
    if fingerprint != routing.fingerprint:
        raise ValueError("The stored statistics are those of another forest than this layer's.")
    with _reporting_damage():
        tables = {name: table for name, table in arrays.items() if table.size}
        stages = [stage for stage, names in STAGES.items() if names.keys() & tables.keys()]
        needed = {name for stage in stages for name in STAGES[stage] | STAGES["adapt"]}
        if needed != tables.keys():
            raise ValueError(f"it lacks or should not have {sorted(needed ^ tables.keys())}")
        shapes = _expected_shapes(routing, tables) if tables else {}
        for name, table in tables.items():
            _check_table(name, table, STORED[name][0], shapes[name])
        for name in ("count", "deviations", "jackknife_prior", "coverage"):
            if name in tables and tables[name].min() < 0:
                raise ValueError(f"{name} has a negative value")
    return tables
