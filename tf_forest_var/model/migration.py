"""Brings what was stored in format 1 into the current format. Nothing else knows format 1."""

import base64
import io
import zlib

import numpy as np

from tf_forest_var.model.header import Header
from tf_forest_var.stages.base import Arrays, Context
from tf_forest_var.util.types import Array

# In the order of get_weights.
WEIGHTS = (
    *("count", "mean", "deviations", "row_sketch", "in_bag"),
    *("second_forest", "second_values", "first_means", "second_tally"),
    *("jackknife_matrix", "jackknife_prior"),
    *("calibration_table", "calibration_curves", "coverage"),
)
# A checkpoint matches variables by key, so the tables that replaced these keep their keys.
CHECKPOINT_KEYS: dict[str, str] = {}


def from_text(text: str) -> Arrays:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)


def from_checkpoint(variables: Arrays) -> dict[str, np.ndarray]:
    by_key = {CHECKPOINT_KEYS.get(name, name): array for name, array in variables.items()}
    return {name: array for name, array in by_key.items() if name in WEIGHTS}


def header(words: np.ndarray, context: Context) -> np.ndarray:
    """Format 1 did not record ddof and shrinkage here."""
    return Header(int(words[1]), context.ddof, context.shrinkage).words()


def tables(old: Arrays, context: Context) -> dict[str, Array]:
    new: dict[str, Array] = dict(old)
    if "calibration_table" in old:
        new["calibration_table"] = np.hsplit(old["calibration_table"], 2)[1]
    return new
