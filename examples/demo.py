"""Trains a forest on the diamonds data, and prints exact against approximate variance."""

import sys
from pathlib import Path

import pandas as pd
import ydf
from diamonds import train_and_test

import tf_forest_var as tfv

train, test = train_and_test()
learner = ydf.RandomForestLearner(
    label="price", task=ydf.Task.REGRESSION, num_trees=50, min_examples=20
)
model = learner.train(train, verbose=0)

layer = tfv.ForestVariance(model, learner=learner)
layer.adapt(train, train["price"], two_tree=True)
layer.calibrate(train, train["price"], coverage=0.9)

shown = ["mean", "variance", "approx_variance", "within_variance", "approx_within_variance"]
first_rows = pd.DataFrame({"price": test["price"][:8].to_numpy(), **layer(test[:8])})
print(first_rows[["price", *shown]].to_string(index=False, float_format="{:,.0f}".format))
print()
print(comparison := tfv.compare(layer, test))
print()
print(tfv.evaluate(layer, test, test["price"]))

plot = Path(sys.argv[1] if len(sys.argv) > 1 else "demo.png")
plot.parent.mkdir(parents=True, exist_ok=True)
comparison.plot().savefig(plot, dpi=90)
print(f"\nWrote {plot}")
