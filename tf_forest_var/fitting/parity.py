"""Checks that `mean` is what the source model's own `predict` gives."""

import warnings

import numpy as np

from forest_var.trees.schema import CATEGORY_BASE
from forest_var.trees.target_transform import FAR, to_own_scale
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.walker import Walker
from tf_forest_var.sources.base import Source

# The libraries take a few milliseconds for this many rows, a twentieth of a large adapt.
_EVEN_ROWS, _UNUSUAL_ROWS = 96, 96
_ROWS_TO_SEARCH = 4096
_CELLS_TO_SEARCH = 1 << 16
_FLOAT64_ERROR = 1e-9  # Target transforms are recognised to this precision.


def _sample(engine: Walker, rows: Rows) -> np.ndarray:
    """Rows from all over, and those that readers get wrong: empty cells and each category."""
    if len(rows) <= _EVEN_ROWS + _UNUSUAL_ROWS:
        return np.arange(len(rows))
    count = int(np.clip(_CELLS_TO_SEARCH // engine.schema.num_columns, _EVEN_ROWS, _ROWS_TO_SEARCH))
    searched = np.arange(0, len(rows), -(-len(rows) // count))
    x = rows.x[searched]
    unusual = [np.isnan(x).argmax(axis=0), rows.y[searched].argmin(0), rows.y[searched].argmax(0)]
    for column in np.flatnonzero(engine.schema.codes_per_column())[:_UNUSUAL_ROWS]:
        unusual.append(np.unique(x[:, column], return_index=True)[1][::-1])
    # The first of each kind, then the second of each, and so on.
    turn = np.concatenate([np.arange(len(kind)) for kind in unusual])
    chosen = np.concatenate(unusual)[np.argsort(turn, kind="stable")][:_UNUSUAL_ROWS]
    return np.union1d(searched[chosen], np.linspace(0, len(rows) - 1, _EVEN_ROWS).astype(int))


def _ask(engine: Walker, source: Source, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of some rows that the library takes, and its predictions for them."""
    some = _sample(engine, rows)
    x, is_category = rows.x[some], engine.schema.codes_per_column() > 0
    is_known = np.all(x[:, is_category] != CATEGORY_BASE, axis=1)
    is_plain = is_known & np.all(abs(x) <= np.finfo(np.float32).max, axis=1)
    failure = None
    # The layer takes some values that the library refuses, such as infinities.
    for chosen in (some[is_known | source.predicts_unseen], some[is_plain]):
        try:
            with source.quiet(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if len(chosen):
                    predictions = source.predict(source.arranged(rows.table(chosen)))
                    return chosen, np.asarray(predictions, float).reshape(len(chosen), -1)
        except Exception as error:  # Each library has errors of its own types.
            failure = error
    if failure:
        warnings.warn(
            f"The layer's mean could not be checked, because the model's own predict does not take "
            f"these rows: {failure}",
            stacklevel=2,
        )
    return some[:0], rows.y[:0]


def check_parity(engine: Walker, source: Source, rows: Rows, first_row: int = 0) -> None:
    if not source.can_predict:
        return
    some, theirs = _ask(engine, source, rows)
    if not len(some):
        return
    score, size = (sums.reshape(len(some), -1) for sums in engine.own_sums(rows.x[some])[:2])
    # A sum in float32 can be off by this much, in whatever order it is taken.
    error = max(float(np.finfo(source.dtype).eps) * (engine.num_trees + 8), _FLOAT64_ERROR)
    slack = error * (size + np.median(size, axis=0) + (engine.aggregation.link != "identity"))
    low, ours, high = (
        np.asarray(to_own_scale(source.schema.transforms, engine.aggregation.prediction(v)))
        for v in (score - slack, score, score + slack)
    )
    if theirs.shape != ours.shape:
        theirs = np.full_like(ours, np.nan)
    margin = error * (abs(ours) + np.median(abs(ours), axis=0))
    # Beyond the range of a target transform, the library has no number to give.
    is_right = (
        ((low - margin <= theirs) & (theirs <= high + margin)) | (high >= FAR) | (low <= -FAR)
    )
    if not is_right.all():
        row, target = np.argwhere(~is_right)[0]
        raise ValueError(
            f"The layer does not reproduce this model. For row {first_row + some[row]} of x, the "
            f"model predicts {theirs[row, target]:.9g} and the layer {ours[row, target]:.9g}. "
            "Either the model has changed since the layer was made, or it uses something that this "
            "release of tf-forest-var does not know."
        )
