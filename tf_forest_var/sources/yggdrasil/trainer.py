"""Trains YDF models on the encoded matrix."""

import contextlib
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import Message

from forest_var.trees.schema import CATEGORY_BASE
from tf_forest_var.sources.base import Source
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.yggdrasil.features import enum_name
from tf_forest_var.sources.yggdrasil.library import quiet, ydf
from tf_forest_var.sources.yggdrasil.nodes import read_trees
from tf_forest_var.sources.yggdrasil.settings import Hyperparameters, Settings
from tf_forest_var.trees.forest import Forest


def _encoded_spec(data_spec: Message, columns: Sequence[int]) -> Message:
    """The data spec, restated for the encoded matrix. The last of `columns` is the label."""
    spec = type(data_spec)()
    for place, index in enumerate(columns):
        column = spec.columns.add()
        column.CopyFrom(data_spec.columns[index])
        column.name = f"c{place}"
        column.ClearField("is_unstacked")
        column.ClearField("dtype")
        if enum_name(column, "type") == "CATEGORICAL":
            column.categorical.ClearField("items")
            column.categorical.is_already_integerized = True
        elif enum_name(column, "type") == "BOOLEAN":
            # As a number, which unlike a NumPy boolean can be missing.
            counts = column.boolean
            column.numerical.mean = counts.count_true >= counts.count_false
            column.type = "NUMERICAL"
    spec.columns[-1].name = "y"
    return spec


class Trainer(Source):
    dtype = "float32"
    reads_table = False
    settings_advice = "Pass the learner that trained it to ForestVariance as learner="

    def _take_columns(
        self, model: ydf.GenericModel, spec_columns: Sequence[int], settings: Settings | None
    ) -> None:
        self._model, self._spec_columns = model, spec_columns
        self._spec = _encoded_spec(model.data_spec(), [*spec_columns, model.label_col_idx()])
        names = (model.data_spec().columns[index].name for index in spec_columns)
        signs = settings.monotonic if settings else {}
        self._monotonic = {f"c{at}": signs[name] for at, name in enumerate(names) if name in signs}

    def arranged(self, table: Table) -> Table:
        return table

    def _column(self, x: np.ndarray, place: int) -> np.ndarray:
        """Numbers, or codes with -1 for a missing one."""
        values = np.ascontiguousarray(x[:, place])
        if categories := self.schema.column_categories[place]:
            values = (values - CATEGORY_BASE).astype(np.int32)
            values[values == categories.missing_code] = -1
        return values

    def predict(self, table: Table) -> np.ndarray:
        spec, missing = self._model.data_spec(), np.full(len(table), -1, np.int32)
        # YDF fails where such a column is absent, as the label of another task is.
        data = {c.name: missing for c in spec.columns if c.categorical.is_already_integerized}
        for place, index in enumerate(self._spec_columns):
            values, column = self._column(table, place), spec.columns[index]
            categories = self.schema.column_categories[place]
            if categories and not column.categorical.is_already_integerized:
                values = np.array([*categories.words, b""], object)[values]
            elif enum_name(column, "type") == "BOOLEAN" and not np.isnan(values).any():
                values = values >= 0.5
            data[column.name] = values
        for group in spec.unstackeds:
            names = [spec.columns[group.begin_column_idx + k].name for k in range(group.size)]
            if all(name in data for name in names):
                data[group.original_name] = np.stack([data.pop(name) for name in names], axis=1)
        # Under LOCAL_IMPUTATION, the fast engine departs from the trees on missing values.
        return self._model.predict(data, use_slow_engine=True, num_threads=1)

    def quiet(self) -> contextlib.AbstractContextManager:
        return quiet()

    def _train(
        self,
        kind: type[ydf.GenericLearner],
        arguments: Hyperparameters,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
    ) -> Forest:
        data = {f"c{place}": self._column(x, place) for place in range(x.shape[1])}
        features = [ydf.Feature(name, monotonic=self._monotonic.get(name)) for name in data]
        data["y"] = y.ravel().astype(np.float32)
        spec = type(self._spec)()
        spec.CopyFrom(self._spec)
        if weights is not None:
            spec.columns.add(name="w", type="NUMERICAL")
            data["w"] = weights.astype(np.float32)
        roles = {"label": "y", "weights": None if weights is None else "w"}
        roles |= {"features": features} if self._monotonic else {}  # type: ignore[dict-item]
        model = kind(task=ydf.Task.REGRESSION, data_spec=spec, **roles, **arguments).train(data)
        return read_trees(model, range(self.schema.num_columns), self.schema)[0]
