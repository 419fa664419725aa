"""What the reports share: tables, figures and a layer's outputs as arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from forest_var import checks
from forest_var.types import Features
from forest_var.walk.engine import FLOAT64
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.util import randomness
from tf_forest_var.util.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PerTarget = float | np.ndarray


class Report:
    def __repr__(self) -> str:
        return str(self)


def per_target(values: np.ndarray) -> PerTarget:
    """A float for one target, and an array for several."""
    return float(values[0]) if len(values) == 1 else values


def _cell(value: PerTarget | str, style: str) -> str:
    if isinstance(value, str):
        return value
    return "  ".join(format(number, style) for number in np.ravel(value))


def table(title: str, rows: Sequence[tuple]) -> str:
    """Each row is a label, a value or one per target, and optionally a format."""
    width = max(len(row[0]) for row in rows)
    lines = [f"  {label:<{width}}  {_cell(v, *style or ['.4g'])}" for label, v, *style in rows]
    return "\n".join([title, *lines])


def figure(panels: int) -> tuple["Figure", Sequence["Axes"]]:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    whole, axes = pyplot.subplots(1, panels, figsize=(5.2 * panels, 4.4), layout="constrained")
    return whole, list(np.atleast_1d(axes))


def some_rows(count: int, most: int) -> np.ndarray:
    """Enough rows to show a pattern, and few enough to draw."""
    return randomness.generator().permutation(count)[:most]


def check_target(target: int, targets: int) -> None:
    if checks.whole_number("target", target, at_least=0) >= targets:
        raise ValueError(f"target must be below {targets}, got {target}.")


def check_layer(layer: object) -> VarianceLayer:
    if not isinstance(layer, VarianceLayer):
        raise TypeError(
            f"layer must be a ForestVariance or LeafVariance, got {type(layer).__name__}."
        )
    return layer


def outputs_of(
    layer: VarianceLayer, x: Features, keys: Sequence[str], dtype: np.dtype = FLOAT64
) -> list[np.ndarray]:
    """Float64 `[rows, targets]`, as computed in `dtype`, whatever the layer's own `outputs`."""
    outputs = layer.estimator.state.host_outputs()
    results = outputs(x, keys, dtype).values()
    return [values.reshape(-1, outputs.model.targets).astype(float) for values in results]
