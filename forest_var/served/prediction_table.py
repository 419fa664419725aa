"""Outputs as a DataFrame, with one column for each number of a row."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from forest_var.inputs.containers import as_table, in_batches, rows_per_batch
from forest_var.inputs.lazy_pandas import is_column, is_frame, pandas
from forest_var.model.fitted import FittedModel
from forest_var.served.outputs import Outputs
from forest_var.types import Features

if TYPE_CHECKING:
    from pandas import DataFrame


def column_names(model: FittedModel, keys: Sequence[str]) -> list[str]:
    suffixes = [f"_{k}" for k in range(model.targets)] if model.targets > 1 else [""]
    levels = model.calibration.record.quantiles.tolist() if model.calibration else []
    stems = {
        key: [f"quantile_{p}" for p in levels] if key == "quantiles" else [key] for key in keys
    }
    ends = {key: [""] if key == "out_of_range" else suffixes for key in keys}
    return [stem + end for key in keys for stem in stems[key] for end in ends[key]]


def table_of_batches(
    outputs: Outputs, batches: Iterable[Features], keys: Sequence[str] | None, dtype: np.dtype
) -> "DataFrame":
    keys, dtype = outputs.model.available(keys), np.promote_types(dtype, np.float32)
    parts = []
    for batch in batches:
        values = map(np.asarray, outputs(batch, keys, dtype).values())
        parts.append(np.vstack([v.reshape(len(v), math.prod(v.shape[1:])).T for v in values]))
    if not parts:
        raise ValueError("The dataset x has no batches.")
    whole = parts[0] if len(parts) == 1 else np.hstack(parts)
    return pandas().DataFrame(whole.T, columns=column_names(outputs.model, keys), copy=False)


def prediction_table(
    outputs: Outputs, x: Features, keys: Sequence[str] | None, dtype: np.dtype
) -> "DataFrame":
    x = as_table(x)
    batches = in_batches(x, rows_per_batch(outputs.engine.schema.num_columns))
    table = table_of_batches(outputs, batches, keys, dtype)
    if is_frame(x) or (is_column(x) and hasattr(x, "index")):
        table.index = x.index
    return table
