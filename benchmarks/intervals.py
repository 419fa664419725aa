"""Calibrated likelihoods and intervals on five UCI sets and diamonds, against two peers.

Takes a folder of concrete.txt, energy.txt, power.txt, protein.txt and yacht.txt, with the target
in the last column. Without one, it runs diamonds alone.
"""

import dataclasses

import numpy as np
from forests import cached
from mapie.regression import SplitConformalRegressor
from predict import adapted
from quantile_forest import RandomForestQuantileRegressor
from real_data import load, standard_splits
from sklearn import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from timing import header, options, row

import tf_forest_var as tfv

SPLITS = {"concrete": 20, "energy": 20, "power": 5, "protein": 1, "yacht": 20, "diamonds": 1}
TREES = 200


def cross_validated_score(model, x, y):
    scores = []
    for train, test in KFold(3).split(x):
        layer = adapted(model.fit(x[train], y[train]), x[train], y[train])
        layer.calibrate(x[train], y[train])
        scores.append(tfv.evaluate(layer, x[test], y[test]).interval_score)
    return np.mean(scores)


def chosen_forest(x, y, seed):
    """Fully grown, with the share of features per split chosen on 2,000 training rows at most."""
    candidates = [
        RandomForestRegressor(100, max_features=share, random_state=seed)
        for share in (1 / 3, 1 / 2, 2 / 3)
    ]
    best = min(candidates, key=lambda model: cross_validated_score(model, x[:2000], y[:2000]))
    return best.set_params(n_estimators=TREES, n_jobs=-1)


def peer_bounds(model, x, y, new):
    quantiles = RandomForestQuantileRegressor(**model.get_params()).fit(x, y)
    cut = len(y) * 4 // 5
    mapie = SplitConformalRegressor(clone(model), confidence_level=0.9, prefit=False)
    mapie.fit(x[:cut], y[:cut]).conformalize(x[cut:], y[cut:])
    return mapie.predict_interval(new)[1][:, :, 0], quantiles.predict(new, [0.05, 0.95])


def uncalibrated_nll(layer, x, y):
    """With a floor, since one variance of exactly 0 would make it infinite, either way."""
    report = tfv.evaluate(layer, x, y)
    return dataclasses.replace(report, variance=report.variance.clip(1e-6 * y.var())).nll


def served_nll(layer, x, y):
    """Of the distribution's own density, taken just above y so that no point mass counts."""
    step = 1e-6 * y.std()
    at, above = np.transpose(layer.distribution(x).cdf(np.c_[y, y + step]))
    return -np.mean(np.log((above - at) / step))


def one_split(name, x, y, train, test, seed):
    def fitted_with_peers():
        return chosen.fit(x[train], y[train]), peer_bounds(chosen, x[train], y[train], x[test])

    chosen = chosen_forest(x[train], y[train], seed)
    key = f"intervals-{name}-{seed}-{chosen.max_features:.2f}"
    model, peers_bounds = cached(key, fitted_with_peers)
    layer = adapted(model, x[train], y[train])
    plain = uncalibrated_nll(layer, x[test], y[test])
    layer.adapt(x[train], y[train], in_bag=True)
    in_bag = uncalibrated_nll(layer, x[test], y[test])
    layer.calibrate(x[train], y[train], coverage=0.9)
    ours = tfv.evaluate(layer, x[test], y[test])
    peers = [
        dataclasses.replace(ours, lower=bounds[:, :1], upper=bounds[:, 1:])
        for bounds in peers_bounds
    ]
    scores = [each.interval_score for each in (ours, *peers)]
    density = np.nan if np.all(y == y.round()) else served_nll(layer, x[test], y[test])
    figures = [density, ours.nll, plain, in_bag, ours.coverage, *scores]
    return [*figures, *ours.coverage_by_variance, *ours.coverage_by_mean]


if __name__ == "__main__":
    given = options(__doc__.splitlines()[0], data={"help": "the folder of UCI files"})
    titles = ["NLL", "Gaussian NLL", "Uncalibrated", "Uncalibrated, in bag", "Coverage"]
    titles += ["Interval score", "MAPIE", "quantile-forest", "By fifth of variance", "Of mean"]
    header("Data", *titles)
    for name, count in SPLITS.items():
        if given.only not in name or (name != "diamonds" and not given.data):
            continue
        x, y = load(name, given.data)
        splits = enumerate(standard_splits(len(y), count))
        means = np.mean([one_split(name, x, y, *split, seed) for seed, split in splits], axis=0)
        fifths = [f"{part.min():.1%}–{part.max():.1%}" for part in np.split(means[8:], 2)]
        nlls, scores = [f"{v:.3f}" for v in means[:4]], [f"{v:.4g}" for v in means[5:8]]
        row(name, *nlls, f"{means[4]:.1%}", *scores, *fifths)
