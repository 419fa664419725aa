"""A file that holds one layer, without a Keras model around it."""

import json
import os
import secrets
from collections.abc import Iterable

import numpy as np

from tf_forest_var.model.storage import Stored, as_json

_CONFIG = "config"


def write(path: str | os.PathLike, config: dict, blobs: Iterable[tuple[str, np.ndarray]]) -> None:
    """Whole or not at all."""
    draft = f"{os.fspath(path)}.draft-{secrets.token_hex(8)}"
    arrays = {_CONFIG: as_json(config), **dict(blobs)}
    with open(draft, "xb") as file:
        try:
            np.savez(file, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.replace(draft, path)
        except BaseException:
            os.remove(draft)
            raise


def read(path: str | os.PathLike) -> tuple[dict, Stored]:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            config = dict(json.loads(arrays.pop(_CONFIG).tobytes()))
        except Exception as error:  # Decoders raise errors of many types.
            raise ValueError(
                f"path {os.fspath(path)!r} is damaged, or was not written by layer.save "
                f"({error!r}). For a file of model.save, use Keras's load_model."
            ) from error
    return config, Stored.in_store(arrays)
