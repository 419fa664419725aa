"""Each way of passing rows covers new ones, or is refused with the way out."""

import io
import pickle

import numpy as np
import pytest
import samples
import tensorflow as tf
import ydf
from reference import assert_outputs_equal
from samples import adapted, calibrated, coverage, grown_forest, smooth
from sklearn import model_selection
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import tf_forest_var as tfv
from forest_var.inputs import containers

TRAIN, OTHER, NEW = smooth(2000), smooth(2000, 1), smooth(5000, 2)
WAY_OUT = "held_out=True.*cv=5"
slices = tf.data.Dataset.from_tensor_slices


def part(rows, which):
    return rows[0][which], rows[1][which]


def joined(*sets):
    return tuple(map(np.concatenate, zip(*sets, strict=True)))


def check(layer, method, new=NEW):
    assert layer.calibration.method == method
    assert 0.87 <= coverage(layer, *new) <= 0.94


def assert_refused(layer, *rows, match=WAY_OUT, **options):
    before = layer(NEW[0][:5])
    with pytest.raises(ValueError, match=match):
        layer.calibrate(*rows, **options)
    assert_outputs_equal(layer(NEW[0][:5]), before)


@pytest.fixture(scope="module")
def model():
    return grown_forest(*TRAIN)


def test_the_usual_flows_need_no_argument(model):
    assert adapted(model, *TRAIN).calibration is None
    check(layer := calibrated(model, TRAIN), "out of bag")
    assert (layer.calibration.rows, layer.calibration.coverage) == (2000, 0.9)
    check(layer.calibrate(*OTHER), "held out")
    check(pickle.loads(pickle.dumps(layer)).calibrate(*OTHER), "held out")


def test_any_way_of_seeing_the_training_set_will_do(model):
    halves = [part(TRAIN, slice(k, None, 2)) for k in (0, 1)]
    for layer in (
        adapted(model, slices(TRAIN).shuffle(500, seed=0).repeat(2), None),
        adapted(model, *halves[0]).merge(adapted(model, *halves[1])),
        adapted(model, *TRAIN).update(*smooth(333, 7)),
        adapted(model, *joined(TRAIN, smooth(333, 7))),
        adapted(model, TRAIN[0].round(4), TRAIN[1]),
        tfv.ForestVariance(model).adapt(*TRAIN, np.resize([0.5, 1.5], 2000)),
    ):
        check(layer.calibrate(*OTHER), "held out")


@pytest.mark.parametrize("copies", [2, 3, 10])
def test_oversampled_rows_are_kept_together(copies):
    train = part(TRAIN, np.repeat(np.arange(2000), copies))
    layer = calibrated(grown_forest(*train, n_estimators=20), train)
    assert layer.calibration.groups == 2000
    check(layer, "cross-validation")
    declared = layer.calibrate(*train, groups=np.arange(len(train[1])))
    assert declared.calibration.groups is None and coverage(declared, *NEW) < 0.8


def test_copies_that_carry_a_row_number():
    x, y = part(TRAIN, np.repeat(np.arange(2000), 2))
    train, new = (np.c_[x, np.arange(4000)], y), (np.c_[NEW[0], np.arange(5000)], NEW[1])
    check(calibrated(grown_forest(*train, n_estimators=10), train), "cross-validation", new)


@pytest.mark.parametrize("change", [np.round, lambda y: y + 1], ids=["rounded", "shifted"])
def test_training_rows_are_known_whatever_their_y(model, change):
    assert_refused(adapted(model, *TRAIN), TRAIN[0][:1500], change(TRAIN[1][:1500]))


@pytest.mark.parametrize(
    "change", [lambda y: y + 0.5, lambda y: y + 3, lambda y: 1.2 * (y - 9) + 9]
)
@pytest.mark.parametrize("cv", [None, 3])
def test_refits_on_a_changed_y_do_not_stand_for_the_model(change, cv):
    model, y = grown_forest(*TRAIN, n_estimators=10), change(TRAIN[1])
    assert_refused(adapted(model, TRAIN[0], y), TRAIN[0], y, cv=cv, match="shifted or scaled")


def test_a_table_with_a_fifth_of_its_rows_repeated():
    rows = part(smooth(4000, 3), np.random.default_rng(0).permutation(5000) % 4000)
    train, other = part(rows, slice(3000)), part(rows, slice(3000, None))
    model = grown_forest(*train, n_estimators=100)
    check(calibrated(model, train), "out of bag")
    check(calibrated(model, train, other), "held out")


def test_held_out_rows_that_were_split_off_after_oversampling():
    rows = part(TRAIN, np.random.default_rng(0).permutation(6000) % 2000)
    train = part(rows, slice(4000))
    assert_refused(adapted(grown_forest(*train), *train), *part(rows, slice(4000, None)))


@pytest.mark.parametrize("features", ["few", "one-hot", "item number"])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_repeats_that_chance_explains_are_accepted(features, is_noisy):
    rng = np.random.default_rng(0)
    item = rng.integers(0, 1000 if features == "item number" else 20, 11_000)
    x = {"few": np.c_[item % 5, item // 5], "one-hot": np.eye(20)[item % 20]}.get(
        features, item[:, None]
    )
    y = rng.poisson(1 + item % 5) if is_noisy else rng.normal(size=1000)[item]
    train, other, new = (part((x, y), p) for p in np.split(np.arange(11_000), [5000, 8000]))
    model = grown_forest(*train)
    for rows, method in ((train, "out of bag"), (other, "held out")):
        layer = calibrated(model, train, rows)
        assert (layer.calibration.method, layer.calibration.groups) == (method, None)
        assert coverage(layer, *new) >= 0.87


def test_a_warm_start_on_other_rows_has_no_bags():
    x, y = part(TRAIN, np.random.default_rng(0).permutation(2000))
    model = grown_forest(*TRAIN, n_estimators=10, warm_start=True)
    model.set_params(n_estimators=40).fit(x, y)
    check(calibrated(model, TRAIN), "cross-validation")
    for option in ("in_bag", "jackknife"):
        with pytest.raises(ValueError, match="warm start"):
            adapted(model, *TRAIN, **{option: True})


@pytest.mark.parametrize("style", ["%.6f", "%.6g", "%.3f", "%.2f"])
def test_training_rows_are_known_after_a_trip_through_text(model, style):
    np.savetxt(text := io.StringIO(), np.c_[TRAIN][:1500], style)
    rows = np.loadtxt(io.StringIO(text.getvalue()))
    assert_refused(adapted(model, *TRAIN), rows[:, :-1], rows[:, -1])


def test_training_rows_are_known_after_a_repeat(model):
    repeated = slices(TRAIN).repeat(3).batch(512)
    assert_refused(adapted(model, repeated, None), *part(TRAIN, slice(700)))
    assert_refused(adapted(model, *TRAIN), slices(part(TRAIN, slice(700))).repeat(3))
    check(adapted(model, *TRAIN).calibrate(repeated), "out of bag")


def test_some_training_rows_among_held_out_ones(model):
    assert_refused(adapted(model, *TRAIN), *joined(part(TRAIN, slice(300)), OTHER))


@pytest.mark.parametrize("leaf", [1, 2, 10])
@pytest.mark.parametrize("seen", ["part", "part twice", "others"])
def test_rows_are_not_held_out_unless_adapt_saw_the_whole_training_set(leaf, seen):
    half = part(TRAIN, slice(1000))
    rows = {"part": half, "part twice": joined(half, half), "others": OTHER}[seen]
    layer = adapted(grown_forest(*TRAIN, min_samples_leaf=leaf), *rows)
    assert_refused(layer, *part(TRAIN, slice(1000, None)))
    check(layer.calibrate(*smooth(3000, 5), held_out=True), "held out")


def test_held_out_is_refused_for_proven_training_rows(model):
    for rows in (TRAIN, part(TRAIN, slice(None, None, -1))):
        assert_refused(adapted(model, *TRAIN), *rows, held_out=True, match="trained on")
    leaves = samples.sklearn_leaves(model, OTHER[0])
    with pytest.raises(ValueError, match="trained on"):
        tfv.LeafVariance(2000).adapt(leaves, OTHER[1]).calibrate(leaves, OTHER[1], held_out=True)


def test_held_out_rows_that_adapt_saw_too(model):
    check(calibrated(model, OTHER, held_out=True), "held out")


def test_refits_do_not_stand_for_a_model_that_was_trained_on_other_rows():
    stale = grown_forest(TRAIN[0][:150], TRAIN[1][:150] + 2)
    assert_refused(adapted(stale, *OTHER), *OTHER, cv=3, match="not the model's training set")
    check(calibrated(stale, OTHER, held_out=True), "held out")


@pytest.mark.parametrize(
    "model",
    [
        ExtraTreesRegressor(20, random_state=0),
        RandomForestRegressor(20, bootstrap=False, max_features=2, random_state=0),
        DecisionTreeRegressor(min_samples_leaf=5, random_state=0),
    ],
    ids=repr,
)
def test_models_without_bags_are_cross_validated(model):
    check(calibrated(model.fit(*TRAIN), TRAIN), "cross-validation")


def test_a_shuffled_training_set_is_cross_validated_if_there_is_a_source(model):
    shuffled = part(TRAIN, slice(None, None, -1))
    check(layer := calibrated(model, TRAIN, shuffled), "cross-validation")
    assert_refused(loaded := pickle.loads(pickle.dumps(layer)), *TRAIN, match="source model")
    assert_refused(loaded, *TRAIN, cv=5, match="cv needs the source model")


@pytest.mark.parametrize(
    "settings",
    [
        {"honest": True},
        {"random_seed": 1},
        {"kind": ydf.CartLearner},
    ],
    ids=str,
)
def test_ydf_models_without_bags_are_cross_validated(settings):
    train = samples.table(2000)
    model = (learner := samples.ydf_learner(**settings)).train(samples.with_label(*train))
    is_visible = "honest" not in settings
    if not is_visible:
        with pytest.raises(ValueError, match="learner="):
            calibrated(model, train)
    layer = adapted(model, *train, learner=None if is_visible else learner).calibrate(*train)
    check(layer, "cross-validation", samples.table(4000, 1))


def test_a_source_that_cannot_give_bags_takes_held_out_rows():
    class Accelerated(RandomForestRegressor):
        @property
        def estimators_samples_(self):
            raise AttributeError("_n_samples")

    model = grown_forest(*TRAIN, Accelerated)
    check(calibrated(model, TRAIN, OTHER), "held out")
    check(calibrated(model, TRAIN), "cross-validation")

    train, other, new = (samples.table(2000, seed) for seed in range(3))
    learner = samples.ydf_learner(
        adapt_bootstrap_size_ratio_for_maximum_training_duration=True,
        maximum_training_duration_seconds=60.0,
    )
    layer = adapted(learner.train(samples.with_label(*train)), *train, learner=learner)
    check(layer.calibrate(*other), "held out", new)


def visits(sites, each, seed):
    x, y = part(smooth(sites, seed), np.repeat(np.arange(sites), each))
    rng = np.random.default_rng(seed + 50)
    return np.c_[x, rng.random((len(y), 3))], y + 0.2 * rng.standard_normal(len(y))


@pytest.mark.parametrize(("each", "method"), [(2, "out of bag"), (6, "cross-validation")])
def test_groups_make_intervals_hold_for_new_sites(each, method):
    train, new = visits(1000, each, 0), visits(4000, 1, 1)
    model, sites = grown_forest(*train, n_estimators=200 // each), np.repeat(np.arange(1000), each)
    assert coverage(calibrated(model, train), *new) < 0.85
    check(calibrated(model, train, groups=[f"site {k}" for k in sites]), method, new)
    held_out = visits(3000, each, 2)
    check(calibrated(model, train, held_out, groups=np.repeat(range(3000), each)), "held out", new)


def test_a_few_large_groups_count_as_few_rows():
    coverages = []
    for seed in range(10, 18):
        train = visits(50, 20, seed)
        layer = calibrated(
            grown_forest(*train, n_estimators=10), train, groups=np.arange(1000) // 20
        )
        coverages.append(coverage(layer, *visits(2000, 1, 1)))
    assert 0.87 < np.mean(coverages) < 0.96
    train = visits(10, 50, 0)
    with pytest.raises(ValueError, match="Too few groups"):
        calibrated(grown_forest(*train, n_estimators=10), train, groups=np.arange(500) // 50)


def test_a_splitter_gets_the_groups_and_may_not_mix_them():
    train, sites = visits(600, 8, 0), np.repeat(np.arange(600), 8)
    layer = adapted(grown_forest(*train, n_estimators=10), *train)
    layer.calibrate(*train, groups=sites, cv=model_selection.GroupKFold(3))
    check(layer, "cross-validation", visits(4000, 1, 1))
    with pytest.raises(ValueError, match=r"both sides of a fold.*GroupKFold"):
        layer.calibrate(
            *train, groups=sites, cv=model_selection.KFold(3, shuffle=True, random_state=0)
        )


def test_a_time_ordered_splitter_covers_the_future():
    coverages = []
    for seed in range(5):
        (x, y), time = smooth(3300, seed), np.arange(3300)
        rows = np.c_[x, time], y + 3 * np.sin(time / 30)
        train, future = part(rows, slice(3000)), part(rows, slice(3000, None))
        model, splitter = grown_forest(*train, n_estimators=10), model_selection.TimeSeriesSplit(9)
        layers = calibrated(model, train), calibrated(model, train, cv=splitter)
        coverages.append([coverage(layer, *future) for layer in layers])
    assert layers[1].calibration.rows == 2700
    by_bags, by_time = np.mean(coverages, axis=0)
    assert by_time >= 0.87 and by_time > by_bags


def test_a_long_held_out_dataset_is_sampled(model, monkeypatch):
    monkeypatch.setattr(containers, "_VALUES_PER_BATCH", 15_000)
    x, y = smooth(30_000, 8)
    order = np.argsort(y)
    layer = adapted(model, *TRAIN).calibrate(slices((x[order], y[order])).batch(500))
    assert layer.calibration.rows == 3000
    check(layer, "held out")
