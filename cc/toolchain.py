"""Installs a GCC for glibc 2.17 into a folder, so that the wheel loads wherever TensorFlow's does.

A system's own compiler links against that system's glibc, and older ones then refuse the library.
"""

import asyncio
import sys

import rattler


async def install(folder: str) -> None:
    platform = rattler.Platform.current()
    specs = [f"gxx_impl_{platform} 13.*", f"sysroot_{platform} 2.17.*"]
    packages = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))
