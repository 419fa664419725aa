"""Refuses the values for which a model's own preprocessing raises an error."""

import tensorflow as tf

from forest_var.trees.ensemble import Ensemble
from forest_var.trees.step_table import REFUSED
from tf_forest_var.graphs.namespace import refuse_if


def unless_refused(ensemble: Ensemble, stepped: tf.Tensor) -> tf.Tensor:
    if not ensemble.steps or REFUSED not in ensemble.steps.values:
        return stepped
    messages = [ensemble.schema.refusal(c, "a value") for c in ensemble.steps.layout[:, 0]]
    first = tf.where(stepped == REFUSED)[:1, 1]
    with refuse_if(tf.size(first) > 0, tf.strings.reduce_join(tf.gather(messages, first))):
        return tf.identity(stepped)
