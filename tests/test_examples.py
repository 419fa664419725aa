import runpy
import sys

import pytest
from readme import EXAMPLE, ROOT, assert_prints_an_interval


def test_the_readme_example_ends_in_a_served_interval(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLE, {})
    assert_prints_an_interval(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("script", "argument", "pictures", "text"),
    [
        ("demo.py", "demo.png", 1, "rank correlation"),
        ("which_variance.py", ".", 5, "bias²"),
        ("order_quantity.py", ".", 1, "83% quantile"),
        ("forecast.py", ".", 1, "every year"),
    ],
)
def test_the_examples_print_and_draw(
    script, argument, pictures, text, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [script, argument])
    runpy.run_path(ROOT / "examples" / script)
    assert text in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == pictures
