"""Runs Python in a fresh process."""

import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent


def run_python(code, *arguments, python=sys.executable, cwd=None, env=None):
    # The checkout must not shadow the installed package.
    command = [str(python), "-c", f"import sys; sys.path.remove('')\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def without(*packages):
    """Code that makes these packages look absent."""
    return f"import sys; sys.modules.update(dict.fromkeys({packages!r}))\n"
