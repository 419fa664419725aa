"""Names for the kinds of value that users pass."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

# One feature, the targets or the weights: anything with a value or a vector for each row.
type Values = np.ndarray | Sequence | pd.Series | pd.DataFrame | tf.Tensor
# Arrow tables and Polars frames are taken too.
type Features = Values | Mapping[str, Values] | scipy.sparse.sparray
type Examples = Features | tf.data.Dataset
# Values once they are known to be rectangular.
type Array = np.ndarray | tf.Tensor
type Verbose = Literal["auto", 0, 1, 2]


def is_tensor(values: object) -> bool:
    """TensorFlow's own test takes as long for one array as encoding a thousand of its cells."""
    return not isinstance(values, np.ndarray | pd.Series) and tf.is_tensor(values)
