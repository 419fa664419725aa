import boosters
import numpy as np
import pandas as pd
import pytest
import samples
import tensorflow as tf
import ydf
from samples import with_label, ydf_learner, ydf_leaves
from walkers import around, assert_routes_like

import tf_forest_var as tfv


def conditions(model):
    pending = [tree.root for tree in model.iter_trees()]
    while pending:
        if not (node := pending.pop()).is_leaf:
            yield node.condition
            pending += [node.neg_child, node.pos_child]


def hard_rows(model):
    """Fresh rows with unseen categories, gaps, and numbers at thresholds."""
    spec, rng = model.data_spec(), np.random.default_rng(5)
    frame, _ = samples.table(4000, seed=1)
    for name in ("size", "age"):
        index = [column.name for column in spec.columns].index(name)
        edges = [0, *spec.columns[index].discretized_numerical.boundaries]
        for test in conditions(model):
            if isinstance(test, ydf.tree.NumericalHigherThanCondition) and test.attribute == index:
                edges.append(test.threshold)
        frame[name] = np.where(rng.random(4000) < 0.7, rng.choice(around(edges), 4000), frame[name])
        frame.loc[rng.random(4000) < 0.1, name] = np.nan
    frame.loc[::7, "colour"] = "unseen"
    frame.loc[::11, "town"] = ""
    frame.loc[::13, "floor"] = 99
    return frame


OBLIQUE = {"split_axis": "SPARSE_OBLIQUE", "sparse_oblique_weights": "CONTINUOUS"}
SETTINGS = {
    "default": ({}, "IsTrueCondition"),
    "integer categories": (samples.INTEGER_FLOOR, "CategoricalIsInCondition"),
    "discretised": ({"discretize_numerical_columns": True}, "Discretized"),
    "is missing": ({"allow_na_conditions": True}, "IsMissingInCondition"),
    "oblique": (OBLIQUE, "Oblique"),
    "oblique, local": (OBLIQUE | {"missing_value_policy": "LOCAL_IMPUTATION"}, "Oblique"),
    "local imputation": ({"missing_value_policy": "LOCAL_IMPUTATION"}, "HigherThan"),
    "honest": ({"honest": True}, "HigherThan"),
    "cart": ({"kind": ydf.CartLearner}, "HigherThan"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_reaches_the_same_leaves(name):
    settings, condition = SETTINGS[name]
    frame, y = samples.table()
    model = ydf_learner(**settings).train(with_label(frame, y))
    assert any(condition in type(test).__name__ for test in conditions(model))
    probes = hard_rows(model)
    expected = ydf_leaves(model, probes)
    assert_routes_like(model, probes, expected)
    tensors = {key: tf.constant(value) for key, value in samples.as_arrays(probes).items()}
    assert_routes_like(model, tensors, expected)
    if "local" not in name:  # There YDF's own predict departs from its leaves, or raises.
        mean = samples.adapted(model, frame, y)(probes)["mean"]
        assert mean.dtype == tf.float32
        np.testing.assert_allclose(mean, model.predict(probes), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("replaces_missing", [False, True])
def test_projections_round_the_same_way(replaces_missing):
    rng = np.random.default_rng(0)
    names = [f"f{i}" for i in range(5)]
    frame = pd.DataFrame(rng.normal(size=(300, 5)).astype(np.float32), columns=names)
    model = ydf_learner(num_trees=1, **OBLIQUE).train(with_label(frame, frame.sum(axis=1)))
    columns = [[c.name for c in model.data_spec().columns].index(name) for name in names]
    weights = rng.normal(size=5).astype(np.float32)
    test = ydf.tree.NumericalSparseObliqueCondition(
        missing=True,
        score=1,
        attributes=columns,
        weights=weights.tolist(),
        threshold=0.25,
        na_replacements=[0.5] * 5 if replaces_missing else [],
    )
    leaves = [ydf.tree.Leaf(ydf.tree.RegressionValue(value=v, num_examples=1)) for v in (0, 1)]
    root = ydf.tree.NonLeaf(leaves[0].value, test, pos_child=leaves[1], neg_child=leaves[0])
    model.set_tree(0, ydf.tree.Tree(root))
    # Rows on the plane, so that rounding alone decides.
    x = rng.normal(size=(5000, 5)).astype(np.float32)
    x[:, 4] = (0.25 - x[:, :4].astype(float) @ weights[:4]) / weights[4]
    x[::50, 2] = np.nan
    probes = pd.DataFrame(x, columns=names)
    expected = ydf_leaves(model, probes)
    assert 0.2 < expected.mean() < 0.8
    assert_routes_like(model, probes, expected)


def test_multi_dimensional_features():
    rng = np.random.default_rng(0)
    x = {"v": rng.normal(size=(400, 11)), "tags": rng.choice(list("abc"), (400, 2))}
    x["one"] = rng.normal(size=(400, 1))
    y = x["v"][:, 10] + (x["tags"][:, 1] == "a") + x["one"][:, 0]
    model = ydf_learner().train(with_label(x, y))
    expected = ydf_leaves(model, x)
    assert_routes_like(model, x, expected)
    assert_routes_like(model, tf.nest.map_structure(tf.constant, x), expected)
    assert_routes_like(model, pd.DataFrame({k: list(v) for k, v in x.items()}), expected)


def test_already_integerised_categories():
    codes = np.random.default_rng(0).integers(-1, 40, 2000)
    column = ydf.Column("k", ydf.Semantic.CATEGORICAL, is_already_integerized=True)
    model = ydf_learner(features=[column]).train({"k": codes, "y": np.sin(codes)})
    assert_routes_like(model, {"k": codes}, ydf_leaves(model, {"k": codes}))


def test_takes_the_label_from_the_table():
    frame, y = samples.table()
    layer = tfv.ForestVariance(samples.table_model())
    layer.adapt(with_label(frame, y))
    expected = samples.adapted(samples.table_model(), frame, y)(frame)["variance"]
    np.testing.assert_array_equal(layer(frame)["variance"], expected)


def test_points_set_and_sequence_features_to_leaf_variance():
    y = np.arange(40.0)
    words = [["a", "b"][: 1 + i % 2] for i in range(40)]
    sequences = [np.ones((1 + i % 3, 2), np.float32) * i for i in range(40)]
    kinds = (ydf.Semantic.CATEGORICAL_SET, ydf.Semantic.NUMERICAL_VECTOR_SEQUENCE)
    for kind, values in zip(kinds, (words, sequences), strict=True):
        model = ydf_learner(features=[("f", kind)]).train({"f": values, "y": y})
        with pytest.raises(ValueError, match=f"'f' is a {kind.name}.*LeafVariance"):
            tfv.ForestVariance(model)


def test_refuses_other_models_with_the_reason():
    data = with_label(*samples.table(100))
    refused = {
        "classifier": ydf.RandomForestLearner(label="new", num_trees=2).train(data),
        "ranking": ydf.GradientBoostedTreesLearner(
            label="floor", task=ydf.Task.RANKING, ranking_group="town", num_trees=2
        ).train(data.assign(floor=data["floor"] % 4)),
        "untrained": ydf_learner(),
    }
    for reason, model in refused.items():
        with pytest.raises((TypeError, ValueError), match=reason):
            tfv.ForestVariance(model)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "POISSON", "split_axis": "SPARSE_OBLIQUE"},
        {"loss": "POISSON", "apply_link_function": False},
        {"loss": "MEAN_AVERAGE_ERROR", "growing_strategy": "BEST_FIRST_GLOBAL"},
        {"forest_extraction": "DART", "dart_dropout": 0.3},
        {"shrinkage": 0.9, "num_trees": 60, "use_hessian_gain": True},  # It stops early.
    ],
)
def test_a_booster_reaches_its_own_leaves_and_predictions(settings):
    (x, y), new = samples.table(), samples.table(seed=1)[0]
    learner = ydf_learner(ydf.GradientBoostedTreesLearner, **{"num_trees": 10} | settings)
    model = learner.train(with_label(x, np.exp(y / 4)))
    new.loc[::7, "town"] = "unseen"
    boosters.assert_predicts_like(model, new, ydf_leaves(model, new), model.predict(new), 1e-5)
