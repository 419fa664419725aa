"""What `calibrate` learns from the features themselves, and not from the model's leaves.

Each target has two runs of small trees, either of which may be empty. They read the encoded columns
and those of `by`, rounded to float32. Their means are further terms of the target's curves.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.tables import Part, table
from forest_var.trees.aggregation import Aggregation
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.schema import Schema
from forest_var.trees.target_transform import FAR
from forest_var.trees.validation import validate
from forest_var.types import Array

# The first run is a booster: of the residuals' centre, log size and skew, and of the log odds of
# y's commonest value. The second looks up how far `by` moves each end of the interval, and counts
# unseen categories.
CENTRE, SIZE, SKEW, MASS, BY_LOWER, BY_UPPER, UNSEEN = range(7)
TERMS, RUNS, WIDTH = UNSEEN, 2, 4


def describe_by(names: Sequence[str], further: Schema) -> np.ndarray:
    return np.frombuffer(json.dumps({"by": names, "further": further.to_json()}).encode(), np.uint8)


def _further(by_columns: np.ndarray) -> Schema:
    return Schema.from_json(json.loads(by_columns.tobytes())["further"])


def columns_read(own: Schema, further: Schema) -> Schema:
    return Schema(own.features + further.features, own.has_names, ignored=own.ignored)


@dataclasses.dataclass(frozen=True, eq=False)
class NoiseTrees(Part):
    words: np.ndarray = table("noise_forest", np.uint32, None)  # Of a `PackedForest`.
    values: np.ndarray = table("noise_values", np.float64, "noise leaves", WIDTH)
    runs: np.ndarray = table("noise_runs", np.int64, "runs", 2, can_be_negative=False)
    # For each column, the least and the greatest ordinary value, and 1 if NaN is ordinary too.
    limits: np.ndarray = table("feature_limits", np.float64, "inputs", 3)
    # JSON: the names in `by`, and the schema of those that are no features of the model.
    by_columns: np.ndarray = table("by_columns", np.uint8, None)

    @classmethod
    def sizes(cls, trees: Trees, stored: Mapping[str, np.ndarray]) -> dict[str, int]:
        if not isinstance(trees, Ensemble) or "calibration_table" not in stored:
            raise ValueError("it has noise trees, but no calibrated model")
        read = columns_read(trees.schema, _further(stored["by_columns"]))
        validate(packed := PackedForest(stored["noise_forest"]), read.codes_per_column())
        runs = stored["noise_runs"]
        if runs.max() > packed.num_trees or np.diff(runs).min() < 0:
            raise ValueError("its runs of noise trees do not fit those trees")
        leaves, count = packed.leaf_offsets[-1], RUNS * trees.targets
        return {"noise leaves": leaves, "runs": count, "inputs": read.num_columns}

    @classmethod
    def none(cls, ensemble: Ensemble) -> "NoiseTrees":
        """No trees and no limits. A packed forest has at least one leaf."""
        columns, runs = (
            ensemble.schema.num_columns,
            np.zeros((RUNS * ensemble.targets, 2), np.int64),
        )
        words = np.array([1, 1, 2, columns, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0], np.uint32)
        limits = np.tile([-FAR, FAR, 1.0], (columns, 1))
        return cls(words, np.zeros((1, WIDTH)), runs, limits, describe_by((), Schema(())))

    @property
    def has_limits(self) -> bool:
        return bool(np.any(self.limits != [-FAR, FAR, 1]))

    @functools.cached_property
    def by(self) -> tuple[str, ...]:
        return tuple(json.loads(self.by_columns.tobytes())["by"])

    @functools.cached_property
    def further(self) -> Schema:
        return _further(self.by_columns)

    @functools.cached_property
    def ranges(self) -> list[range]:
        return [range(*ends) for ends in self.runs.tolist()]

    def ensemble(self, own: Schema) -> Ensemble:
        schema, summed = columns_read(own, self.further), Aggregation(is_boosted=True)
        return Ensemble(PackedForest(self.words), self.values[:, :1], schema, None, summed, 0)


@np.errstate(over="ignore")
def outside_limits(x: Array, limits: Array) -> Array:
    """For each row, how many of its columns are."""
    xp = namespace_of(x)
    ends = xp.where(abs(limits) < FAR, limits, limits * FAR)
    values, low, high = xp.astype(x, np.float64), ends[:, 0], ends[:, 1]

    def count(is_set: Array) -> Array:
        return xp.astype(is_set, np.float64)

    # NaN fails every comparison.
    beyond = xp.maximum(count(values < low), count(values > high))
    within = count(values >= low) * count(values <= high)
    has_nan = limits[:, 2] > 0
    return xp.sum(xp.where(has_nan, beyond, -within), axis=1) + xp.sum(1 - limits[:, 2], axis=0)
