"""Everything before serving: import, adapt, second trees, calibration and the jackknife."""

import functools
import pickle

import forestci
import lightgbm
import numpy as np
import xgboost
from forests import SHAPES, STANDARD, Shape, as_frame
from predict import adapted
from quantile_forest import RandomForestQuantileRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import duration, header, options, race, row

import tf_forest_var as tfv


def report(job, ours, peer, theirs, rounds=3):
    times = race({"ours": ours, "theirs": theirs}, rounds)
    share = times["ours"] / times["theirs"]
    verdict = f"{1 / share:.1f}x faster" if share < 0.9 else f"{share:.2f}x the time"
    row(job, duration(times["ours"]), peer, duration(times["theirs"]), verdict)


def within_by_bincount(leaves, y):
    """Each row's within variance, from the source's own leaf indices."""
    tables = []
    for column in np.ascontiguousarray(leaves.T, np.intp):
        count, total, squares = (np.bincount(column, power) for power in (None, y, y * y))
        tables.append(squares / count.clip(1) - (total / count.clip(1)) ** 2)
    return tables


def race_adapt(job, model, x, y, leaves_of):
    layer, leaves = adapted(model, x, y), leaves_of()
    tables = within_by_bincount(leaves, y)
    expected = np.mean([table[ids] for table, ids in zip(tables, leaves.T, strict=True)], axis=0)
    np.testing.assert_allclose(layer(x)["within_variance"], expected, rtol=1e-5, atol=1e-9)
    peer = "leaf indices + bincount"
    report(job, lambda: layer.adapt(x, y), peer, lambda: within_by_bincount(leaves_of(), y))


def adapt(threads):
    for name in ("100 trees, depth 16", "depth 6", "fully grown"):
        model, (x, y) = SHAPES[name].sklearn_model(threads), SHAPES[name].rows(200_000, seed=1)
        race_adapt(f"adapt, scikit-learn, {name}", model, x, y, lambda m=model, x=x: m.apply(x))
    model, frame = STANDARD.ydf_model(), STANDARD.labelled_frame()
    race_adapt(
        "adapt, YDF", model, frame, frame["y"].to_numpy(), lambda: model.predict_leaves(frame)
    )


def parity(threads):
    """What asking the model's own predict adds to adapt on 100,000 rows."""
    x, y = STANDARD.rows(100_000, seed=1)
    booster = functools.partial(lightgbm.LGBMRegressor, verbose=-1, n_jobs=threads)
    models = {
        "LightGBM": booster(),
        "XGBoost": xgboost.XGBRegressor(n_jobs=threads),
        "pipeline": make_pipeline(StandardScaler(), booster()),
    }
    models = {name: model.fit(as_frame(x), y) for name, model in models.items()}
    models |= {"forest": STANDARD.sklearn_model(threads), "YDF": STANDARD.ydf_model()}
    for name, model in models.items():
        rows = x if name == "forest" else as_frame(x)
        checked, unchecked = adapted(model, rows, y), adapted(model, rows, y)
        unchecked.estimator.state.source.can_predict = False
        calls = (functools.partial(layer.adapt, rows, y) for layer in (checked, unchecked))
        report(f"adapt, 100,000 rows, {name}", next(calls), "without the check", next(calls), 9)


def imports(threads):
    model = SHAPES["fully grown"].sklearn_model(threads)
    nodes = sum(tree.tree_.node_count for tree in model.estimators_)
    job = f"import, scikit-learn, {nodes:,} nodes"
    report(job, lambda: tfv.ForestVariance(model), "pickling", lambda: pickle.dumps(model))
    model = Shape(depth=None, training_rows=10_500).ydf_model()
    job = f"import, YDF, {model.num_nodes():,} nodes"
    report(job, lambda: tfv.ForestVariance(model), "iter_trees", lambda: all(model.iter_trees()), 1)


def two_tree(threads):
    shape = Shape(trees=50, training_rows=20_000)
    (x, y), frame, learner = shape.rows(), shape.labelled_frame(), shape.ydf_learner(threads)
    cases = {
        "scikit-learn": (
            tfv.ForestVariance(shape.sklearn_model(threads)),
            x,
            lambda: shape.sklearn_estimator(threads).fit(x, y),
        ),
        "YDF": (
            tfv.ForestVariance(shape.ydf_model(), learner=learner),
            frame,
            lambda: learner.train(frame),
        ),
    }
    for library, (layer, rows, train) in cases.items():
        for in_bag in (True, False):

            def ours(layer=layer, rows=rows, in_bag=in_bag):
                layer.adapt(rows, y, in_bag=in_bag, two_tree=True)

            report(f"two_tree, {library}, in_bag={in_bag}", ours, "training the forest", train)


def calibrate(threads):
    model, train, other = STANDARD.sklearn_model(threads), STANDARD.rows(), STANDARD.rows(seed=1)
    plain, layer = adapted(model, *train), adapted(model, *train)
    for kind, rows in (("held out", other), ("out of bag", train)):
        job = f"calibrate, {kind}"
        report(job, lambda r=rows: layer.calibrate(*r), "adapt", lambda: plain.adapt(*train), 5)
    in_bag = "adapt, in_bag=True"
    report(
        job, lambda: layer.calibrate(*train), in_bag, lambda: plain.adapt(*train, in_bag=True), 5
    )
    for rows in (1024, 65_536):
        x = STANDARD.rows(rows, seed=2)[0]
        job = f"calibrated outputs, {rows:,} rows"
        report(job, lambda x=x: layer(x), "plain outputs", lambda x=x: plain(x), 5)


def jackknife(threads):
    shape = Shape(training_rows=20_000)
    model, (x, y), new = shape.sklearn_model(threads), shape.rows(), shape.rows(10_000, seed=1)[0]
    layer = tfv.ForestVariance(model)

    def ours():
        layer.adapt(x, y, jackknife=True)
        return layer(new)

    def theirs():
        inbag = np.stack([np.bincount(s, minlength=len(x)) for s in model.estimators_samples_], 1)
        return forestci.random_forest_error(
            model, x.shape, new, inbag.astype(float), calibrate=False
        )

    report("jackknife, 20,000 + 10,000 rows", ours, "forestci, uncalibrated", theirs)


def quantiles(threads):
    model, train, x = STANDARD.sklearn_model(threads), STANDARD.rows(), STANDARD.rows(65_536, 2)[0]
    layer, levels = adapted(model, *train).calibrate(*train), np.arange(1, 20) / 20
    for kept, name in ((1, "one target per leaf"), (None, "all targets")):
        peer = RandomForestQuantileRegressor(max_samples_leaf=kept, **model.get_params())
        peer.fit(*train)
        report(
            "19 quantiles, 65,536 rows",
            lambda: layer.distribution(x).quantile(levels),
            f"quantile-forest, {name}",
            lambda peer=peer: peer.predict(x, list(levels)),
        )


if __name__ == "__main__":
    given = options(__doc__)
    header("Job", "Ours", "Against", "Its time", "Ours is")
    for part in (adapt, parity, imports, two_tree, calibrate, jackknife, quantiles):
        if given.only in part.__name__:
            part(given.threads)
