"""Names and finds the optional library of GPU kernels.

The build runs this file too, so it imports nothing from the package.
"""

import warnings
import zlib
from pathlib import Path

import tensorflow as tf

ANY_BUILD = "_gpu_ops-*.so"
OLDEST_ARCHITECTURE = (8, 0)  # Of those in cc/cuda/nvcc.options.


def expected_path(package: Path) -> Path:
    """The name says which TensorFlow and which CPU ops the library suits.

    Loading one that uses another TensorFlow's C++ API can crash, so the name must tell.
    """
    tensorflow = (tf.version.GIT_VERSION, tf.version.COMPILER_VERSION, tf.test.is_built_with_cuda())
    build = zlib.crc32(repr(tensorflow).encode() + (package / "_cpu_ops.so").read_bytes())
    return package / f"_gpu_ops-tf{tf.__version__}-{build:08x}.so"


def _too_old() -> list[str]:
    """The GPUs that could not start the kernels. Asking does not initialise them."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [
        gpu.get("device_name", "a GPU")
        for gpu in details
        if gpu.get("compute_capability", (0, 0)) < OLDEST_ARCHITECTURE
    ]


def load(package: Path) -> bool:
    """Registers the GPU kernels if a library that suits is there, and says whether it did."""
    found = sorted(package.glob(ANY_BUILD))
    if not found:
        return False
    if old := _too_old():
        capability = ".".join(map(str, OLDEST_ARCHITECTURE))
        message = (
            f"tf_forest_var runs on the CPU, because {old[0]} is older than compute capability"
        )
        warnings.warn(f"{message} {capability}.", RuntimeWarning, stacklevel=2)
        return False
    expected = expected_path(package)
    if expected not in found:
        problem = (
            f"{found[0].name} was built for another TensorFlow or another build of this package"
        )
    else:
        try:
            tf.load_op_library(str(expected))
            return True
        except tf.errors.OpError as error:
            problem = f"{expected.name} did not load ({error.message})"
    warnings.warn(
        f"tf_forest_var runs on the CPU, because {problem}. To rebuild it for TensorFlow "
        f"{tf.__version__}, run `make gpu` in the source folder, or `TFV_BUILD_GPU=1 pip install "
        "--no-build-isolation --no-deps --force-reinstall .` there.",
        RuntimeWarning,
        stacklevel=2,
    )
    return False
