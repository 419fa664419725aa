"""Moves quantile curves to their conformal ranks, overall and within the segments of `by`."""

from typing import NamedTuple

import numpy as np

from forest_var.model import basis
from forest_var.model.curves import Curves
from forest_var.model.noise_trees import WIDTH
from forest_var.trees.target_transform import FAR
from tf_forest_var.fitting.curves.level_grid import rows_for_coverage
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport
from tf_forest_var.fitting.noise.segments import Members
from tf_forest_var.fitting.noise.small_trees import Tree
from tf_forest_var.fitting.residuals.evidence import Evidence

_PASSES = 5  # Over several columns, each of which disturbs the others' ranks a little.


class Ranks(NamedTuple):
    """Some rows, and curves that they had no part in. Shifts are in units of each row's scale."""

    evidence: Evidence
    curves: np.ndarray  # [levels, rows]
    cells: np.ndarray  # [2, rows]: the least and the greatest continuous value that stands for y.
    scale: np.ndarray
    is_guaranteed: bool

    @classmethod
    def of(
        cls,
        form: Curves,
        of_levels: np.ndarray,
        support: ScaledSupport,
        evidence: Evidence,
        without_own_group: np.ndarray | None = None,
    ) -> "Ranks":
        """The last is for rows that the curves were fitted on."""
        frame, is_held_out = form.frame(evidence.signals), without_own_group is None
        curves = form._replace(of_levels=basis.served(of_levels)).at_levels(frame)
        curves += 0 if without_own_group is None else frame.scale * without_own_group
        return cls(
            evidence, curves, np.stack(support.cells_of(evidence.y)), frame.scale, is_held_out
        )

    def _take(self, rows: np.ndarray) -> "Ranks":
        curves, cells = self.curves[:, rows], self.cells[:, rows]
        return Ranks(self.evidence.take(rows), curves, cells, self.scale[rows], self.is_guaranteed)

    def shifts(self, levels: np.ndarray) -> np.ndarray:
        """The least with which a new y passes each curve no more often than its level says.

        Where y has ties, a range of shifts is right: those with P(y < q) ≤ level ≤ P(y ≤ q). A
        guarantee takes a whole rank. Without one, rounding the rank outward would waste width.
        """
        rows, worth, shifts = len(self.scale), self.evidence.effective_rows(), []
        for level, curve in zip(levels, self.curves, strict=True):
            # For independent rows this is the usual rank, ⌊(n + 1) · level⌋ − 1.
            beyond = max(0, rows * ((worth + 1) * min(level, 1 - level) - 1) / worth + 1e-9)
            beyond = int(beyond) if self.is_guaranteed else beyond
            rank = beyond if level < 0.5 else rows - 1 - beyond
            with np.errstate(over="ignore"):
                scores = ((self.cells - curve) / self.scale).clip(-FAR, FAR)
            below, above = int(rank), min(int(rank) + 1, rows - 1)
            first, second = np.partition(scores, [below, above])[:, [below, above]].T
            low, high = first + (rank - below) * (second - first)
            # Clear of the edges of a cell, where rounding could go either way.
            size = abs(np.clip(0, low, high)) + np.ptp(curve) / self.scale.max()
            inset = min((high - low) / 2, 1e-6 * size)
            shifts.append(np.clip(0, low + inset, high - inset))
        return np.array(shifts)

    def trees_of_segments(self, levels: np.ndarray, columns: list[Members]) -> list[Tree]:
        """For each column of `by`, one that gives the shifts of the two curves. They add up."""
        ranks = self._replace(curves=self.curves.copy())
        needed = rows_for_coverage(levels[1] - levels[0])
        found = [(s, members, np.zeros((s.size, WIDTH))) for s, members in columns]
        for _, members, shifts in found * (_PASSES if len(found) > 1 else 1):
            for segment, rows in members.items():
                more = ranks._take(rows).shifts(levels)
                # Too few rows can show that an interval is too narrow, but not that it is too wide.
                more *= len(rows) >= needed or more * [-1, 1] > 0
                shifts[segment, :2] += more
                ranks.curves[:, rows] += more[:, None] * self.scale[rows]
        return [segments.tree(shifts) for segments, _, shifts in found]
