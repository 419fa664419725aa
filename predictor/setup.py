"""Compiles the walk. `cc` and `forest_var` in this folder are links to the main ones."""

import runpy

from setuptools import setup

shared = runpy.run_path("cc/extensions.py")
setup(
    ext_modules=[shared["WALK"]],
    cmdclass={"build_ext": shared["BuildLibraries"], "bdist_wheel": shared["WheelForAnyPython"]},
)
