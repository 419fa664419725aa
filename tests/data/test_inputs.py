"""Data as people hold it gives the answer of clean data, or an error that names the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import samples
import scipy.sparse
import tensorflow as tf
from reference import assert_outputs_equal
from samples import adapted, numbers

import tf_forest_var as tfv


def with_empty_cells(frame, empty):
    frame = frame.astype(object)
    frame.loc[frame["age"].isna(), "age"] = empty
    frame.loc[frame["colour"] == "", "colour"] = empty
    return frame


TABLES = {
    "reordered": lambda f: f[f.columns[::-1]],
    "extra and label columns": lambda f: f.assign(y=1.0, when=pd.Timestamp(0), note="x"),
    "another index": lambda f: f.set_axis(np.arange(len(f))[::-1]),
    "categorical": lambda f: f.astype("category"),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "arrow table": pa.Table.from_pandas,
    "None": lambda f: with_empty_cells(f, None),
    "NaN": lambda f: with_empty_cells(f, np.nan),
    "pd.NA": lambda f: with_empty_cells(f, pd.NA),
    "empty strings": lambda f: with_empty_cells(f, ""),
    "bytes": lambda f: f.assign(colour=[word.encode() for word in f["colour"]]),
    "other number types": lambda f: f.astype({"floor": float, "new": np.uint8, "size": float}),
    "numbers as text": lambda f: f.astype({"floor": str}),
    "dict of lists": lambda f: with_empty_cells(f, np.nan).to_dict("list"),
    "dict of series": lambda f: dict(f.items()),
    "dict of columns [n, 1]": lambda f: {k: v[:, None] for k, v in samples.as_arrays(f).items()},
    "fixed-width strings": lambda f: {**f, "colour": np.array(list(f["colour"]), str)},
    "some tensors": lambda f: {**f, "colour": tf.constant(f["colour"].to_numpy())},
    "float tensors as categories": lambda f: {
        **f,
        "floor": tf.constant(f["floor"].to_numpy(float)),
    },
    "records": lambda f: f.to_records(index=False),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(name):
    frame, y = samples.table()
    held = TABLES[name](frame)
    expected = adapted(samples.table_model(), frame, y)(frame)
    assert_outputs_equal(adapted(samples.table_model(), held, y)(held), expected)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


MATRICES = {
    "float64": lambda x: x.astype(float),
    "big-endian": lambda x: x.astype(">f4"),
    "Fortran": np.asfortranarray,
    "sliced": lambda x: np.repeat(np.repeat(x, 2, 0), 2, 1)[::2, ::2],
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "objects": lambda x: x.astype(object),
    "DataFrame": pd.DataFrame,
    "tensor": tf.constant,
    "variable": tf.Variable,
    "CSR": scipy.sparse.csr_matrix,
    "COO": scipy.sparse.coo_array,
}


@pytest.mark.parametrize("name", MATRICES)
def test_matrices(name):
    x, y = numbers()
    held, expected = MATRICES[name](x), adapted(samples.numbers_model(), x, y)(x)
    assert_outputs_equal(adapted(samples.numbers_model(), held, y)(held), expected)


def test_masked_cells_are_missing():
    x, y = numbers()
    layer = adapted(samples.numbers_model(), x, y)
    assert_outputs_equal(layer(np.ma.masked_less(x, 0.2)), layer(np.where(x < 0.2, np.nan, x)))


@pytest.mark.parametrize("hold", [list, pd.Series, pd.DataFrame, tf.constant, lambda y: y[:, None]])
def test_targets_and_weights(hold):
    x, y = numbers()
    clean, layer = (tfv.ForestVariance(samples.numbers_model()) for _ in range(2))
    clean.adapt(x, y, y**2)
    layer.adapt(x, hold(y), hold(y**2))
    assert_outputs_equal(layer(x), clean(x))


@pytest.mark.parametrize("rows", [400, 20_000])
def test_sklearn_names_match_by_name_and_else_by_position(rows):
    x, y = numbers(rows)
    frame = pd.DataFrame(x, columns=list("abcd"))
    model = samples.sklearn_forest(frame[:400], y[:400])
    layer = adapted(model, frame, y)
    for held in (
        x,
        frame,
        frame[list("dcba")],
        frame.assign(e="x"),
        dict(frame),
        frame.convert_dtypes(),
    ):
        np.testing.assert_allclose(layer(held)["mean"], model.predict(frame), rtol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.drop(columns="age"), "lacks the column 'age'"),
        (lambda f: pd.concat([f, f["age"]], axis=1), "more than one column named 'age'"),
        (lambda f: f.to_numpy(), "takes its features by name"),
        (lambda f: f.assign(size="big"), r"x\['size'\] must hold numbers.*big"),
        (lambda f: f.assign(size=pd.Timestamp(0)), r"x\['size'\] must hold real numbers"),
        (lambda f: f.assign(floor=1.5), r"x\['floor'\] is categorical.*1.5"),
        (lambda f: {**f, "floor": tf.fill([600], 1.5)}, r"(?s)x\['floor'\] must hold whole.*1.5"),
        (lambda f: {**f, "size": tf.fill([600], "a")}, r"x\['size'\] must hold numbers"),
        (lambda f: {**f, "age": [1.0]}, "'age' has 1"),
        (lambda f: {**f, "age": np.ones((600, 2))}, r"x\['age'\] must have shape \[rows\]"),
        (lambda f: None, "NoneType"),
    ],
)
def test_bad_tables(spoil, message):
    frame, y = samples.table()
    layer = adapted(samples.table_model(), frame, y)
    before = layer(frame)
    for use in (layer, lambda x: layer.adapt(x, 2 * y)):
        with pytest.raises((ValueError, TypeError), match=message):
            use(spoil(frame))
    assert_outputs_equal(layer(frame), before)


def changed(values, value):
    return np.where(np.arange(len(values)) == 7, value, values)


X, Y = numbers()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": changed(Y, np.nan)}, "y must be finite, got nan in row 7"),
        ({"y": changed(Y, -np.inf)}, "y must be finite, got -inf in row 7"),
        ({"y": Y * 1e200}, "too large"),
        ({"y": Y[1:]}, r"y must have a row for each of the 400 .*\(399,\)"),
        ({"y": np.c_[Y, Y]}, "y must have the model's 1 targets, got 2"),
        ({"y": None}, "y is needed"),
        ({"y": ["a"] * 400}, "y must hold numbers"),
        ({"sample_weight": changed(Y**2, -1)}, "sample_weight .* got -1.0 in row 7"),
        ({"sample_weight": [1.0]}, r"sample_weight must have shape \(400,\)"),
        ({"sample_weight": 0 * Y}, "no rows with any weight"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X[:, 1:]}, r"x must have shape \[rows, 4\], got \[400, 3\]"),
        ({"x": X[0]}, r"x must have shape \[rows, 4\], got \[4\]"),
        ({"x": [[1, 2, 3, 4], [1]]}, "x must have rows of equal length"),
        ({"x": {"a": Y}}, "trained without names"),
        ({"x": tf.sparse.from_dense(X)}, "SparseTensor"),
        ({"in_bag": "yes"}, "in_bag must be True or False, got 'yes'"),
        ({"verbose": "loud"}, "verbose must be .* 'loud'"),
    ],
)
def test_a_bad_adapt_names_the_culprit_and_changes_nothing(arguments, message):
    layer = adapted(samples.numbers_model(), X, Y, jackknife=True)
    before = layer(X)
    with pytest.raises((ValueError, TypeError), match=message):
        layer.adapt(**{"x": X, "y": Y} | arguments)
    assert_outputs_equal(layer(X), before)


@pytest.mark.parametrize("stray", [3, -1, 2**32 + 1])
def test_a_leaf_index_out_of_range(stray):
    layer, good = tfv.LeafVariance([5, 3]), np.array([[4, 2], [0, 0]])
    layer.adapt(good, [1.0, 2.0])
    before, bad = layer(good), np.array([[4, 2], [0, stray]])
    message = rf"leaf_ids must be at least 0 and below num_leaves, got \[?{stray}"
    for use in (layer, lambda ids: layer.adapt(ids, [5.0, 6.0])):
        with pytest.raises(ValueError, match=message + r" at \[1, 1\]"):
            use(bad)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tf.function(layer)(tf.constant(bad))
    assert_outputs_equal(layer(good), before)


def test_the_first_adapt_settles_the_number_of_trees():
    layer = tfv.LeafVariance(4)
    layer.adapt(np.zeros((2, 3), int), [1.0, 2.0])
    with pytest.raises(ValueError, match=r"leaf_ids must have shape \[rows, 3\]"):
        layer(np.zeros((2, 2), int))


@pytest.mark.parametrize(
    "settings",
    [
        {"ddof": np.nan},
        {"ddof": "1"},
        {"shrinkage": -1},
        {"outputs": ["varience"]},
        {"outputs": []},
        {"dtype": "int32"},
        {"dtype": "nonsense"},
        {"num_leaves": 0},
        {"num_leaves": [2.5]},
    ],
    ids=str,
)
def test_bad_settings(settings):
    ((name, value),) = settings.items()
    with pytest.raises((ValueError, TypeError), match=name) as raised:
        tfv.LeafVariance(**{"num_leaves": 3} | settings)
    assert repr(value) in str(raised.value)
