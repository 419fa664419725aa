"""Compiles the ops. Everything else about the package is in pyproject.toml."""

import importlib.util
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from setuptools import Extension, setup

shared = SimpleNamespace(**runpy.run_path("cc/extensions.py"))
OPS = shared.extension("tf_forest_var._cpu_ops", "ops/*.cc", "kernels/*.cc")
FRAMEWORK = "libtensorflow_framework.so.2"


class BuildOps(shared.BuildLibraries):
    def build_extension(self, ext: Extension) -> None:
        if ext is OPS:
            self._use_tensorflow(ext)
        super().build_extension(ext)

    def _use_tensorflow(self, ext: Extension) -> None:
        # The library must name TensorFlow's as needed, yet take no symbol versions from it:
        # those differ between releases. So it links against an empty one with that name.
        stub = Path(self.build_temp, "stub", FRAMEWORK)
        stub.parent.mkdir(parents=True, exist_ok=True)
        self.compiler.link_shared_object(
            [], str(stub), extra_postargs=[f"-Wl,-soname,{FRAMEWORK}", "-xc", "/dev/null"]
        )
        tensorflow = Path(importlib.util.find_spec("tensorflow").origin).parent
        ext.extra_compile_args += ["-isystem", str(tensorflow / "include")]
        ext.extra_link_args += ["-Wl,--no-as-needed", str(stub)]

    def run(self) -> None:
        super().run()
        # A library left by an earlier build must not slip into this wheel.
        for older in Path(self.build_lib).glob("tf_forest_var/_gpu_ops-*.so"):
            older.unlink()
        if os.environ.get("TFV_BUILD_GPU") == "1":
            package = Path(self.get_ext_fullpath(OPS.name)).resolve().parent
            subprocess.run([sys.executable, "cc/cuda/build_library.py", package], check=True)


setup(
    ext_modules=[shared.WALK, OPS],
    cmdclass={"build_ext": BuildOps, "bdist_wheel": shared.WheelForAnyPython},
)
