"""The arguments that both layers take."""

import dataclasses

from forest_var import checks
from forest_var.model.fitted import check_selection

DTYPES = ("float64", "float32", "float16", "bfloat16")


@dataclasses.dataclass(frozen=True)
class Settings:
    ddof: float
    shrinkage: float
    outputs: tuple[str, ...] | None
    dtype: str | None

    @classmethod
    def checked(cls, ddof: object, shrinkage: object, outputs: object, dtype: object) -> "Settings":
        if dtype is not None and dtype not in DTYPES:
            raise ValueError(f"dtype must be a floating-point type, got {dtype!r}.")
        return cls(
            checks.finite_number("ddof", ddof),
            checks.finite_number("shrinkage", shrinkage, at_least=0),
            check_selection(outputs),
            dtype and str(dtype),  # type: ignore[arg-type]
        )
