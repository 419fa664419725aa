"""One unchanging object that holds all that a layer has learnt, and says which outputs it has."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np

from forest_var.model.calibration import Calibrated, Calibration
from forest_var.model.extremes import Extremes
from forest_var.model.jackknife import Jackknife
from forest_var.model.leaf_statistics import LeafStatistics
from forest_var.model.noise_trees import NoiseTrees
from forest_var.model.second_trees import SecondTrees
from forest_var.model.tables import Part
from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.schema import Schema

PARTS: dict[str, type[Part]] = {
    "leaves": LeafStatistics,
    "second_trees": SecondTrees,
    "jackknife": Jackknife,
    "calibration": Calibrated,
    "extremes": Extremes,
    "noise": NoiseTrees,
}
# The parts that format 3 has added.
LATER_TABLES = [table for part in (Extremes, NoiseTrees) for table in part.tables()]
TABLES = {table.name: table for part in PARTS.values() for table in part.tables()}

EXACT_KEYS = ("mean", "within_variance", "between_variance", "variance")
TWO_TREE_KEYS = ("approx_within_variance", "approx_variance")
CALIBRATED_KEYS = ("calibrated_mean", "calibrated_variance", "lower", "upper")
# Each output, and the call that makes it.
MADE_BY = {
    **dict.fromkeys(EXACT_KEYS, "adapt(x, y)"),
    **dict.fromkeys(TWO_TREE_KEYS, "adapt(x, y, two_tree=True)"),
    "sampling_variance": "adapt(x, y, jackknife=True)",
    **dict.fromkeys(CALIBRATED_KEYS, "calibrate(x, y)"),
    "quantiles": "calibrate(x, y, quantiles=[...])",
    "out_of_range": "calibrate(x, y)",
}
_NOT_ADAPTED = "The layer has no statistics yet. Call adapt(x, y) first."


def check_selection(outputs: object) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    keys, known = (outputs,) if isinstance(outputs, str) else outputs, list(MADE_BY)
    if not isinstance(keys, Collection) or not keys or not all(key in known for key in keys):
        raise ValueError(f"outputs must be some of {known}, got {outputs!r}.")
    return tuple(dict.fromkeys(map(str, keys)))


@dataclasses.dataclass(frozen=True, eq=False)
class FittedModel:
    """`adapt` and `calibrate` make a new one. Each later part is built on `leaves`."""

    trees: Trees
    ddof: float
    shrinkage: float
    leaves: LeafStatistics | None = None
    second_trees: SecondTrees | None = None
    jackknife: Jackknife | None = None
    calibration: Calibrated | None = None
    extremes: Extremes | None = None
    noise: NoiseTrees | None = None  # Built on `calibration`.

    @property
    def ensemble(self) -> Ensemble | None:
        return self.trees if isinstance(self.trees, Ensemble) else None

    @property
    def statistics(self) -> LeafStatistics:
        if self.leaves is None:
            raise RuntimeError(_NOT_ADAPTED)
        return self.leaves

    @property
    def targets(self) -> int:
        return self.statistics.mean.shape[1]

    @property
    def described_calibration(self) -> Calibration | None:
        return self.calibration.describe(self.noise) if self.calibration else None

    @property
    def further(self) -> Schema | None:
        """The inputs that `by` has added to the model's own."""
        return self.noise.further if self.noise and self.noise.further.features else None

    @functools.cached_property
    def walked_trees(self) -> Trees:
        return self.trees.with_leaves(len(self.leaves.count)) if self.leaves else self.trees

    def __str__(self) -> str:
        offsets = self.walked_trees.leaf_offsets
        steps = zip(("adapt", "two_tree", "jackknife", "calibrate"), PARTS, strict=False)
        parts = [self.ensemble.origin] if self.ensemble else []
        parts += [f"{len(offsets) - 1:,} trees", f"{offsets[-1]:,} leaves"]
        parts += [f"stages={[step for step, part in steps if getattr(self, part)]}"]
        return ", ".join(parts + ([repr(self.described_calibration)] if self.calibration else []))

    def arrays(self) -> dict[str, np.ndarray]:
        parts = filter(None, (getattr(self, name) for name in PARTS))
        return {name: array for part in parts for name, array in part.arrays().items()}

    def name_of(self, array: np.ndarray) -> str:
        return next(name for name, own in self.arrays().items() if own is array)

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """The same trees and settings, with the parts whose arrays these are."""
        names = {key: [table.name for table in part.tables()] for key, part in PARTS.items()}
        parts = {
            key: PARTS[key](*(arrays[name] for name in own)) if own[0] in arrays else None
            for key, own in names.items()
        }
        return dataclasses.replace(self, **parts)  # type: ignore[arg-type]

    def _keys(self, has_two_tree: bool, has_jackknife: bool, calibrated: int) -> list[str]:
        has_variances = self.trees.has_variances
        # Where the trees have no variance of their own, `variance` is the calibrated one.
        keys = [*EXACT_KEYS] if has_variances else ["mean", "variance"][: 1 + bool(calibrated)]
        if has_variances and self.trees.aggregation.is_one_forest:
            keys += [*TWO_TREE_KEYS * has_two_tree, *["sampling_variance"] * has_jackknife]
        return keys + [*CALIBRATED_KEYS, "quantiles"][:calibrated]

    @functools.cached_property
    def output_shapes(self) -> dict[str, list[int]]:
        """Each output that is ready, with its shape after the axis of the rows."""
        if not self.leaves:
            return {}
        levels = len(self.calibration.record.quantiles) if self.calibration else 0
        calibrated = len(CALIBRATED_KEYS) + bool(levels) if self.calibration else 0
        keys = self._keys(bool(self.second_trees), bool(self.jackknife), calibrated)
        last = [self.targets] * (self.targets > 1)
        shapes = {key: [levels] * (key == "quantiles") + last for key in keys}
        return shapes | ({"out_of_range": []} if self.noise and self.noise.has_limits else {})

    def check_possible(self, keys: Collection[str]) -> None:
        possible = [*self._keys(True, True, len(MADE_BY)), "out_of_range"]
        for key in check_selection(keys or None) or ():
            if key == "out_of_range" and not self.ensemble:
                raise ValueError("The output 'out_of_range' needs features, and not leaf indices.")
            if key not in possible:
                raise ValueError(
                    f"The output {key!r} needs a forest whose trees each predict y in its own "
                    "units, so not a booster or a model with a nonlinear target transform. Choose "
                    f"outputs from {possible}."
                )

    def available(self, selected: Sequence[str] | None) -> tuple[str, ...]:
        """The selected keys, which must be ready, or else all that are."""
        if not (ready := self.output_shapes):
            raise RuntimeError(_NOT_ADAPTED)
        for key in selected or ():
            if key not in ready:
                self.check_possible([key])
                raise RuntimeError(
                    f"The output {key!r} needs {MADE_BY['lower' if key == 'variance' else key]}, "
                    "called after the last change to the layer's statistics."
                )
        return tuple(dict.fromkeys(selected) if selected else ready)
