"""The predictive distribution's CRPS and calibration, against quantile-forest and crepes."""

import numpy as np
from crepes import ConformalPredictiveSystem
from crepes.extras import DifficultyEstimator
from forests import cached
from quantile_forest import RandomForestQuantileRegressor
from real_data import TABLES, UCI, load
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from timing import header, options, row

import tf_forest_var as tfv
from tf_forest_var.fitting.curves.quantile_fit import pinball_loss

CRPS_LEVELS = (np.arange(100) + 0.5) / 100
CHECKED_LEVELS = np.arange(1, 100) / 100
LARGE = 9000  # Rows.
CHOSEN_ON = (*UCI, "diamonds", "NMES1988", "CPS1988", "flights")
FURTHER = ("DoctorVisits", "CreditCard", "movies", "GSS7402")


def crps(quantiles, y):
    return 2 * np.mean(pinball_loss(y[:, None] - quantiles, CRPS_LEVELS))


def by_crepes(model, x, y, new):
    """Out of bag, and normalised by the variance between the trees."""
    difficulty = DifficultyEstimator().fit(x, learner=model, scaler=True, oob=True)
    system = ConformalPredictiveSystem().fit(y - model.oob_prediction_, sigmas=difficulty.apply())
    quantiles = system.predict(
        model.predict(new), sigmas=difficulty.apply(new), lower_percentiles=list(100 * CRPS_LEVELS)
    )
    return quantiles.clip(y.min(), y.max())


def fitted_with_peers(x, y, new, new_y, leaf, seed):
    settings = {"min_samples_leaf": leaf, "max_features": 0.5, "random_state": seed, "n_jobs": -1}
    model = RandomForestRegressor(oob_score=True, **settings).fit(x, y)
    # By default it would keep one target for each leaf, and score worse.
    peer = RandomForestQuantileRegressor(max_samples_leaf=None, **settings).fit(x, y)
    quantiles = peer.predict(new, list(CRPS_LEVELS)), by_crepes(model, x, y, new)
    return model, [crps(each, new_y) for each in quantiles]


def worst_level(quantiles, y):
    """In points. With ties, a level is right anywhere from P(y < q) to P(y ≤ q)."""
    below, at_most = (y[:, None] < quantiles).mean(axis=0), (y[:, None] <= quantiles).mean(axis=0)
    return 100 * max(0, *(below - CHECKED_LEVELS), *(CHECKED_LEVELS - at_most))


def run(name, x, y, leaf):
    """Every row is tested once."""
    scores, quantiles, mean = [], np.empty((len(y), len(CHECKED_LEVELS))), np.empty(len(y))
    folds = KFold(3 if len(y) > LARGE else 10, shuffle=True, random_state=0).split(x)
    for seed, (train, test) in enumerate(folds):
        parts = x[train], y[train], x[test], y[test], leaf, seed
        key = f"distribution-{name}-{leaf}-{seed}"
        model, peers = cached(key, lambda parts=parts: fitted_with_peers(*parts))
        layer = tfv.ForestVariance(model).adapt(x[train], y[train]).calibrate(x[train], y[train])
        distribution, mean[test] = layer.distribution(x[test]), layer(x[test])["mean"]
        scores.append([crps(distribution.quantile(CRPS_LEVELS).numpy(), y[test]), *peers])
        quantiles[test] = distribution.quantile(CHECKED_LEVELS)
    ours, forest, crepes = np.mean(scores, axis=0)
    fifths = max(
        worst_level(quantiles[part], y[part]) for part in np.array_split(mean.argsort(), 5)
    )
    levels = [f"{worst_level(quantiles, y):.1f}", f"{fifths:.1f}"] if len(y) > LARGE else ["", ""]
    row(name, leaf, f"{ours:.4g}", f"{ours / forest:.3f}", f"{ours / crepes:.3f}", *levels)
    return ours / forest, ours / crepes


if __name__ == "__main__":
    given = options(__doc__, data={"help": "the folder of UCI files"})
    for names in (CHOSEN_ON, FURTHER):
        header(
            "Data",
            "Leaf",
            "CRPS",
            "Of quantile-forest's",
            "Of crepes'",
            "Worst level",
            "In a fifth",
        )
        chosen = [name for name in names if given.only in name and (given.data or name in TABLES)]
        shares = [run(name, *load(name, given.data), leaf) for name in chosen for leaf in (1, 10)]
        if shares:
            row("Mean", "", "", *(f"{share:.3f}" for share in np.mean(shares, axis=0)), "", "")
