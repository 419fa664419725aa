"""Compiles the ops. Everything else about the package is in pyproject.toml."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

FRAMEWORK = "libtensorflow_framework.so.2"


def sources(pattern: str) -> list[str]:
    folders = ("cc/core", "cc/ops", "cc/kernels")
    return sorted(str(path) for folder in folders for path in Path(folder).glob(pattern))


class BuildOps(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def build_extension(self, ext: Extension) -> None:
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
        super().build_extension(ext)

    def run(self) -> None:
        super().run()
        # A library left by an earlier build must not slip into this wheel.
        for older in Path(self.build_lib).glob("tf_forest_var/_gpu_ops-*.so"):
            older.unlink()
        if os.environ.get("TFV_BUILD_GPU") == "1":
            package = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
            subprocess.run([sys.executable, "cc/cuda/build_library.py", package], check=True)


class WheelForAnyPython(bdist_wheel):
    """TensorFlow loads the library, which uses no Python API."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            "tf_forest_var._cpu_ops",
            sources("*.cc"),
            depends=sources("*.h"),
            include_dirs=["."],
            extra_compile_args=[
                "-std=c++17",
                "-O3",
                "-g0",
                "-ffp-contract=off",
                "-fno-wrapv",
                "-Wno-psabi",
                "-fvisibility=hidden",
                "-pthread",
            ],
            extra_link_args=["-pthread"],
        )
    ],
    cmdclass={"build_ext": BuildOps, "bdist_wheel": WheelForAnyPython},
)
