"""Exact variances and calibrated prediction intervals for trained forests and boosters."""

import importlib
from typing import TYPE_CHECKING

import forest_var
from tf_forest_var import ops
from tf_forest_var.layers import ForestVariance, LeafVariance
from tf_forest_var.loading import load
from tf_forest_var.reports.comparison import compare
from tf_forest_var.reports.evaluation import evaluate
from tf_forest_var.reports.refitting import decompose
from tf_forest_var.serving import export

if TYPE_CHECKING:
    from tf_forest_var.regressor import UncertaintyRegressor as UncertaintyRegressor

__version__ = forest_var.__version__
__all__ = [
    "ForestVariance",
    "LeafVariance",
    "compare",
    "decompose",
    "evaluate",
    "export",
    "load",
    "ops",
]


def __getattr__(name: str) -> object:
    # Imported on first use, because tf_keras and scikit-learn are optional.
    if name == "tf_keras":
        return importlib.import_module(f"{__name__}.tf_keras")
    if name == "UncertaintyRegressor":
        return importlib.import_module(f"{__name__}.regressor").UncertaintyRegressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
