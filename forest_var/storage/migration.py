"""Brings what was stored in formats 1 and 2 into the current format."""

import base64
import dataclasses
import io
import zlib
from collections.abc import Mapping

import numpy as np

from forest_var.model import basis
from forest_var.model.calibration import CalibrationRecord, Method
from forest_var.model.curves import UNMEASURED, Curves
from forest_var.model.fitted import FittedModel
from forest_var.model.leaf_statistics import RowRecord, exact_table
from forest_var.model.levels import interval_levels
from forest_var.model.masses import Masses
from forest_var.model.moments import Moments
from forest_var.model.noise_trees import TERMS, NoiseTrees
from forest_var.model.smearing import UNLIMITED, Smearing
from forest_var.model.support import Support
from forest_var.storage.header import Header
from forest_var.trees.ensemble import Ensemble
from forest_var.trees.schema import NONE_CATEGORY, StoredSchema

type Arrays = Mapping[str, np.ndarray]

# In the order of get_weights.
WEIGHTS = (
    *("count", "mean", "deviations", "row_sketch", "in_bag"),
    *("second_forest", "second_values", "first_means", "second_tally"),
    *("jackknife_matrix", "jackknife_prior"),
    *("calibration_table", "calibration_curves", "coverage"),
)
# A checkpoint matches variables by key, so the tables that replaced these keep their keys.
CHECKPOINT_KEYS = {"row_record": "in_bag", "calibration_record": "coverage"}
_BEFORE_POLE = 289  # Format 2's curves are the same as today's up to `toward_pole`.


def from_text(text: str) -> Arrays:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)


def from_checkpoint(variables: Arrays) -> dict[str, np.ndarray]:
    by_key = {CHECKPOINT_KEYS.get(name, name): array for name, array in variables.items()}
    return {name: array for name, array in by_key.items() if name in WEIGHTS}


def schema(old: StoredSchema, version: int) -> StoredSchema:
    of_1 = {"dtype": "float32", "absent_is_missing": False, "coded": [], "weight": None}
    added = {"dtypes": (), "shares_target": False, "ignored": []}
    return old | added | (of_1 | {"transforms": []} if version == 1 else {})  # type: ignore[return-value]


def aggregation(old: dict) -> dict:
    """Format 2 called each model of several targets a sum, and flagged those that were forests."""
    is_boosted = old["is_sum"] and not old["forest_per_target"]
    return {"is_boosted": is_boosted, "link": old["link"], "origin": old["origin"]}


def forest_per_target(old: Ensemble) -> Ensemble:
    """Format 2 stretched each target's forest about a centre, to average it with all the others."""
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


def header(words: np.ndarray, model: FittedModel) -> Header:
    """Format 1 did not record ddof and shrinkage here."""
    own, ensemble = Header.of(model), model.ensemble
    settings = words[2:4].view(np.float64).tolist() if words[0] == 2 else own[1:3]
    # A fingerprint's upper half is of the splits, and its lower half of the leaves' values. Where
    # one of them has another form today, the other tells the model.
    differences = int(words[1]) ^ own.fingerprint
    if ensemble and ensemble.is_told_by_splits:
        differences >>= 32
    elif ensemble and any(
        NONE_CATEGORY.encode() in c.codes for c in ensemble.schema.column_categories if c
    ):
        differences &= 2**31 - 1
    return Header(own.fingerprint ^ differences, *settings)


def _curves_of_2(flat: np.ndarray) -> np.ndarray:
    same, (of_residuals, offset, bias_weight), form, curves = np.split(
        flat, _BEFORE_POLE + np.array([0, 3, 6])
    )
    numbers = [of_residuals, offset, 0, bias_weight, *np.zeros(TERMS), UNMEASURED, *form]
    padded = np.pad(curves.reshape(-1, basis.SIZE), [(0, 0), (0, TERMS)])
    return np.concatenate([same, [UNLIMITED], *Masses.none(), numbers, padded], axis=None)


def _curves_of_1(flat: np.ndarray) -> np.ndarray:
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
        Masses.none(),
        of_residuals=np.zeros(1),
        offset=np.zeros(1),
        slope=np.zeros(1),
        bias_weight=np.ones(1),
        noise_weights=np.zeros((1, TERMS)),
        correlation=np.array([UNMEASURED]),
        follows_mean=np.ones(1),
        anchor=np.zeros(1),
        growth=np.zeros(1),
        main=basis.served(np.stack([log_variance, log_variance / 2, *ends])),
        of_levels=basis.served(np.stack(ends)),
    ).flat()


def tables(old: Arrays, model: FittedModel, version: int) -> dict[str, np.ndarray]:
    new = dict(old)
    if version == 2 and "calibration_curves" in old:
        new["calibration_curves"] = np.stack([*map(_curves_of_2, old["calibration_curves"])])
    if "in_bag" in old:
        # Its row hashes were made another way, so nothing is known of the rows that adapt saw.
        new["row_record"] = np.array(RowRecord(in_bag=int(new.pop("in_bag")[0])), np.int64)
    if "coverage" in old:
        exact, new["calibration_table"] = np.hsplit(old["calibration_table"], 2)
        moments = Moments(old["count"], old["mean"], old["deviations"])
        own = exact_table(model.trees, moments, model.ddof, model.shrinkage)
        if not np.allclose(exact, own, rtol=1e-9, atol=0):
            raise ValueError("it was calibrated under another ddof or shrinkage than this layer's")
        new["calibration_curves"] = np.stack([*map(_curves_of_1, old["calibration_curves"])])
        coverage = float(new.pop("coverage")[0])
        record = CalibrationRecord(
            coverage, Method.UNKNOWN, 0, 0, interval_levels(coverage), np.empty(0)
        )
        new["calibration_record"] = record.flat()
    if "calibration_table" in old and model.ensemble:
        new |= NoiseTrees.none(model.ensemble).arrays()
    return new
