"""YDF itself, which is optional."""

from typing import TYPE_CHECKING

from tf_forest_var.util.extras import import_extra

if TYPE_CHECKING:
    import ydf
else:
    ydf = import_extra("ydf", "ydf")

__all__ = ["ydf"]
