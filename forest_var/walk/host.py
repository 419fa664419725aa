"""Walks the trees through the C API, on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from forest_var.model.noise_trees import WIDTH, NoiseTrees
from forest_var.model.second_trees import SecondTrees
from forest_var.trees.ensemble import Ensemble
from forest_var.trees.packed_forest import PackedForest
from forest_var.trees.step_table import REFUSED
from forest_var.types import Array
from forest_var.walk import c_api
from forest_var.walk.engine import Engine, Reader, Summary
from forest_var.walk.recording import Recorded, instructions


def leaves_in(words: np.ndarray, stepped: np.ndarray, trees: range, threads: int) -> np.ndarray:
    """`[rows, trees]`, numbered within each tree of a packed forest."""
    return c_api.TreesHandle(words, None, 0, "float32", threads).leaves(stepped, trees)


def _summaries(sums: Array, targets: int, runs: int) -> list[Summary]:
    """Names the `[rows, sums]` that the C API's walk gives."""
    width, result = sums.shape[1] // runs, []
    for start in range(0, sums.shape[1], width):
        starts = range(start, end := start + 4 * targets, targets)
        exact = (sums[:, at] if targets == 1 else sums[:, at : at + targets] for at in starts)
        result.append(Summary._make([*exact, sums[:, end : start + width]]))
    return result


class HostEngine(Engine):
    def __init__(self, ensemble: Ensemble, threads: int) -> None:
        """0 threads means one for each CPU."""
        super().__init__(ensemble)
        self._latest: tuple[Array, c_api.Plan] | None = None  # A table, and its plan.
        self._of_noise: tuple[NoiseTrees, HostEngine] | None = None
        self.threads, schema = threads, ensemble.schema
        self.walker = c_api.TreesHandle(
            ensemble.packed.words, ensemble.steps, schema.num_columns, schema.dtype, threads
        )

    def stepped(self, x: np.ndarray) -> np.ndarray:
        """The matrix that the trees read."""
        if not (steps := self.ensemble.steps):
            return x
        stepped = self.walker.steps(x)
        if np.fmin.reduce(stepped, None, initial=0) == REFUSED:
            row, function = np.argwhere(stepped == REFUSED)[0]
            column = steps.layout[function, 0]
            raise ValueError(self.schema.refusal(column, f"{x[row, column]:g}")) from None
        return stepped

    def leaves(self, x: np.ndarray, trees: range) -> np.ndarray:
        """`[rows, trees]`, numbered within each tree."""
        return self.walker.leaves(self.stepped(x), trees)

    def table_rows(self, x: Array) -> Array:
        return self._numbered(self.leaves(x, range(self.num_trees)), self.leaf_offsets)

    def second_table_rows(self, x: Array, second: SecondTrees) -> Array:
        leaves = leaves_in(second.words, self.stepped(x), range(self.num_trees), self.threads)
        return self._numbered(leaves, PackedForest(second.words).leaf_offsets)

    def of_noise_trees(self, noise: NoiseTrees) -> Engine:
        if not (known := self._of_noise) or known[0] is not noise:
            self._of_noise = known = noise, HostEngine(noise.ensemble(self.schema), self.threads)
        return known[1]

    def run(self, plan: c_api.Plan, x: np.ndarray) -> np.ndarray:
        try:
            return plan(x)
        except c_api.RefusedRow:
            self.stepped(x[:, : self.schema.num_columns])  # Names the row's feature.
            raise

    def _over_trees(
        self, x: Array, table: Array, targets: int, dtype: np.dtype, runs: list[range]
    ) -> list[Summary]:
        if not (latest := self._latest) or latest[0] is not table:
            recorder = RecordingEngine(self)
            recorder._over_trees(x, table, targets, dtype, runs)
            latest = table, recorder.plan([recorder.sums])
            # Only a fitted model's tables, which are read-only, will come again.
            self._latest = None if table.flags.writeable else latest
        return _summaries(self.run(latest[1], x).T, targets, len(runs))


class RecordingEngine(Engine):
    """Gives stand-ins for the sums of one walk. What is computed from them becomes a program."""

    def __init__(self, engine: HostEngine) -> None:
        super().__init__(engine.trees)
        self._walker = engine.walker
        self._noise: tuple[np.ndarray, np.ndarray, list[range]] = np.empty(0), np.empty(0), []

    def table_rows(self, x: Array) -> Array:
        raise NotImplementedError

    def _over_trees(
        self, x: Array, table: Array, targets: int, dtype: np.dtype, runs: list[range]
    ) -> list[Summary]:
        self._walk = table, targets, runs
        self.sums = Recorded.of_row("load", len(runs) * (2 * targets + table.shape[1]))
        return _summaries(self.sums, targets, len(runs))

    def noise_means(self, x: Array, noise: NoiseTrees, read: Reader) -> list[Summary | None]:
        """It must follow the model's own walk."""
        runs, first, found = list(filter(None, noise.ranges)), self.sums.shape[1], []
        if runs:
            self._noise = noise.words, noise.values, runs
            sums = Recorded.of_row("load", first + len(runs) * (2 + WIDTH))
            found = _summaries(sums[:, first:], 1, len(runs))
        return [found.pop(0) if run else None for run in noise.ranges]

    def plan(self, outputs: Sequence[Array], further: int = 0) -> c_api.Plan:
        return c_api.Plan(self._walker, *self._walk, instructions(outputs), further, self._noise)
