"""What `calibrate` has fitted: a table for the walk, and the curves that its sums go through."""

import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.curves import UNMEASURED, Curves, num_parameters
from forest_var.model.masses import EDGES
from forest_var.model.noise_trees import RUNS, NoiseTrees
from forest_var.model.tables import Part, table
from forest_var.trees.ensemble import Trees
from forest_var.trees.target_transform import FAR
from forest_var.types import Array

_HEAD = 5


class Method(enum.Enum):
    """Where the residuals came from. The order is stored."""

    UNKNOWN = "not recorded"
    OUT_OF_BAG = "out of bag"
    HELD_OUT = "held out"
    CROSS_VALIDATION = "cross-validation"
    GIVEN_PREDICTIONS = "given predictions"


class CalibrationRecord(NamedTuple):
    coverage: float
    method: Method
    rows: int
    groups: int
    levels: np.ndarray  # Of the fitted curves.
    quantiles: np.ndarray  # The levels of the output `quantiles`.

    def flat(self) -> np.ndarray:
        head = [
            self.coverage,
            list(Method).index(self.method),
            self.rows,
            self.groups,
            len(self.levels),
        ]
        return np.concatenate([head, self.levels, self.quantiles])

    @classmethod
    def from_flat(cls, flat: np.ndarray) -> "CalibrationRecord":
        method, rows, groups, count = map(int, flat[1:_HEAD])
        levels, quantiles = np.split(flat[_HEAD:], [count])
        all_levels = np.append(flat[0], flat[_HEAD:])
        if (
            count < 2
            or np.any(np.diff(levels) <= 0)
            or all_levels.min() <= 0
            or all_levels.max() >= 1
        ):
            raise ValueError("its levels are not in order between 0 and 1")
        return cls(float(flat[0]), list(Method)[method], rows, groups, levels, quantiles)


def levels_in(flat: Array) -> tuple[Array, Array, Array]:
    """A record's coverage, the curves' levels and the output's, in a way that graphs can follow."""
    end = _HEAD + namespace_of(flat).astype(flat[_HEAD - 1], np.int32)
    return flat[0], flat[_HEAD:end], flat[end:]


@dataclasses.dataclass(frozen=True)
class Calibration:
    """How a layer was calibrated.

    Attributes:
        method: "out of bag", "held out", "cross-validation" or "given predictions". It is "not
            recorded" for a layer that release 0.1.0 stored.
        rows: How many honest residuals there were.
        groups: How many groups of rows were kept together, or None if every row stood alone.
        coverage: Of `lower` and `upper`.
        bounds: The least and greatest value of any quantile. With several targets, a pair for each.
        by: The columns within whose values coverage holds.
        noise_trees: How many there are, for all targets together.
        group_correlation: Of the errors within one of `groups`, as `sample` draws them. With
            several targets, one for each. None if `calibrate` was given no groups.
        levels: Those at which quantiles were fitted. Beyond them, the tails are extrapolated.
        quantiles: The levels of the output `quantiles`.
    """

    method: str
    rows: int
    groups: int | None
    coverage: float
    bounds: tuple[float, float] | tuple[tuple[float, float], ...]
    by: tuple[str, ...]
    noise_trees: int
    group_correlation: float | tuple[float, ...] | None
    levels: tuple[float, ...] = dataclasses.field(repr=False)
    quantiles: tuple[float, ...] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Calibrated(Part):
    # The columns of `EXACT`, which are not stored again, and then those of a `Spread`.
    leaf_table: np.ndarray = table("calibration_table", np.float64, "leaves", "columns")
    flat_curves: np.ndarray = table("calibration_curves", np.float64, "targets", "parameters")
    flat_record: np.ndarray = table("calibration_record", np.float64, None, can_be_negative=False)

    @classmethod
    def sizes(cls, trees: Trees, stored: Mapping[str, np.ndarray]) -> dict[str, int]:
        levels = CalibrationRecord.from_flat(stored["calibration_record"]).levels
        for curves in map(Curves.from_flat, stored["calibration_curves"]):
            if curves.masses.used.item() not in range(EDGES + 1) or curves.correlation > 1:
                raise ValueError("its point masses or its correlation are impossible")
        return {"columns": 2 * stored["mean"].shape[1], "parameters": num_parameters(len(levels))}

    @functools.cached_property
    def record(self) -> CalibrationRecord:
        return CalibrationRecord.from_flat(self.flat_record)

    @property
    def has_distribution(self) -> bool:
        """Otherwise it has curves for the interval's two ends only."""
        return len(self.record.levels) > 2

    @functools.cached_property
    def curves(self) -> list[Curves]:
        return list(map(Curves.from_flat, self.flat_curves))

    def describe(self, noise: NoiseTrees | None) -> Calibration:
        record, supports = self.record, [curves.support for curves in self.curves]
        alike = tuple(curves.correlation.item() for curves in self.curves)
        limits = np.array([[support.low, support.high] for support in supports])
        limits = np.where(abs(limits) < FAR, limits, np.copysign(np.inf, limits))
        bounds = tuple(map(tuple, limits.tolist()))
        return Calibration(
            record.method.value,
            record.rows,
            record.groups or None,
            record.coverage,
            bounds[0] if len(bounds) == 1 else bounds,
            noise.by if noise else (),
            sum(map(len, noise.ranges[::RUNS])) if noise else 0,
            None if UNMEASURED in alike else alike[0] if len(alike) == 1 else alike,
            tuple(record.levels.tolist()),
            tuple(record.quantiles.tolist()),
        )
