"""What a calibration was made from, and at which levels."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_forest_var.stages.calibration.provenance import Method

_HEAD = 5


class Record(NamedTuple):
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
    def from_flat(cls, flat: np.ndarray) -> "Record":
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


def levels_in(flat: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The coverage, the curves' levels and the output's, as a graph reads them."""
    end = _HEAD + tf.cast(flat[_HEAD - 1], tf.int32)
    return flat[0], flat[_HEAD:end], flat[end:]


@dataclasses.dataclass(frozen=True)
class Calibration:
    """How a layer was calibrated.

    Attributes:
        method: "out of bag", "held out", "cross-validation" or "given predictions". It is "not
            recorded" in format 1.
        rows: How many honest residuals there were.
        groups: How many groups of rows were kept together, or None if every row stood alone.
        coverage: Of `lower` and `upper`.
        bounds: The least and greatest value of any quantile. With several targets, a pair for each.
        levels: Those at which quantiles were fitted. Beyond them, the tails are extrapolated.
        quantiles: The levels of the output `quantiles`.
    """

    method: str
    rows: int
    groups: int | None
    coverage: float
    bounds: tuple[float, float] | tuple[tuple[float, float], ...]
    levels: tuple[float, ...] = dataclasses.field(repr=False)
    quantiles: tuple[float, ...] = dataclasses.field(repr=False)
