"""YDF itself, which is optional."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tf_forest_var.util.extras import import_extra

if TYPE_CHECKING:
    import ydf
else:
    ydf = import_extra("ydf", "ydf")

__all__ = ["quiet", "ydf"]


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    # Once for all threads: the level is global, and train(verbose=0) would race to restore it.
    level = ydf.verbose(0)
    try:
        yield
    finally:
        ydf.verbose(level)
