"""Names for the kinds of value that users pass."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# One feature, the targets or the weights: anything with a value or a vector for each row.
type Values = np.ndarray | Sequence | Series | DataFrame
# Sparse matrices, Arrow tables and Polars frames are taken too, and by the layers, tensors.
type Features = Values | Mapping[str, Values]
# An array of any library that has a `Namespace`.
type Array = np.ndarray
