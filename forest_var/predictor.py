"""Serves a fitted layer from NumPy."""

import functools
import io
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from forest_var import checks
from forest_var.inputs.encoding import Encoder
from forest_var.inputs.further import WiderEncoder
from forest_var.model.calibration import Calibration
from forest_var.model.fitted import FittedModel
from forest_var.served.distribution import Distribution
from forest_var.served.host_outputs import HostOutputs
from forest_var.served.prediction_table import column_names, prediction_table
from forest_var.served.settings import Settings
from forest_var.storage import files
from forest_var.types import Features, Values

if TYPE_CHECKING:
    from pandas import DataFrame


def _num_threads(threads: int | None) -> int:
    if threads is not None:
        return checks.whole_number("threads", threads, at_least=1)
    # Spark, Dask, Ray and joblib set this in their workers, to share out the cores.
    return int(given) if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() else 0


class Predictor:
    """A fitted layer that answers from NumPy, made by `forest_var.load` or `layer.predictor`.

    It never changes. It can be called from many threads, used after a fork, and pickled.

    Example:
        >>> predictor = forest_var.load("price.tfv")
        >>> predictor.predict_one({"carat": 0.7, "cut": "Ideal"})["upper"]
    """

    def __init__(self, model: FittedModel, settings: Settings, threads: int | None = None) -> None:
        model.available(settings.outputs)
        self._model, self._settings, self._threads = model, settings, threads
        encoder = Encoder(model.walked_trees)
        encoder = WiderEncoder(encoder, Encoder(model.further)) if model.further else encoder
        self._outputs = HostOutputs(model, encoder, _num_threads(threads))
        self._dtype = np.dtype("float32" if settings.dtype == "bfloat16" else settings.dtype)

    def __call__(self, x: Features) -> dict[str, np.ndarray]:
        """Computes the layer's outputs.

        Args:
            x: A DataFrame, a dict of columns or a matrix, as the model takes them.

        Returns:
            A dict of `[rows]` arrays, or `[rows, targets]` for several targets.

        Example:
            >>> predictor(x_new)["lower"]
        """
        return self._outputs(x, self._settings.outputs, self._dtype)

    def predict(self, x: Features) -> "DataFrame":
        """Computes the outputs in bounded batches, as the table that `layer.predict` gives.

        Example:
            >>> houses.join(predictor.predict(houses)[["lower", "upper"]])
        """
        return prediction_table(self._outputs, x, self._settings.outputs, self._dtype)

    @functools.cached_property
    def _columns(self) -> tuple[tuple[str, ...], list[str], np.dtype]:
        keys = self._model.available(self._settings.outputs)
        return keys, column_names(self._model, keys), np.promote_types(self._dtype, np.float32)

    def predict_one(self, record: Mapping[str, object] | Values) -> dict[str, float]:
        """Computes the outputs for one row.

        Args:
            record: Each feature's value by its name, as in a dict or a row of a DataFrame, or a
                list of the values in the model's order. None is a missing value.

        Returns:
            A float for each column that `predict` would give.

        Example:
            >>> predictor.predict_one({"carat": 0.7, "cut": "Ideal"})
        """
        keys, names, dtype = self._columns
        values = self._outputs.of_encoded(self._outputs.encoder.one_row(record), keys, dtype)
        return dict(zip(names, np.concatenate([*values.values()], None).tolist(), strict=True))

    def distribution(self, x: Features) -> Distribution:
        """The predictive distribution of y in each row, if the layer was calibrated.

        Example:
            >>> chance_of_delay = 1 - predictor.distribution(flights).cdf(15)
        """
        return Distribution(self._outputs, x, self._dtype)

    @property
    def calibration(self) -> Calibration | None:
        """Which residuals `calibrate` used, with the coverage and the bounds. None without it."""
        return self._model.described_calibration

    def __repr__(self) -> str:
        return f"<Predictor {self._model}>"

    def __reduce__(self) -> tuple[Callable[..., "Predictor"], tuple[BinaryIO, int | None]]:
        files.write_to(file := io.BytesIO(), self._model, vars(self._settings))
        file.seek(0)
        return load, (file, self._threads)


def load(path: str | os.PathLike | BinaryIO, threads: int | None = None) -> Predictor:
    """Reads a file that `layer.save` wrote. It needs no TensorFlow, and runs no stored code.

    Args:
        path: Of the file, or the file itself, open for reading bytes.
        threads: The most that one call uses. By default, `OMP_NUM_THREADS` if that is set, and
            otherwise one for each CPU.

    Example:
        >>> forest_var.load("price.tfv").predict(houses)
    """
    saved = files.read(path)
    return Predictor(saved.model, saved.settings, threads)
