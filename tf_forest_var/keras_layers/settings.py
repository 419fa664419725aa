"""The arguments that both layers take."""

import dataclasses

import tensorflow as tf

from tf_forest_var.model.outputs import check_selection
from tf_forest_var.util import checks


@dataclasses.dataclass(frozen=True)
class Settings:
    ddof: float
    shrinkage: float
    outputs: tuple[str, ...] | None
    dtype: str | None

    @classmethod
    def checked(cls, ddof: object, shrinkage: object, outputs: object, dtype: object) -> "Settings":
        floats = (tf.float64, tf.float32, tf.float16, tf.bfloat16)
        name = next((kind.name for kind in floats if dtype is not None and kind == dtype), None)
        if dtype is not None and name is None:
            raise ValueError(f"dtype must be a floating-point type, got {dtype!r}.")
        return cls(
            checks.finite_number("ddof", ddof),
            checks.finite_number("shrinkage", shrinkage, at_least=0),
            check_selection(outputs),
            name,
        )
