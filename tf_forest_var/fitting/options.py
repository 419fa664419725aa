"""The arguments of `calibrate`."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from forest_var import checks, limits
from forest_var.inputs.columns import as_numbers
from forest_var.types import Values
from tf_forest_var.data.by_columns import By, check_by
from tf_forest_var.fitting.residuals.folds import Folds
from tf_forest_var.util.progress import Verbose, check_verbose

type Limit = float | Sequence[float] | None  # One for all targets, or one for each.
type Bounds = Literal["auto"] | tuple[Limit, Limit] | None
MAX_QUANTILES = 999


@dataclasses.dataclass(frozen=True)
class Options:
    coverage: float
    held_out: bool
    cv: Folds | None
    groups: Values | None
    predictions: Values | None
    bounds: Bounds
    quantiles: float | Sequence[float] | None
    verbose: Verbose
    by: By = None

    def __post_init__(self) -> None:
        checks.fraction("coverage", self.coverage)
        check_verbose(self.verbose)
        check_by(self.by)
        if checks.flag("held_out", self.held_out) and self.cv is not None:
            raise ValueError(f"held_out=True and cv={self.cv!r} exclude each other. Pass one.")
        if self.predictions is not None and (self.held_out or self.cv is not None):
            other = "held_out=True" if self.held_out else f"cv={self.cv!r}"
            raise ValueError(f"predictions and {other} exclude each other. Pass one.")
        self.quantile_levels()

    def quantile_levels(self) -> np.ndarray:
        if self.quantiles is None:
            return np.empty(0)
        levels = as_numbers("quantiles", np.atleast_1d(self.quantiles), np.float64)
        if levels.ndim > 1 or not len(levels) or not np.all((levels > 0) & (levels < 1)):
            raise ValueError(
                f"quantiles must be levels strictly between 0 and 1, got {self.quantiles!r}."
            )
        limits.check_limit("quantiles", len(levels), MAX_QUANTILES)
        return levels

    def limits_of(self, y: np.ndarray) -> list[tuple[float, float] | None]:
        """For each target its least and greatest value, or None where they are to be found."""
        bounds, targets = self.bounds, y.shape[1]
        if isinstance(bounds, str) and bounds == "auto":
            return [None] * targets
        try:
            low, high = (
                np.broadcast_to(np.asarray(side if given is None else given, float), targets)
                for given, side in zip(
                    (None, None) if bounds is None else bounds, (-np.inf, np.inf), strict=True
                )
            )
        except (TypeError, ValueError):
            raise ValueError(
                f'bounds must be "auto", None or (low, high), got {bounds!r}.'
            ) from None
        if not np.all(is_inside := (low <= y) & (y <= high) & (low < high)):
            raise ValueError(
                f"bounds must have low < high and contain every y, got {bounds!r} with y = "
                f"{y[~is_inside][0]}."
            )
        return list(zip(low.tolist(), high.tolist(), strict=True))
