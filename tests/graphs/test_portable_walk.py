"""The stock-op walk's own paths. The tests of each source run it against that library's leaves."""

import numpy as np
import pytest
import samples
import tensorflow as tf
from sklearn.ensemble import RandomForestRegressor
from walkers import assert_routes_like

import tf_forest_var as tfv
from tf_forest_var.graphs.portable import PortableEngine, walk


def grown(features, trees, depth):
    rng = np.random.default_rng(0)
    x, new = rng.lognormal(size=(2, 300, features)).astype(np.float32)
    x[rng.random(x.shape) < 0.05] = new[rng.random(x.shape) < 0.05] = np.nan
    model = RandomForestRegressor(trees, max_depth=depth, max_features=1, random_state=0)
    return model.fit(x, rng.random(300)), new


@pytest.mark.parametrize(
    ("features", "trees", "depth", "has_tops", "has_stragglers"),
    [
        (3, 5, 5, True, False),
        (3, 131, 8, True, False),
        (3, 5, None, True, True),
        (200, 9, None, False, True),
    ],
)
@pytest.mark.parametrize("node_bits", [63, 0])
def test_each_path_reaches_the_models_own_leaves(
    monkeypatch, features, trees, depth, has_tops, has_stragglers, node_bits
):
    monkeypatch.setattr(walk, "_NODE_BITS", node_bits)
    model, new = grown(features, trees, depth)
    walker = PortableEngine(tfv.ForestVariance(model).estimator.state.model.trees)._first
    assert (walker.tops is not None, walker._has_stragglers) == (has_tops, has_stragglers)
    assert_routes_like(model, new, samples.sklearn_leaves(model, new))
    assert walker.table_rows(tf.constant(new[:0])).shape == (trees, 0)
