"""Damaged files, which can end the process in the libraries' own readers."""

import contextlib
import os

import boosters
import lightgbm
import numpy as np
import pytest
import xgboost

import tf_forest_var as tfv


@pytest.fixture(scope="module", params=["lightgbm", "json", "ubj"])
def content(request):
    x, y = boosters.frame(200)
    if request.param == "lightgbm":
        model = lightgbm.LGBMRegressor(n_estimators=3, min_data_per_group=5, verbose=-1)
        return model.fit(x, y).booster_.model_to_string().encode()
    model = xgboost.XGBRegressor(n_estimators=3, max_depth=3, enable_categorical=True).fit(x, y)
    return bytes(model.get_booster().save_raw(request.param))


def test_a_file_that_is_cut_short_is_refused(content, tmp_path):
    for length in np.linspace(0, len(content) - 3, 40).astype(int):
        (file := tmp_path / "model").write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"damaged|neither LightGBM's"):
            tfv.ForestVariance(file)


def test_a_changed_byte_gives_a_model_or_a_message(content, tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(int(os.environ.get("TFV_FUZZ_ROUNDS", 150))):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.choice([*b"0159- ", 0, 127, 255])
        (file := tmp_path / "model").write_bytes(damaged)
        try:
            context = tfv.ForestVariance(file).estimator.context
        except ValueError as error:
            refused += 1
            assert str(error).startswith(("model ", "The model's"))
        else:
            engine, source = context.engine, context.source
            x = rng.integers(-1, 50, (40, engine.schema.num_columns)).astype(source.schema.dtype)
            assert len(engine.predict(x)) == 40
            with contextlib.suppress(Exception):  # The library may refuse it, but must not crash.
                source.predict(x)
    assert refused > 15


def test_another_kind_of_file_is_refused(tmp_path):
    (file := tmp_path / "model.pkl").write_bytes(b"\x80\x04")
    with pytest.raises(ValueError, match=r"model\.pkl.*save_model"):
        tfv.ForestVariance(file)
