"""A file that holds one layer, without a Keras model around it."""

import io
import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from forest_var.model.fitted import FittedModel
from forest_var.served.settings import Settings
from forest_var.storage.stored import Keeper, Stored, as_blobs, as_json, reporting_damage
from forest_var.trees.ensemble import GivenLeaves

_CONFIG = "config"
_MODULES = ("tf_forest_var.layers", "tf_forest_var.tf_keras")


class Saved(NamedTuple):
    module: str  # That of the layer's class.
    arguments: dict
    settings: Settings
    model: FittedModel


def class_name(model: FittedModel) -> str:
    return "ForestVariance" if model.ensemble else "LeafVariance"


def write_to(
    file: BinaryIO, model: FittedModel, arguments: Mapping[str, object], module: str = _MODULES[0]
) -> None:
    if isinstance(model.trees, GivenLeaves):
        arguments = {**arguments, "num_leaves": model.trees.leaves_per_tree.tolist()}
    config = {"class": f"{module}.{class_name(model)}", "arguments": arguments}
    np.savez(file, **{_CONFIG: as_json(config), **dict(as_blobs(model))})  # type: ignore[arg-type]


def write(
    path: str | os.PathLike, model: FittedModel, arguments: Mapping[str, object], module: str
) -> None:
    """Whole or not at all."""
    draft = f"{os.fspath(path)}.draft-{secrets.token_hex(8)}"
    with open(draft, "xb") as file:
        try:
            write_to(file, model, arguments, module)
            file.flush()
            os.replace(draft, path)
        except BaseException:
            os.remove(draft)
            raise


def read(path: str | os.PathLike | BinaryIO, keep: Keeper = np.asarray) -> Saved:
    if isinstance(path, str | os.PathLike):
        name, content = os.fspath(path), Path(path).read_bytes()
    elif hasattr(path, "read"):
        name, content = getattr(path, "name", "<stream>"), path.read()
    else:
        raise TypeError(f"path must be a path or an open file, got {type(path).__name__}.")
    try:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        config = dict(json.loads(arrays.pop(_CONFIG).tobytes()))
    except Exception as error:  # Decoders raise errors of many types.
        raise ValueError(
            f"path {name!r} is damaged, or was not written by layer.save ({error!r}). For a "
            "file of model.save, use Keras's load_model."
        ) from error
    del content
    module, _, kind = str(config.get("class")).rpartition(".")
    if module not in _MODULES or kind not in ("ForestVariance", "LeafVariance"):
        raise ValueError(f"path {name!r} holds no layer, but {config.get('class')!r}.")
    stored = Stored.in_store(arrays)
    with reporting_damage():
        arguments = dict(config["arguments"])
        settings = Settings.checked(*map(arguments.__getitem__, Settings.__annotations__))
        given = GivenLeaves(arguments["num_leaves"]) if kind == "LeafVariance" else None
    model = FittedModel(given or stored.ensemble(), settings.ddof, settings.shrinkage)
    model.check_possible(settings.outputs or ())
    return Saved(module, arguments, settings, stored.into(model, keep))
