import _thread
import signal

import numpy as np
import pytest
import samples
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_outputs_close, assert_outputs_equal
from samples import adapted, numbers

import tf_forest_var as tfv
from forest_var.inputs import containers

slices = tf.data.Dataset.from_tensor_slices


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(containers, "_VALUES_PER_BATCH", 400)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("batch", [None, 1, 33])
@pytest.mark.parametrize("kind", ["matrix", "targets", "table", "leaves"])
def test_a_dataset_gives_the_result_of_its_rows(kind, batch):
    x, y = samples.table() if kind == "table" else numbers(targets=2 if kind == "targets" else None)
    if kind == "leaves":
        x, layers = (x * 5).astype(int), [tfv.LeafVariance(5, dtype="float64") for _ in range(2)]
    else:
        model = (
            samples.table_model()
            if kind == "table"
            else samples.numbers_model(y[0].size // 2 * 2 or None)
        )
        layers = [tfv.ForestVariance(model, dtype="float64") for _ in range(2)]
    weights = np.arange(len(y)) % 3
    dataset = slices((samples.as_arrays(x) if kind == "table" else x, y, weights))
    layers[0].adapt(dataset.batch(batch) if batch else dataset)
    layers[1].adapt(x, y, weights)
    assert_outputs_close(layers[0](x), layers[1](x))


@pytest.mark.usefixtures("small_batches")
def test_what_needs_rows_in_memory_takes_a_dataset_too():
    x, y = numbers()
    streamed = samples.with_every_output(samples.numbers_model(), slices((x, y)).batch(7), None)
    assert_outputs_equal(streamed(x), samples.with_every_output(samples.numbers_model(), x, y)(x))


@given(
    cuts=st.lists(st.integers(0, 400), max_size=4), seed=st.integers(0, 9), merging=st.booleans()
)
def test_any_split_and_order_gives_the_one_pass_result(cuts, seed, merging):
    model, (x, y) = samples.numbers_model(2), numbers(targets=2)
    y += 1000
    layer = tfv.ForestVariance(model, ddof=1)
    for part in filter(len, np.split(np.random.default_rng(seed).permutation(400), sorted(cuts))):
        if merging:
            layer.merge(adapted(model, x[part], y[part], ddof=1))
        else:
            layer.update(x[part], y[part])
    layer.update(x[:0], y[:0])
    assert_outputs_close(layer(x), adapted(model, x, y, ddof=1)(x))


def test_an_unbatched_dataset_of_vectors_alone():
    x, y = numbers()
    model = samples.ydf_learner().train({"v": x, "y": y})
    streamed = adapted(model, slices(({"v": x}, y[:, None])), None)
    assert_outputs_equal(streamed({"v": x}), adapted(model, {"v": x}, y)({"v": x}))


def test_merge_refuses_what_does_not_belong():
    model, (x, y) = samples.numbers_model(), numbers()
    layer = adapted(model, x, y)
    before = layer(x)
    refused = {
        "another forest": adapted(samples.sklearn_forest(x, y, random_state=1), x, y),
        "ddof=1": adapted(model, x, y, ddof=1),
        "shrinkage=2": adapted(model, x, y, shrinkage=2),
        "in_bag=True": adapted(model, x, y, in_bag=True),
        "no statistics": tfv.ForestVariance(model),
        "same layer": layer,
        "got str": "layer",
    }
    for reason, other in refused.items():
        with pytest.raises((ValueError, TypeError), match=reason):
            layer.merge(other)
    assert_outputs_equal(layer(x), before)
    with pytest.raises(ValueError, match="in_bag=True"):
        refused["in_bag=True"].update(x, y)


def test_datasets_that_cannot_be_read_are_refused():
    x, y = numbers()
    refused = {"infinite": slices((x, y)).repeat(), r"must yield \(x, y\)": slices(x)}
    refused["no rows"] = slices((x, y)).take(0)
    for reason, dataset in refused.items():
        with pytest.raises(ValueError, match=reason):
            adapted(samples.numbers_model(), dataset, None)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("method", ["adapt", "update"])
def test_a_bad_batch_or_ctrl_c_midway_changes_nothing(method):
    x, y = numbers()
    layer = samples.with_every_output(samples.numbers_model(), x, y, in_bag=False)
    before = layer(x)
    with pytest.raises(ValueError, match="got nan in row 399"):
        getattr(layer, method)(slices((x, np.append(y[1:], np.nan))).batch(50))

    def press_ctrl_c(value):
        if value == y[250]:
            _thread.interrupt_main()
        return value

    def with_ctrl_c(x, y):
        return x, tf.ensure_shape(tf.numpy_function(press_ctrl_c, [y], y.dtype), [])

    # A shell starts background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        getattr(layer, method)(slices((x, y)).map(with_ctrl_c))
    assert_outputs_equal(layer(x), before)


def test_ctrl_c_while_the_new_statistics_go_in_changes_nothing():
    x, y = numbers()
    layer = samples.with_every_output(samples.numbers_model(), x, y, in_bag=False)
    before, variables = layer(x), layer.estimator.state.mirror.variables
    real = variables["mean"]

    class Interrupted:
        def assign(self, _):
            variables["mean"] = real
            raise KeyboardInterrupt

    variables["mean"] = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        layer.update(x, -y)
    assert_outputs_close(tf.function(layer)(x), before)
