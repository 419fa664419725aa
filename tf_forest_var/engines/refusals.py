"""Refuses the values for which a model's own preprocessing raises an error."""

import numpy as np
import tensorflow as tf

from tf_forest_var.core.ensemble import Ensemble
from tf_forest_var.core.steps import REFUSED
from tf_forest_var.util import checks


class Refusals:
    def __init__(self, ensemble: Ensemble) -> None:
        steps, schema = ensemble.steps, ensemble.schema
        self._columns = steps.layout[:, 0] if steps and REFUSED in steps.values else None
        self._schema = schema

    def checked(self, x: tf.Tensor, stepped: tf.Tensor) -> tf.Tensor:
        if self._columns is None:
            return stepped
        if (
            tf.executing_eagerly()
            and np.fmin.reduce(np.asarray(stepped), None, initial=0) != REFUSED
        ):
            return stepped
        schema = self._schema
        names = (
            [f"x[{n!r}]" for n in schema.names]
            if schema.has_names
            else [f"x[:, {c}]" for c in range(schema.num_columns)]
        )
        row, function = tf.unstack(tf.where(stepped == REFUSED)[:1], 2, axis=1)
        column = tf.gather(self._columns, function)
        value = tf.strings.as_string(
            tf.gather_nd(x, tf.stack([row, column], axis=1)), shortest=True
        )
        what = tf.where(
            tf.gather(schema.codes_per_column() > 0, column),
            "an empty cell or a new category",
            value,
        )
        parts = [
            tf.gather(names, column),
            " has ",
            what,
            ", which the model's preprocessing refuses.",
        ]
        with checks.refuse_with(tf.size(row) > 0, tf.strings.reduce_join(tf.strings.join(parts))):
            return tf.identity(stepped)
