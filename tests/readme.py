"""The README's example, and what it must print."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def assert_prints_an_interval(output):
    reply = ast.literal_eval(output.splitlines()[-1])
    assert 50 < reply["lower"] < reply["mean"] < reply["upper"] < 400
    assert 20**2 < reply["variance"] < 100**2
