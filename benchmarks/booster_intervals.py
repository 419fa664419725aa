"""A calibrated LightGBM model's likelihoods and intervals, against three peers.

Takes the folder of UCI files, as intervals.py does. Without one, it runs the other three sets.
"""

import dataclasses
import logging

import catboost
import lightgbm
import numpy as np
import scipy.stats
from forests import cached
from intervals import served_nll
from mapie.regression import ConformalizedQuantileRegressor, CrossConformalRegressor
from real_data import UCI, load, standard_splits
from sklearn import clone, model_selection
from sklearn.ensemble import RandomForestRegressor
from timing import header, options, row

import tf_forest_var as tfv

SPLITS = {"yacht": 20, "energy": 20, "concrete": 20, "power": 5, "protein": 1}
SPLITS |= {"diamonds": 1, "CPS1988": 1, "flights": 1}
logging.disable(logging.INFO)


def chosen_booster(fit, check, threads):
    """The size and number of trees that do best on a fifth of the training rows."""
    is_small = len(fit[1]) < 2000
    candidates = [
        lightgbm.LGBMRegressor(
            n_estimators=2000 if is_small else 600,
            learning_rate=0.07,
            num_leaves=leaves,
            min_child_samples=3 if is_small else 10,
            colsample_bytree=0.8,
            n_jobs=threads,
            verbose=-1,
        ).fit(*fit, eval_set=[check], callbacks=[lightgbm.early_stopping(100, verbose=False)])
        for leaves in ((4, 8, 16) if is_small else (15, 63, 255))
    ]
    return min(candidates, key=lambda model: model.best_score_["valid_0"]["l2"])


def typical_log_error(model, x, y):
    return np.mean(np.log(abs(y - model.predict(x)) + 1e-3 * y.std()))


def peers(untrained, train, fit, check, new, threads):
    """Each peer's 90% bounds, and the one constant variance of the same booster's folds."""
    folds = model_selection.KFold(5, shuffle=True, random_state=0)
    cross = CrossConformalRegressor(untrained, 0.9, cv=folds).fit_conformalize(*train)
    parts = np.array_split(new, len(new) // 200 + 1)
    bounds = [np.concatenate([cross.predict_interval(part)[1][:, :, 0] for part in parts])]
    quantiles = ConformalizedQuantileRegressor(
        clone(untrained).set_params(objective="quantile", alpha=0.5)
    )
    bounds.append(quantiles.fit(*fit).conformalize(*check).predict_interval(new)[1][:, :, 0])
    cat = catboost.CatBoostRegressor(
        loss_function="RMSEWithUncertainty", thread_count=threads, allow_writing_files=False
    )
    cat.fit(*fit, eval_set=tuple(check), early_stopping_rounds=100, verbose=False)
    trees = {"iterations": cat.best_iteration_ + 1, "learning_rate": cat.learning_rate_}
    cat = catboost.CatBoostRegressor(**cat.get_params() | trees).fit(*train, verbose=False)
    mean, variance = cat.predict(new).T
    bounds.append(np.transpose(scipy.stats.norm.interval(0.9, mean, np.sqrt(variance))))
    return bounds, np.mean(cross._mapie_regressor.conformity_scores_**2)


def one_split(name, seed, x, y, train, test, threads):
    train, test, cut = (x[train], y[train]), (x[test], y[test]), len(train) * 4 // 5
    fit, check = [part[:cut] for part in train], [part[cut:] for part in train]

    def models_and_peers():
        best = chosen_booster(fit, check, threads)
        untrained = clone(best).set_params(n_estimators=best.best_iteration_)
        forest = RandomForestRegressor(200, max_features=0.5, random_state=seed, n_jobs=threads)
        prefers_forest = name in UCI and (
            typical_log_error(clone(forest).fit(*fit), *check) < typical_log_error(best, *check)
        )
        found = peers(untrained, train, fit, check, test[0], threads)
        return untrained.fit(*train), forest if prefers_forest else None, *found

    def calibrated(model):
        return tfv.ForestVariance(model).adapt(*train).calibrate(*train)

    booster, forest, bounds, constant = cached(f"boosted-{name}-{seed}", models_and_peers)
    layer = calibrated(booster)
    ours = tfv.evaluate(layer, *test)
    better = ours if forest is None else tfv.evaluate(calibrated(forest.fit(*train)), *test)
    flat = -scipy.stats.norm.logpdf(test[1], booster.predict(test[0]), np.sqrt(constant)).mean()
    density = served_nll(layer, *test) if name in UCI else np.nan
    theirs = [dataclasses.replace(ours, lower=b[:, :1], upper=b[:, 1:]) for b in bounds]
    scores = [each.interval_score for each in (ours, *theirs)]
    return [ours.nll, density, flat, better.nll, forest is not None, ours.coverage, *scores]


if __name__ == "__main__":
    given = options(__doc__.splitlines()[0], data={"help": "the folder of UCI files"})
    titles = ["Gaussian NLL", "Served NLL", "One variance", "Better of the two", "Forest chosen"]
    titles += ["Coverage", "Interval score", "MAPIE, CV+", "MAPIE, CQR", "CatBoost"]
    header("Data", *titles)
    for name, count in SPLITS.items():
        if given.only in name and (name not in UCI or given.data):
            x, y = load(name, given.data)
            splits = enumerate(standard_splits(len(y), count))
            results = [one_split(name, n, x, y, *split, given.threads) for n, split in splits]
            means = np.mean(results, axis=0)
            nlls, scores = [f"{v:.3f}" for v in means[:4]], [f"{v:.4g}" for v in means[6:]]
            row(name, *nlls, f"{means[4]:.0%}", f"{means[5]:.1%}", *scores)
