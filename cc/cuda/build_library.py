"""Builds the GPU kernels against this Python's TensorFlow, into an installed tf_forest_var."""

import argparse
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CUDA_SOURCES = ("cc/cuda/device.cu", "cc/cuda/moments.cu", "cc/cuda/walk.cu")
HOST_SOURCES = ("cc/cuda/tensorflow_kernels.cc", "cc/ops/contracts.cc", "cc/core/forest.cc")


def installed_folder(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        sys.exit(f"{sys.executable} has no {module}. Install it first, or use another Python.")
    return Path(spec.origin).parent


def run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def compile_library(nvcc: str, folder: Path) -> Path:
    import tensorflow as tf

    cuda = [nvcc, "--options-file", "cc/cuda/nvcc.options"]
    # NDEBUG, as in TensorFlow's own build: some of its classes differ without it.
    host = [os.environ.get("CXX", "c++"), "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden"]
    for flag in tf.sysconfig.get_compile_flags():
        host += ["-isystem", flag[2:]] if flag.startswith("-I") else [flag]
    objects = []
    for compiler, sources in ((cuda, CUDA_SOURCES), (host, HOST_SOURCES)):
        for source in sources:
            objects.append(folder / f"{Path(source).name}.o")
            run(*compiler, "-I.", "-c", source, "-o", objects[-1])
    library = folder / "library.so"
    # The CUDA runtime is linked in and hidden, so it cannot clash with TensorFlow's.
    linking = ["-shared", "--cudart=static", "-Xlinker=--exclude-libs=ALL,--no-undefined"]
    run(*cuda, *linking, *objects, *tf.sysconfig.get_link_flags(), "-o", library)
    return library


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?", type=Path, help="the folder with _cpu_ops.so")
    package = parser.parse_args().package or installed_folder("tf_forest_var")
    nvcc = os.environ.get("NVCC", "nvcc")
    if not shutil.which(nvcc):
        sys.exit(f"The GPU kernels need the CUDA toolkit, but {nvcc} was not found. Set NVCC.")
    if not (package / "_cpu_ops.so").exists():
        sys.exit(f"{package} has no _cpu_ops.so. Install the package first.")
    installed_folder("tensorflow")

    naming = runpy.run_path(str(ROOT / "tf_forest_var/wrappers/gpu_library.py"))
    with tempfile.TemporaryDirectory() as folder:
        library = compile_library(nvcc, Path(folder))
        for older in package.glob(naming["ANY_BUILD"]):
            older.unlink()
        print("Built", shutil.move(library, naming["expected_path"](package)))


if __name__ == "__main__":
    main()
