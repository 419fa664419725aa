import importlib
import importlib.util

import hypothesis
import matplotlib
import pytest
import ydf

import tf_forest_var as tfv

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")
matplotlib.use("Agg")
ydf.verbose(0)


@pytest.fixture(params=["keras", "tf_keras"])
def flavour(request):
    """A Keras package, and the module with our layers for it."""
    if not importlib.util.find_spec(request.param):
        pytest.skip("tf_keras is on the TF-DF stack only")
    return importlib.import_module(request.param), tfv if request.param == "keras" else tfv.tf_keras
