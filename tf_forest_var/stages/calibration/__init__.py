"""Calibration: from honest residuals to a per-leaf table and a few curves.

docs/calibration.md describes the method. `procedure` fits it, and `served` computes its outputs.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_forest_var.core.leaf_table import EXACT
from tf_forest_var.core.target_transform import FAR
from tf_forest_var.engines.base import Engine
from tf_forest_var.stages.base import Arrays, Batch, Context, Shape, Stage, Table
from tf_forest_var.stages.calibration import served
from tf_forest_var.stages.calibration.curves import Curves, num_parameters
from tf_forest_var.stages.calibration.evidence import CALIBRATED
from tf_forest_var.stages.calibration.record import Calibration, Record, levels_in
from tf_forest_var.util.types import Array

_SERVED = ("calibrated_mean", "calibrated_variance", "lower", "upper")


class CalibrationStage(Stage):
    name = "calibrate"
    outputs = ("variance", *_SERVED, "quantiles")
    fitted_by = "calibrate(x, y)"
    walks = "calibration_table"
    tables: Mapping[str, Table] = {
        "calibration_table": Table(np.float64, 2),  # Stored without the columns of `EXACT`.
        "calibration_curves": Table(np.float64, 2),
        "calibration_record": Table(np.float64, 1, can_be_negative=False),
    }

    def possible(self, engine: Engine) -> Sequence[str]:
        # A forest's `variance` is the exact one.
        return self.outputs[1:] if engine.has_variances else self.outputs

    def ready(self, engine: Engine, tables: Arrays) -> Sequence[str]:
        has_levels = len(Record.from_flat(tables["calibration_record"]).quantiles)
        return self.possible(engine)[: None if has_levels else -1]

    def how_to_get(self, key: str) -> str:
        return "calibrate(x, y, quantiles=[...])" if key == "quantiles" else self.fitted_by

    def output_shape(self, key: str, tables: Arrays) -> list[int]:
        record = Record.from_flat(tables["calibration_record"])
        return [len(record.quantiles)] if key == "quantiles" else []

    def shapes(self, engine: Engine, targets: int, stored: Arrays) -> Mapping[str, Shape]:
        levels = Record.from_flat(stored["calibration_record"]).levels
        return {
            "calibration_table": (engine.num_leaves, CALIBRATED.extras.width(targets)),
            "calibration_curves": (targets, num_parameters(len(levels))),
            "calibration_record": (None,),
        }

    def stored(self, tables: Arrays) -> dict[str, np.ndarray]:
        exact_width = EXACT.width(len(tables["calibration_curves"]))
        extras = tables["calibration_table"][:, exact_width:]
        return super().stored(tables) | {"calibration_table": extras}

    def restored(self, context: Context, tables: Mapping[str, tf.Tensor]) -> Mapping[str, Array]:
        whole = tf.concat([tables["leaf_table"], tables["calibration_table"]], axis=1)
        return {"calibration_table": whole}

    def describe(self, tables: Arrays) -> Calibration:
        record = Record.from_flat(tables["calibration_record"])
        supports = [Curves.from_flat(flat).support for flat in tables["calibration_curves"]]
        limits = np.array([[support.low, support.high] for support in supports])
        bounds = tuple(
            map(tuple, np.where(abs(limits) < FAR, limits, np.copysign(np.inf, limits)).tolist())
        )
        return Calibration(
            record.method.value,
            record.rows,
            record.groups or None,
            record.coverage,
            bounds[0] if len(bounds) == 1 else bounds,
            tuple(record.levels.tolist()),
            tuple(record.quantiles.tolist()),
        )

    def rows_of(self, batch: Batch) -> served.Calibrated:
        return served.Calibrated.of(batch.summary(), batch.tables.tensor("calibration_curves"))

    def compute(self, batch: Batch, keys: Collection[str], dtype: tf.DType) -> dict[str, tf.Tensor]:
        rows, targets = self.rows_of(batch), batch.targets
        results: dict[str, tf.Tensor] = {}
        if set(keys) - {"quantiles"}:
            results.update(
                zip(_SERVED, served.outputs(batch.transforms, dtype)(*rows), strict=True)
            )
        if "variance" in keys:
            results["variance"] = results["calibrated_variance"]
        if "quantiles" in keys:
            record = batch.tables.tensor("calibration_record")
            count = len(Record.from_flat(batch.tables.array("calibration_record")).quantiles)
            levels = levels_in(record)[2][:, None]
            values = served.quantiles(batch.transforms, False)(*rows, record, levels[None])
            is_upper = levels[:, 0] >= 0.5 if targets == 1 else levels >= 0.5
            shape = [None, count] if targets == 1 else [None, count, targets]
            results["quantiles"] = served.rounded_outward(
                tf.ensure_shape(values, shape), is_upper, dtype
            )
        return results


STAGE = CalibrationStage()
