"""Imports optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, which comes with the extra [{extra}] of tf-forest-var. "
            f'In a checkout of it, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
