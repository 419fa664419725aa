"""The op that accumulates per-leaf moments from leaf indices."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from forest_var import limits
from forest_var.types import Values
from tf_forest_var.wrappers import forks, native


class LeafMoments(NamedTuple):
    """Float64 `[trees, leaves]` tensors, all 0 for a leaf that no row reached.

    Several targets add a last axis to all but `count`.
    """

    count: tf.Tensor  # type: ignore[assignment]
    mean: tf.Tensor
    variance: tf.Tensor
    sum: tf.Tensor
    sum_squares: tf.Tensor


def _tensor(name: str, value: Values, ranks: tuple[int, ...]) -> tf.Tensor:
    # Through NumPy, because TensorFlow would read Python floats as float32.
    is_tensor = any(map(tf.is_tensor, value)) if type(value) is list else tf.is_tensor(value)
    tensor = tf.convert_to_tensor(value if is_tensor else np.asarray(value))
    if tensor.shape.rank not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise ValueError(f"{name} must have rank {allowed}, got shape {tensor.shape}.")
    return tensor


def _integers(name: str, value: Values, ranks: tuple[int, ...]) -> tf.Tensor:
    tensor = _tensor(name, value, ranks)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{name} must hold integers, got {tensor.dtype.name}.")
    return tensor if tensor.dtype == tf.int32 else tf.cast(tensor, tf.int64)


def _floats(name: str, value: Values) -> tf.Tensor:
    tensor = _tensor(name, value, (1, 2))
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
        raise TypeError(f"{name} must hold real numbers, got {tensor.dtype.name}.")
    if tensor.shape[1:].as_list() == [0]:
        raise ValueError(f"{name} must have a column, got shape {tensor.shape}.")
    tensor = tf.cast(tensor, tf.float64)
    return tensor[:, None] if tensor.shape.rank == 1 else tensor


@tf.autograph.experimental.do_not_convert
def leaf_moments(
    leaf_ids: Values, y: Values, num_leaves: Values, weights: Values | None = None
) -> LeafMoments:
    """Accumulates the weight, sum and sum of squares of `y` in every leaf.

    Args:
        leaf_ids: `[rows, trees]` integers, numbered from 0 within each tree.
        y: `[rows]` or `[rows, targets]`, finite.
        num_leaves: One number, or one per tree. The result is as wide as the largest.
        weights: `[rows]` or `[rows, trees]`, finite and not negative.

    Returns:
        The moments. `variance` is Σw(y − mean)² / Σw.

    Example:
        >>> tfv.ops.leaf_moments([[0], [0], [1]], [1.0, 3.0, 5.0], num_leaves=2).mean.numpy()
        array([[2., 5.]])
    """
    forks.require_tensorflow()
    leaf_ids = _integers("leaf_ids", leaf_ids, (2,))
    y = _floats("y", y)
    counts = tf.cast(_integers("num_leaves", num_leaves, (0, 1)), tf.int64)
    known_counts = tf.get_static_value(counts)
    if counts.shape.rank == 0:
        counts = tf.fill(tf.shape(leaf_ids)[1:], counts)
    by_tree = np.empty((0, 0)) if weights is None else tf.transpose(_floats("weights", weights))
    width = None if known_counts is None else int(np.max(known_counts, initial=0))
    if width is not None and leaf_ids.shape[1] is not None:
        limits.check_limit("trees x num_leaves", width * leaf_ids.shape[1], limits.MAX_LEAF_CELLS)

    flat = native.ops.tfv_leaf_moments(leaf_ids, counts, y, by_tree)

    def by_leaf(values: tf.Tensor) -> tf.Tensor:
        if values.shape[1:].as_list() == [1]:
            values = tf.squeeze(values, 1)
        if known_counts is not None and np.all(known_counts == width):
            table = tf.reshape(values, tf.concat([[-1, width], tf.shape(values)[1:]], 0))
        else:
            table = tf.RaggedTensor.from_row_lengths(values, counts, validate=False).to_tensor()
        table.set_shape([leaf_ids.shape[1], width, *values.shape[1:]])
        return table

    count = flat.count[:, None]
    total = count * flat.mean
    return LeafMoments(
        count=by_leaf(flat.count),
        mean=by_leaf(flat.mean),
        variance=by_leaf(tf.math.divide_no_nan(flat.deviations, count)),
        sum=by_leaf(total),
        sum_squares=by_leaf(flat.deviations + total * flat.mean),
    )
