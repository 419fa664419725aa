"""Exact variances and calibrated intervals for trained regression forests."""

import importlib
from types import ModuleType

from tf_forest_var import ops
from tf_forest_var.layers import ForestVariance, LeafVariance
from tf_forest_var.reports.comparison import compare
from tf_forest_var.reports.evaluation import evaluate
from tf_forest_var.reports.refitting import decompose
from tf_forest_var.serving import export

__all__ = ["ForestVariance", "LeafVariance", "compare", "decompose", "evaluate", "export", "ops"]


def __getattr__(name: str) -> ModuleType:
    # Imported on first use, because tf_keras is optional.
    if name == "tf_keras":
        return importlib.import_module(f"{__name__}.tf_keras")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
