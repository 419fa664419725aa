"""Draws the pictures of docs/which-variance.md into the folder given."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import RandomForestRegressor

import tf_forest_var as tfv


def truth(x):
    return np.sin(6 * x[:, 0]) + 2 * (x[:, 0] > 0.4)


def noise(x):
    return 0.1 + 0.7 * x[:, 0]


def draw(rng, rows=3000):
    x = rng.random((rows, 1))
    return x, truth(x) + noise(x) * (rng.exponential(size=rows) - 1)


def fit(x, y):
    return RandomForestRegressor(200, min_samples_leaf=40, random_state=rng.integers(2**31)).fit(
        x, y
    )


def save(figure, name):
    figure.savefig(folder / f"{name}.png", dpi=80)


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
rng = np.random.default_rng(0)
x, y = draw(rng)
layer = tfv.ForestVariance(fit(x, y))
layer.adapt(x, y, jackknife=True)
layer.calibrate(x, y, coverage=0.9)
grid = np.linspace(0, 1, 800)[:, None]
out = {key: value.numpy() for key, value in layer(grid).items()}

figure, axis = plt.subplots(figsize=(9, 4), layout="constrained")
axis.plot(grid, noise(grid), color="black", linewidth=1, label="true noise")
for key in ("within_variance", "between_variance", "sampling_variance"):
    axis.plot(grid, np.sqrt(out[key]), label=key)
axis.set(xlabel="x", ylabel="standard deviation")
axis.legend()
save(figure, "parts")

new_x, new_y = draw(rng, 1500)
reach = 1.645 * np.sqrt(out["variance"])
bands = {
    "90% Gaussian, from variance": (out["mean"] - reach, out["mean"] + reach),
    "90% calibrated": (out["lower"], out["upper"]),
}
figure, axes = plt.subplots(1, 2, figsize=(10.4, 4), layout="constrained", sharey=True)
for axis, (title, band) in zip(axes, bands.items(), strict=True):
    axis.fill_between(grid[:, 0], *band, alpha=0.35)
    axis.scatter(new_x, new_y, s=3, color="black", linewidths=0)
    axis.set(title=title, xlabel="x", ylabel="y")
save(figure, "intervals")

print(report := tfv.evaluate(layer, *draw(rng, 10_000)))
save(report.plot(), "evaluate")
# In new rows, the noise on the right has doubled.
drifted_x, drifted_y = draw(rng, 3000)
drifted_y += (drifted_y - truth(drifted_x)) * (drifted_x[:, 0] > 0.8)
save(tfv.evaluate(layer, drifted_x, drifted_y).plot_segments(), "segments")
print(parts := tfv.decompose(fit, lambda rng: draw(rng, 1000), truth=truth, repeats=20))
save(parts.plot(), "decompose")
