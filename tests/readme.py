"""The code in the docs, and what the README's last example must print."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


EXAMPLE = code_in(ROOT / "README.md")[-1]


def assert_prints_an_interval(output):
    reply = ast.literal_eval(output.splitlines()[-1])
    assert 50 < reply["lower"] < reply["mean"] < reply["upper"] < 400
    assert 20**2 < reply["variance"] < 100**2
