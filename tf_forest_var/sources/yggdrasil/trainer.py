"""Trains YDF models on the encoded matrix."""

import contextlib
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import Message

from tf_forest_var.core.forest import Forest
from tf_forest_var.core.schema import CATEGORY_BASE
from tf_forest_var.sources.base import Source
from tf_forest_var.sources.yggdrasil.features import enum_name
from tf_forest_var.sources.yggdrasil.library import quiet, ydf
from tf_forest_var.sources.yggdrasil.nodes import read_trees
from tf_forest_var.sources.yggdrasil.settings import Hyperparameters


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

    def _take_columns(self, model: ydf.GenericModel, spec_columns: Sequence[int]) -> None:
        self._spec = _encoded_spec(model.data_spec(), [*spec_columns, model.label_col_idx()])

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
        data = {"y": y[:, 0].astype(np.float32)}
        for place, categories in enumerate(self.schema.column_categories):
            values = np.ascontiguousarray(x[:, place])
            if categories:
                values = (values - CATEGORY_BASE).astype(np.int32)
                values[values == categories.missing_code] = -1
            data[f"c{place}"] = values
        spec = type(self._spec)()
        spec.CopyFrom(self._spec)
        if weights is not None:
            spec.columns.add(name="w", type="NUMERICAL")
            data["w"] = weights.astype(np.float32)
        roles = {"label": "y", "weights": None if weights is None else "w"}
        model = kind(task=ydf.Task.REGRESSION, data_spec=spec, **roles, **arguments).train(data)
        return read_trees(model, range(self.schema.num_columns), self.schema)[0]
