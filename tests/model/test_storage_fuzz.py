"""Damages stored state at random. Loading must refuse it clearly, or give a layer that runs."""

import io
import os
import zlib

import numpy as np
import pipelines
import pytest
import samples
from sklearn import ensemble
from stored import arrays_of, with_arrays

import forest_var
import tf_forest_var as tfv
from forest_var.storage.compression import from_text
from forest_var.storage.stored import as_json

STEPS = ("step_layout", "step_edges", "step_values")
ROUNDS = int(os.environ.get("TFV_FUZZ_ROUNDS", 300))


def damage(arrays, rng):
    name = rng.choice([*arrays, "forest", "forest", "schema", *{"second_forest"} & {*arrays}])
    array = np.atleast_1d(arrays[name])
    match rng.integers(8):
        case 0:
            del arrays[name]
        case 1:
            arrays[name] = array[: rng.integers(len(array))]
        case 2:
            arrays[name] = [array.ravel(), array[None], array.astype("S3")][rng.integers(3)]
        case _:
            raw = array.reshape(-1).view(np.uint8)
            reach = rng.choice([min(32, len(raw)), len(raw)])
            raw[rng.integers(reach)] ^= 1 << rng.integers(8)


def reseal(arrays):
    """Makes the fingerprint fit, or it would catch all damage to the forest by itself."""
    parts = [arrays.get(name) for name in ("forest", "leaf_values", "header")]
    if all(part is not None for part in parts) and parts[2].shape == (6,) and parts[2].dtype == int:
        steps = (arrays[name].tobytes() for name in STEPS if name in arrays)
        parts[2][1] = zlib.crc32(b"".join([parts[0].tobytes(), *steps])) << 31 ^ zlib.crc32(
            parts[1].tobytes()
        )


def predictor_from_config(config):
    saved = as_json(
        {"class": "tf_forest_var.layers.ForestVariance", "arguments": config | {"state": 0}}
    )
    np.savez(file := io.BytesIO(), config=saved, **from_text(config["state"]))
    file.seek(0)
    return forest_var.load(file)


def ydf_layer():
    frame, y = samples.table(300)
    learner = samples.ydf_learner(num_trees=5, max_depth=5, split_axis="SPARSE_OBLIQUE")
    return samples.with_every_output(learner.train(samples.with_label(frame, y)), frame, y), frame


def pipeline_layer():
    frame, y = pipelines.houses(300)
    model = pipelines.usual(ensemble.GradientBoostingRegressor(n_estimators=5)).fit(frame, y)
    return samples.calibrated(model, (frame, y), cv=2, quantiles=[0.3]), frame


@pytest.mark.parametrize(
    ("make", "load"),
    [
        (ydf_layer, tfv.ForestVariance.from_config),
        (ydf_layer, predictor_from_config),
        (pipeline_layer, predictor_from_config),
    ],
)
def test_damaged_state_is_refused_or_harmless(make, load):
    whole, frame = make()
    config = whole.get_config()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        arrays = arrays_of(config)
        damage(arrays, rng)
        reseal(arrays)
        try:
            with np.errstate(all="ignore"):
                layer = load(with_arrays(config, arrays))
            assert not np.any(layer(frame[:60])["variance"] < 0)
        except ValueError as error:
            assert any(cause in str(error) for cause in ("stored", "lacks the column", "x[")), error
            refused += 1
    assert 0.2 * ROUNDS < refused < ROUNDS
