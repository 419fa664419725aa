"""How the native libraries are compiled, for both distributions' setup.py."""

from pathlib import Path

from setuptools import Extension
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

_FLAGS = """
    -std=c++17 -O3 -g0 -ffp-contract=off -fno-math-errno -fno-wrapv -Wno-psabi -fvisibility=hidden
    -pthread
""".split()  # noqa: SIM905


def _files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path("cc").glob(pattern))


def extension(name: str, *patterns: str) -> Extension:
    """A library of the core and these further sources."""
    return Extension(
        name,
        _files("core/*.cc", *patterns),
        depends=_files("*/*.h"),
        include_dirs=["."],
        extra_compile_args=[*_FLAGS],
        extra_link_args=["-pthread"],
    )


WALK = extension("forest_var._walk", "ops/contracts.cc", "api/*.cc")


class BuildLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"


class WheelForAnyPython(bdist_wheel):
    """The libraries use no Python API."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]
