"""Installs packages of conda-forge into a folder: conda_packages.py FOLDER SPEC...

The wheel's compiler and the Pythons of the tests come from there.
"""

import asyncio
import sys

import rattler


async def install(folder: str, *specs: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"],
        [spec.format(platform=rattler.Platform.current()) for spec in specs],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
