"""Installs the package into new environments outside the checkout. Run by `make test-install`."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from processes import run_python
from readme import EXAMPLE, ROOT, assert_prints_an_interval

UV = os.environ.get("TFV_UV", "uv")
ORIGINS = {
    "wheel": lambda: next(ROOT.glob("dist/*.whl")).as_uri(),
    "sdist": lambda: next(ROOT.glob("dist/*.tar.gz")).as_uri(),
    "git": lambda: f"git+{ROOT.as_uri()}",
}

MISSING_EXTRAS = """
for extra, use in {
    "plot": lambda: tfv.evaluate(layer, x, y).plot(),
    "ydf": lambda: tfv.ForestVariance("some/directory"),
    "tfdf": lambda: tfv.tf_keras,
}.items():
    try:
        use()
    except ModuleNotFoundError as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        raise AssertionError(f"{extra} should be missing")
"""


@pytest.mark.parametrize("origin", ORIGINS)
def test_runs_the_readme_example_and_names_missing_extras(origin, tmp_path):
    python, requirement = (
        tmp_path / "env/bin/python",
        f"tf-forest-var[sklearn] @ {ORIGINS[origin]()}",
    )
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, "env"], cwd=tmp_path, check=True)
    install = [UV, "pip", "install", "-q", "--python", python, requirement]
    subprocess.run(install, cwd=tmp_path, check=True)
    assert_prints_an_interval(run_python(EXAMPLE + MISSING_EXTRAS, python=python, cwd=tmp_path))


def test_the_predictor_installs_and_answers_without_tensorflow(tmp_path):
    python = os.environ.get("TFV_NEWEST_PYTHON", sys.executable)
    checkout = tmp_path / "checkout"
    for name in ("cc", "forest_var", "predictor"):
        shutil.copytree(ROOT / name, checkout / name, True, shutil.ignore_patterns("*.so", "build"))
    subprocess.run([UV, "venv", "-q", "--seed", "--python", python, tmp_path / "env"], check=True)
    subprocess.run(
        [tmp_path / "env/bin/pip", "install", "-q", "./predictor"], cwd=checkout, check=True
    )
    shutil.rmtree(checkout)
    saved = ROOT / "tests/fixtures/format_2/keras/matrix"
    code = """
import importlib.util, json, forest_var
assert not importlib.util.find_spec("tensorflow") and not importlib.util.find_spec("scipy")
expected = json.load(open(sys.argv[1] + "/expected.json"))
found = forest_var.load(sys.argv[1] + "/layer.tfv")(*expected["inputs"].values())
assert abs(found["upper"] / expected["outputs"]["upper"] - 1).max() < 1e-6
"""
    run_python(code, saved, python=tmp_path / "env/bin/python", cwd=tmp_path)


@pytest.mark.parametrize("name", ["tf_forest_var/_cpu_ops.so", "forest_var/_walk.so"])
def test_the_wheel_asks_no_more_of_a_system_than_tensorflows_own(name, tmp_path):
    (wheel,) = ROOT.glob("dist/*manylinux2014*.whl")
    library = zipfile.ZipFile(wheel).extract(name, tmp_path)
    headers = subprocess.check_output(["objdump", "-p", library], text=True)
    versions = re.findall(r"GLIBC_2\.(\d+)", headers)
    assert max(map(int, versions)) <= 17 and "libstdc++" not in headers and "libgcc" not in headers
