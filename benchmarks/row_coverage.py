"""Whether each row's interval has the right width, against CQR and quantile-forest.

To compare two releases, run the first with --save FILE and the second with --against FILE.
"""

import json
import logging
import time
from pathlib import Path

import lightgbm
import numpy as np
from forests import cached
from mapie.regression import ConformalizedQuantileRegressor
from quantile_forest import RandomForestQuantileRegressor
from real_data import load
from sklearn import model_selection
from sklearn.ensemble import RandomForestRegressor
from timing import header, options, row

import tf_forest_var as tfv

SETS = {
    "Chosen on": "diamonds; CPS1988; flights; Computers; deliveries; MathAchieve; NOxEmissions",
    "Chosen on, with many ties": "movies; MedExp; HI; GSS7402; Computers, memory; diamonds, colour",
    "Others": "hotel_rates; TenMileRace; BudgetFood; CPSSW8; k401ksubs; check_times; weather; "
    "Chem97; Chicago; VietNamH",
    "Others, with many ties": "Fertility2; InstEval; DoctorVisits; Computers, speed",
}
LEVELS = (np.arange(100) + 0.5) / 100
FORESTS = {"forest": {"min_samples_leaf": 5}, "grown forest": {"min_samples_leaf": 1}}
_MOST_TO_TRAIN, _MOST_TO_TEST = 8000, 12000
logging.disable(logging.INFO)


def booster(**settings):
    return lightgbm.LGBMRegressor(verbose=-1, **settings)


def split(name):
    x, y = load(name, None)
    order = np.random.default_rng(0).permutation(len(y))
    train, test = np.split(order, [min(len(y) // 2, _MOST_TO_TRAIN)])
    return x[train], y[train], x[test[:_MOST_TO_TEST]], y[test[:_MOST_TO_TEST]]


def l1_ert(x, covered):
    """In points, with a classifier that has nothing in common with the one of `tfv.evaluate`."""
    if covered.all():
        return 10.0
    model = lightgbm.LGBMClassifier(
        n_estimators=60, num_leaves=8, min_child_samples=50, max_bin=63, n_jobs=1, verbose=-1
    )
    chance = model_selection.cross_val_predict(model, x, covered, method="predict_proba")[:, -1]
    return 100 * np.mean(np.sign(chance - 0.9) * (covered - 0.9))


def scores(x, y, lower, upper, quantiles=None):
    covered = (lower <= y) & (y <= upper)
    found = {"coverage": 100 * covered.mean(), "ert": l1_ert(x, covered)}
    found["interval"] = np.mean(upper - lower + 20 * abs(y - np.clip(y, lower, upper)))
    if quantiles is not None:
        gap = y[:, None] - quantiles
        found["crps"] = 2 * np.mean(gap * (LEVELS - (gap < 0)))
    return found


def by_cqr(x, y, new, new_y):
    x, check_x, y, check_y = model_selection.train_test_split(x, y, test_size=0.25, random_state=0)
    peer = ConformalizedQuantileRegressor(booster(objective="quantile", alpha=0.5))
    bounds = peer.fit(x, y).conformalize(check_x, check_y).predict_interval(new)[1][:, :, 0]
    return scores(new, new_y, *np.sort(bounds).T)


def trained(kind, x, y, new, new_y):
    """The model, and for a forest the scores of quantile-forest on the same trees."""
    if kind not in FORESTS:
        return booster().fit(x, y), {}
    settings = FORESTS[kind] | {"max_features": 0.5, "random_state": 0, "n_jobs": -1}
    peer = RandomForestQuantileRegressor(max_samples_leaf=None, **settings).fit(x, y)
    quantiles = peer.predict(new, [0.05, 0.95, *LEVELS])
    model = RandomForestRegressor(**settings).fit(x, y)
    return model, scores(new, new_y, *quantiles.T[:2], quantiles[:, 2:])


def trial(name, kind):
    x, y, new, new_y = parts = cached(f"split-{name}", lambda: split(name))
    model, forest = cached(f"rows-{name}-{kind}", lambda: trained(kind, *parts))
    layer, start = tfv.ForestVariance(model, dtype="float64").adapt(x, y), time.perf_counter()
    layer.calibrate(x, y, verbose=0)
    seconds, distribution = time.perf_counter() - start, layer.distribution(new)
    answers = *distribution.interval(0.9), distribution.quantile(LEVELS)
    found = scores(new, new_y, *map(np.asarray, answers)) | {"seconds": seconds}
    found["cqr"] = cached(f"cqr-{name}", lambda: by_cqr(*parts))["ert"]
    return found | {f"{key} of forest": found[key] / value for key, value in forest.items()}


def cells(found):
    figures = [f"{found['coverage']:.1f}%", f"{found['ert']:.1f}", f"{found['cqr']:.1f}"]
    shares = [
        f"{key} of {whose}" for whose in ("forest", "earlier") for key in ("crps", "interval")
    ]
    return figures + [f"{found[key]:.3f}" if key in found else "" for key in shares]


def main():
    given = options(__doc__.splitlines()[0], save={"type": Path}, against={"type": Path})
    earlier, results = json.loads(given.against.read_text()) if given.against else {}, {}
    for title, names in SETS.items():
        for kind in (*FORESTS, "booster") if given.only in title else ():
            peers = [
                f"{s}, of {p}"
                for p in ("quantile-forest's", "the earlier")
                for s in ("CRPS", "Interval score")
            ]
            header(f"{title}: {kind}", "Coverage", "L1-ERT", "CQR's", *peers)
            table = []
            for name in names.split("; "):
                results[key := f"{name}/{kind}"] = found = trial(name, kind)
                before = earlier.get(key, {})
                table.append(found | {f"{k} of earlier": found[k] / v for k, v in before.items()})
                row(name, *cells(table[-1]))
            row("Mean", *cells({key: np.mean([each[key] for each in table]) for key in table[0]}))
    if given.save:
        given.save.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
