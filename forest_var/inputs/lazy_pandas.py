"""Imports pandas only when a call needs it, since it would treble a worker's memory."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    from pandas import DataFrame, Series


def pandas() -> ModuleType:
    return importlib.import_module("pandas")


def is_frame(x: object) -> TypeGuard["DataFrame"]:
    return isinstance(x, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_column(x: object) -> TypeGuard["Series"]:
    """A Series, an Index or an extension array."""
    return hasattr(x, "factorize")
