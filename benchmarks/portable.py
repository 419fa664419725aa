"""The portable SavedModel against TF-DF's own. Needs the TF-DF stack."""

import contextlib
import functools
import io
import tempfile

import numpy as np
import tensorflow as tf
import tensorflow_decision_forests as tfdf
from forests import SHAPES
from timing import duration, header, options, race, ratios, row

import tf_forest_var as tfv

PEERS = ("TF-DF, mean only", "TF-DF leaves + gather")
QUESTIONS = {
    "serving_default": {},
    "serving_quantiles": {"levels": [[0.1, 0.5, 0.9]]},
    "serving_cdf": {"thresholds": [[15.0]]},
}


def run(name, folder):
    shape = SHAPES[name]
    x, y = shape.rows()
    model = tfdf.keras.RandomForestModel(
        task=tfdf.keras.Task.REGRESSION,
        num_trees=shape.trees,
        max_depth=shape.depth + 1,
        compute_oob_performances=False,
        verbose=0,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        model.fit(x, y, verbose=0)
    leaves = model.predict_get_leaves(tf.data.Dataset.from_tensors(x))
    table = tfv.ops.leaf_moments(leaves, y, int(leaves.max()) + 1).variance
    offsets = tf.range(shape.trees) * table.shape[1]

    @tf.function
    def by_leaves(x):
        return tf.reduce_mean(
            tf.gather(tf.reshape(table, [-1]), model.call_get_leaves(x) + offsets), 1
        )

    layer = tfv.ForestVariance(model)
    layer.adapt(x, y)
    tfv.export(layer, f"{folder}/ours")
    model.save(f"{folder}/theirs")
    loaded = [tf.saved_model.load(f"{folder}/{part}") for part in ("ours", "theirs")]
    ours, theirs = (each.signatures["serving_default"] for each in loaded)
    tfv.export(layer.calibrate(x, y), f"{folder}/calibrated")
    calibrated = tf.saved_model.load(f"{folder}/calibrated")
    for rows in (1, 1024, 16_384):
        new = tf.constant(shape.rows(rows, seed=1)[0])
        np.testing.assert_allclose(ours(new)["mean"], theirs(new)["output_1"][:, 0], rtol=1e-5)
        np.testing.assert_allclose(ours(new)["within_variance"], by_leaves(new), rtol=1e-5)
        calls = (
            functools.partial(ours, inputs=new),
            functools.partial(theirs, input_1=new),
            functools.partial(by_leaves, new),
        )
        times = race(dict(zip(("ours", *PEERS), calls, strict=True)))
        questions = race(
            {
                key: functools.partial(
                    calibrated.signatures[key],
                    inputs=new,
                    **{
                        given: tf.constant(values * rows, tf.float64)
                        for given, values in more.items()
                    },
                )
                for key, more in QUESTIONS.items()
            },
            3,
        )
        row(
            name,
            f"{rows:,}",
            duration(times["ours"]),
            *ratios(times, PEERS),
            *map(duration, questions.values()),
        )


if __name__ == "__main__":
    given = options(__doc__)
    header("TF-DF forest", "Rows", "Portable", *PEERS, "Calibrated", "3 quantiles", "cdf")
    for name in ("100 trees, depth 16", "depth 6"):
        if given.only in name:
            with tempfile.TemporaryDirectory() as folder:
                run(name, folder)
