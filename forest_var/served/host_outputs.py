"""Computes a fitted model's outputs on NumPy arrays, in one call of the C API where it can."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from forest_var.inputs.encoding import Encoder
from forest_var.model.fitted import TWO_TREE_KEYS, FittedModel
from forest_var.served.outputs import Outputs
from forest_var.types import Array
from forest_var.walk.engine import GivenLeavesEngine
from forest_var.walk.host import HostEngine, RecordingEngine
from forest_var.walk.recording import Recorded

_NEED_EACH_LEAF = {*TWO_TREE_KEYS, "sampling_variance"}
_FEW_LEVELS = 32  # With point masses, each level takes hundreds of instructions.


class HostOutputs(Outputs):
    def __init__(self, model: FittedModel, encoder: Encoder, threads: int) -> None:
        trees, ensemble = model.walked_trees, model.ensemble
        engine = HostEngine(ensemble, threads) if ensemble else GivenLeavesEngine(trees)
        super().__init__(model, encoder, engine)
        self._recorded: dict[tuple, Callable[[Array], dict[str, Array]] | None] = {}

    def _record(
        self, keys: tuple[str, ...], dtype: np.dtype
    ) -> Callable[[Array], dict[str, Array]] | None:
        engine, shapes = self.engine, [self.model.output_shapes[key] for key in keys]
        if not isinstance(engine, HostEngine) or _NEED_EACH_LEAF & {*keys} or dtype.itemsize < 4:
            return None
        is_long = "quantiles" in keys and len(self.calibration.record.quantiles) > _FEW_LEVELS
        if is_long and any(curves.masses.used for curves in self.calibration.curves):
            return None
        recorder, further = RecordingEngine(engine), self.model.further
        added = further.num_columns if further else 0
        row = Recorded.of_row("feature", engine.schema.num_columns + added)
        results = Outputs(self.model, self.encoder, recorder).of_encoded(row, keys, dtype)
        plan = recorder.plan([*results.values()], added)
        ends = [0, *itertools.accumulate(map(math.prod, shapes))]

        def run(x: Array) -> dict[str, Array]:
            values = engine.run(plan, x).astype(dtype, copy=False)
            if not any(shapes):
                return dict(zip(keys, values, strict=False))
            parts = zip(keys, itertools.pairwise(ends), shapes, strict=True)
            return {key: values[a:b].T.reshape(len(x), *shape) for key, (a, b), shape in parts}

        return run

    def of_encoded(self, x: Array, keys: tuple[str, ...], dtype: np.dtype) -> dict[str, Array]:
        if (keys, dtype) not in self._recorded:
            self._recorded[keys, dtype] = self._record(keys, dtype)
        run = self._recorded[keys, dtype]
        return run(x) if run else super().of_encoded(x, keys, dtype)
