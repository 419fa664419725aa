"""Checks every way of walking a forest against the source library's own leaves."""

import numpy as np
import tensorflow as tf

import tf_forest_var as tfv
from forest_var.inputs.encoding import Encoder
from forest_var.walk.host import leaves_in
from tf_forest_var.graphs.portable import PortableEngine
from tf_forest_var.sources import import_model
from tf_forest_var.trees.packing import pack
from tf_forest_var.wrappers.native import ops


def walker_and_encoder(model, **settings):
    walker = tfv.ForestVariance(model, **settings).estimator.context.engine
    return walker, Encoder(walker.trees)


def assert_routes_like(model, x, expected):
    (walker, encode), trees = walker_and_encoder(model), range(expected.shape[1])
    stepped = walker.stepped(encoded := encode(x))
    wide = pack(import_model(model).forest, stepped.shape[1], wide=True)
    assert wide.nodes.words.shape[1] == 3
    for words in (walker.trees.packed.words, wide.words):
        by_op = ops.tfv_forest_leaves(stepped, words, [0, len(trees)])
        np.testing.assert_array_equal(by_op, expected)
        many = leaves_in(words, np.tile(stepped, [1 + 2100 // len(stepped), 1]), trees, 2)
        np.testing.assert_array_equal(many[-len(stepped) :], expected)
        # Many rows and few take other paths through the native walk.
        np.testing.assert_array_equal(leaves_in(words, stepped[:9], trees, 1), expected[:9])
    portable = tf.function(PortableEngine(walker.trees).table_rows, autograph=False)
    np.testing.assert_array_equal(portable(encoded).numpy().T - walker.leaf_offsets[:-1], expected)


def around(values):
    """Each value as float32, and its two neighbours."""
    values = np.asarray(values, np.float32)
    return np.concatenate(
        [np.nextafter(values, np.float32(side)) for side in (-np.inf, np.inf)] + [values]
    )
