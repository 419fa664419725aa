"""Picks how many loaves to bake from a quantile of the demand.

A loaf too few loses its margin, and one too many its cost. The best quantity is the quantile at
margin / (margin + cost), which lies well above the mean when the margin is high.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

import tf_forest_var as tfv

COST, MARGIN = 0.5, 2.5


def shop_days(count, rng):
    days = pd.DataFrame(
        {
            "passers_by": rng.uniform(100, 2000, count),
            "is_weekend": rng.random(count) < 2 / 7,
            "rain_mm": rng.exponential(2, count),
        }
    )
    usual = days.passers_by / 60 * (1 + 0.6 * days.is_weekend) * np.exp(-days.rain_mm / 10)
    return days, rng.poisson(usual * rng.gamma(5, 1 / 5, count))


rng = np.random.default_rng(0)
(past, sold), (future, demand) = shop_days(6000, rng), shop_days(4000, rng)
model = RandomForestRegressor(min_samples_leaf=10, random_state=0).fit(past, sold)
layer = tfv.ForestVariance(model).adapt(past, sold).calibrate(past, sold)

distribution, level = layer.distribution(future), MARGIN / (MARGIN + COST)
plans = {
    "the mean": model.predict(future).round(),
    f"the {level:.0%} quantile": distribution.quantile(level).numpy(),
}
for name, baked in plans.items():
    profit = (MARGIN + COST) * np.minimum(baked, demand) - COST * baked
    predicted = np.mean(1 - distribution.cdf(baked[:, None]))
    print(
        f"Baking {name}: profit {profit.mean():.2f} a day, too few on "
        f"{np.mean(demand > baked):.0%} of days (predicted: {predicted:.0%})"
    )

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
tfv.evaluate(layer, future, demand).plot_fan().savefig(folder / "fan.png", dpi=90)
