"""Installs the package into new environments outside the checkout. Run by `make test-install`."""

import os
import re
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


def test_the_wheel_asks_no_more_of_a_system_than_tensorflows_own(tmp_path):
    (wheel,) = ROOT.glob("dist/*manylinux2014*.whl")
    library = zipfile.ZipFile(wheel).extract("tf_forest_var/_cpu_ops.so", tmp_path)
    headers = subprocess.check_output(["objdump", "-p", library], text=True)
    versions = re.findall(r"GLIBC_2\.(\d+)", headers)
    assert max(map(int, versions)) <= 17 and "libstdc++" not in headers and "libgcc" not in headers
