"""Checks every way of walking a forest against the source library's own leaves."""

import numpy as np
import tensorflow as tf

import tf_forest_var as tfv
from tf_forest_var.packing import pack
from tf_forest_var.portable import PortableRouting
from tf_forest_var.routing import walk_to_leaves


def assert_routes_like(model, x, expected):
    estimator = tfv.ForestVariance(model).estimator
    routing, trees = estimator.routing, range(expected.shape[1])
    encoded = routing.encode(x)
    wide = pack(estimator.forest.source.read_forest(), routing.columns, wide=True)
    assert wide.nodes.shape[1] == 3
    for words in (routing.packed.words, wide.words):
        np.testing.assert_array_equal(walk_to_leaves(encoded, words, trees), expected)
        # Few rows take another path through the native walk.
        np.testing.assert_array_equal(walk_to_leaves(encoded[:9], words, trees), expected[:9])
    walker = PortableRouting(routing, None)
    portable = tf.function(lambda x: walker.leaves(x, trees), autograph=False)
    np.testing.assert_array_equal(portable(encoded), expected)


def around(values):
    """Each value as float32, and its two neighbours."""
    values = np.asarray(values, np.float32)
    return np.concatenate(
        [np.nextafter(values, np.float32(side)) for side in (-np.inf, np.inf)] + [values]
    )
