"""Each stage fits some tables, and computes some of a layer's outputs from them."""

import importlib

from tf_forest_var.stages.base import Stage

# Each of these modules has a `STAGE`. A stage may use the ones before it.
_MODULES = (
    "exact",
    "two_tree",
    "jackknife",
    "calibration",
)
STAGES: tuple[Stage, ...] = tuple(
    importlib.import_module(f"{__name__}.{module}").STAGE for module in _MODULES
)
