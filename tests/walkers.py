"""Checks every way of walking a forest against the source library's own leaves."""

import numpy as np
import tensorflow as tf

import tf_forest_var as tfv
from tf_forest_var.core.packing import pack
from tf_forest_var.engines.native_ops import walk_to_leaves
from tf_forest_var.engines.portable import PortableEngine
from tf_forest_var.sources import import_model


def assert_routes_like(model, x, expected):
    engine, trees = tfv.ForestVariance(model).estimator.engine, range(expected.shape[1])
    encoded = engine.encoder(x)
    stepped = engine.stepped(encoded)
    wide = pack(import_model(model).forest, stepped.shape[1], wide=True)
    assert wide.nodes.words.shape[1] == 3
    for words in (engine.trees.packed.words, wide.words):
        np.testing.assert_array_equal(walk_to_leaves(stepped, words, trees), expected)
        many = walk_to_leaves(tf.tile(stepped, [1 + 2100 // len(stepped), 1]), words, trees)
        np.testing.assert_array_equal(many[-len(stepped) :], expected)
        # Many rows and few take other paths through the native walk.
        np.testing.assert_array_equal(walk_to_leaves(stepped[:9], words, trees), expected[:9])
    walker = PortableEngine(engine)
    portable = tf.function(lambda x: walker.leaves(x, trees), autograph=False)
    np.testing.assert_array_equal(portable(encoded), expected)


def around(values):
    """Each value as float32, and its two neighbours."""
    values = np.asarray(values, np.float32)
    return np.concatenate(
        [np.nextafter(values, np.float32(side)) for side in (-np.inf, np.inf)] + [values]
    )
