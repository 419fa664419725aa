"""Runs every Python block of the docs, page by page."""

import importlib.util

import pytest
import samples
import tensorflow as tf
from readme import ROOT, code_in

import tf_forest_var as tfv

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_in(page)]
STAND_ALONE = ("README.md", "guide.md", "rows.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = code_in(page), {}
    if any("tfdf" in block for block in blocks) != bool(importlib.util.find_spec("tf_keras")):
        pytest.skip("it runs on the other stack")
    if page.name not in STAND_ALONE:
        x, y = samples.numbers()
        layer = samples.calibrated(samples.numbers_model(), (x, y))
        names = {"tf": tf, "tfv": tfv, "x": x, "y": y, "x_new": x[:9], "layer": layer}
    for block in blocks:
        exec(block, names)
