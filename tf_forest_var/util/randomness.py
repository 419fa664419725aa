"""The random numbers behind results that must be repeatable."""

import numpy as np


def generator() -> np.random.Generator:
    # Not a seed that people pick: simulated data from the same stream would correlate with it.
    return np.random.default_rng(0x9F1C_64B7_D2E8_530A)
