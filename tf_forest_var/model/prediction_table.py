"""A layer's outputs as a DataFrame."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tf_forest_var.data.containers import as_table
from tf_forest_var.data.rows import refuse_infinite, rows_per_batch
from tf_forest_var.data.tables import in_batches
from tf_forest_var.model.predictor import Predictor
from tf_forest_var.stages import calibration
from tf_forest_var.util.types import Examples, Features


def _batches(x: Examples, rows: int) -> Iterator[Features]:
    if not isinstance(x, tf.data.Dataset):
        return in_batches(x, rows)
    refuse_infinite(x)
    return (element[0] if isinstance(element, tuple) else element for element in x)


def prediction_table(
    predictor: Predictor, x: Examples, selected: Sequence[str] | None, dtype: tf.DType
) -> pd.DataFrame:
    statistics, x = predictor.statistics, as_table(x)
    keys, dtype = statistics.available(selected), dtype if dtype.size >= 4 else tf.float32
    batches = _batches(x, rows_per_batch(predictor.engine.encoder.columns))
    if not (parts := [predictor.outputs(batch, keys, dtype) for batch in batches]):
        raise ValueError("The dataset x has no batches.")
    suffixes = [f"_{k}" for k in range(statistics.targets)] if statistics.targets > 1 else [""]
    names, columns = [], []
    for key in keys:
        stems = [key]
        if key == "quantiles":
            stems = [
                f"quantile_{level}" for level in calibration.STAGE.describe(statistics).quantiles
            ]
        names += [stem + suffix for stem in stems for suffix in suffixes]
        values = np.concatenate([np.asarray(part[key]) for part in parts])
        columns.append(values.reshape(-1, len(stems) * len(suffixes)).T)
    index = x.index if isinstance(x, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(np.concatenate(columns).T, index, names, copy=False)
