"""Brings what was stored in formats 1 and 2 into the current format."""

import base64
import dataclasses
import io
import zlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.schema import NONE_CATEGORY, StoredSchema
from tf_forest_var.model.header import Header
from tf_forest_var.stages import shard
from tf_forest_var.stages.base import Arrays, Context
from tf_forest_var.stages.calibration import basis
from tf_forest_var.stages.calibration.curves import Curves
from tf_forest_var.stages.calibration.levels import interval_levels
from tf_forest_var.stages.calibration.provenance import Method
from tf_forest_var.stages.calibration.record import Record
from tf_forest_var.stages.calibration.smearing import UNLIMITED, Smearing
from tf_forest_var.stages.calibration.support import Support
from tf_forest_var.stages.exact import leaf_table, moments_of
from tf_forest_var.util.types import Array

# In the order of get_weights.
WEIGHTS = (
    *("count", "mean", "deviations", "row_sketch", "in_bag"),
    *("second_forest", "second_values", "first_means", "second_tally"),
    *("jackknife_matrix", "jackknife_prior"),
    *("calibration_table", "calibration_curves", "coverage"),
)
# A checkpoint matches variables by key, so the tables that replaced these keep their keys.
CHECKPOINT_KEYS = {"row_record": "in_bag", "calibration_record": "coverage"}
# What a target's curves have gained since format 2, by place: `toward_pole` and `slope`.
_ADDED_TO_CURVES = [289, 291], [UNLIMITED, 0]


def from_text(text: str) -> Arrays:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)


def from_checkpoint(variables: Arrays) -> dict[str, np.ndarray]:
    by_key = {CHECKPOINT_KEYS.get(name, name): array for name, array in variables.items()}
    return {name: array for name, array in by_key.items() if name in WEIGHTS}


def schema(old: StoredSchema, version: int) -> StoredSchema:
    of_1 = {"dtype": "float32", "absent_is_missing": False, "coded": [], "weight": None}
    added = {"dtypes": (), "shares_target": False}
    return old | added | (of_1 | {"transforms": []} if version == 1 else {})  # type: ignore[return-value]


def ensemble(old: Ensemble) -> Ensemble:
    """Format 2 stretched each target's forest about a centre, to average it with all the others."""
    if not old.aggregation.forest_per_target:
        return old
    stretched, targets = old.leaf_values, old.targets
    trees, centres = (
        old.packed.num_trees // targets,
        np.append(stretched[-1, :-1], stretched[0, -1]),
    )
    owner = np.repeat(np.arange(targets), np.diff(old.packed.leaf_offsets[::trees]))
    values = np.where(
        owner[:, None] == range(targets), centres + (stretched - centres) / targets, 0
    )
    aggregation = dataclasses.replace(old.aggregation, trees_per_target=(trees,) * targets)
    return dataclasses.replace(old, leaf_values=values, aggregation=aggregation)


def header(words: np.ndarray, context: Context) -> Header:
    """Format 1 did not record ddof and shrinkage here."""
    own, ensemble = Header.of(context), context.engine.ensemble
    settings = words[2:4].view(np.float64).tolist() if words[0] == 2 else own[1:3]
    # A fingerprint's upper half is of the splits, and its lower half of the leaves' values. Where
    # one of them has another form today, the other tells the model.
    differences = int(words[1]) ^ own.fingerprint
    if ensemble and ensemble.aggregation.trees_per_target:
        differences >>= 32
    elif ensemble and any(
        NONE_CATEGORY.encode() in c.codes for c in ensemble.schema.column_categories if c
    ):
        differences &= 2**31 - 1
    return Header(own.fingerprint ^ differences, *settings)


def _curves(flat: np.ndarray) -> np.ndarray:
    """Format 1 had the interval's two curves alone, in units of the calibrated deviation."""
    (floor,), starts, slopes, coefficients = np.split(flat, [1, 11, 21])
    (u_starts, mean_starts), (u_slopes, mean_slopes) = starts.reshape(2, -1), slopes.reshape(2, -1)
    origin, none = mean_starts[0], np.zeros(basis.RAMPS)
    knots = (
        np.stack([mean_starts - origin, u_starts, none]),
        np.stack([mean_slopes, u_slopes, none]),
    )
    rows = coefficients.reshape(3, -1)
    log_variance, *ends = (basis.coefficients(*np.split(row, [2 + basis.RAMPS])) for row in rows)
    return Curves(
        basis.Basis.of_knots(floor, origin, *knots),
        Support.unbounded(),
        Smearing.none(),
        of_residuals=np.zeros(1),
        offset=np.zeros(1),
        slope=np.zeros(1),
        bias_weight=np.ones(1),
        follows_mean=np.ones(1),
        anchor=np.zeros(1),
        growth=np.zeros(1),
        main=basis.served(np.stack([log_variance, log_variance / 2, *ends])),
        of_levels=basis.served(np.stack(ends)),
    ).flat()


def tables(old: Mapping[str, tf.Tensor], context: Context, version: int) -> dict[str, Array]:
    new = dict(old)
    if version == 2 and "calibration_curves" in old:
        new["calibration_curves"] = np.insert(old["calibration_curves"], *_ADDED_TO_CURVES, axis=1)
    if "in_bag" in old:
        # Its row hashes were made another way, so nothing is known of the rows that adapt saw.
        new["row_record"] = np.array(shard.Record(in_bag=int(new.pop("in_bag")[0])), np.int64)
    if "coverage" in old:
        exact, new["calibration_table"] = tf.split(old["calibration_table"], 2, axis=1)
        if not np.allclose(exact, leaf_table(context, moments_of(old)), rtol=1e-9, atol=0):
            raise ValueError("it was calibrated under another ddof or shrinkage than this layer's")
        new["calibration_curves"] = np.stack(
            [_curves(row) for row in np.asarray(old["calibration_curves"])]
        )
        coverage = float(new.pop("coverage")[0])
        record = Record(coverage, Method.UNKNOWN, 0, 0, interval_levels(coverage), np.empty(0))
        new["calibration_record"] = record.flat()
    return new
