"""Damages stored state at random. Loading must refuse it clearly, or give a layer that runs."""

import os
import zlib

import numpy as np
import samples
from stored import arrays_of, with_arrays

import tf_forest_var as tfv

ROUNDS = int(os.environ.get("TFV_FUZZ_ROUNDS", 300))


def damage(arrays, rng):
    name = rng.choice([*arrays, "forest", "forest", "second_forest", "schema"])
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
    if all(part is not None for part in parts) and parts[2].shape == (4,) and parts[2].dtype == int:
        parts[2][1] = zlib.crc32(parts[0].tobytes()) << 31 ^ zlib.crc32(parts[1].tobytes())


def test_damaged_state_is_refused_or_harmless():
    frame, y = samples.table(300)
    learner = samples.ydf_learner(num_trees=5, max_depth=5, split_axis="SPARSE_OBLIQUE")
    model = learner.train(samples.with_label(frame, y))
    config = samples.with_every_output(model, frame, y).get_config()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        arrays = arrays_of(config)
        damage(arrays, rng)
        reseal(arrays)
        try:
            with np.errstate(all="ignore"):
                layer = tfv.ForestVariance.from_config(with_arrays(config, arrays))
            assert not np.any(layer(frame[:60])["variance"] < 0)
        except ValueError as error:
            assert any(cause in str(error) for cause in ("stored", "lacks the column")), error
            refused += 1
    assert 0.2 * ROUNDS < refused < ROUNDS
