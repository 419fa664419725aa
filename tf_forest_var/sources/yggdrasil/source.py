"""Trains YDF models again, on the encoded matrix."""

import contextlib
import inspect
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from google.protobuf.message import Message

from tf_forest_var.core.aggregation import Aggregation
from tf_forest_var.core.forest import Forest
from tf_forest_var.core.schema import CATEGORY_BASE, Schema
from tf_forest_var.sources.base import Source
from tf_forest_var.sources.yggdrasil import bags
from tf_forest_var.sources.yggdrasil.features import enum_name
from tf_forest_var.sources.yggdrasil.library import ydf
from tf_forest_var.sources.yggdrasil.nodes import read_trees
from tf_forest_var.sources.yggdrasil.settings import Hyperparameters, Settings

_TREES_ONLY = {
    "compute_oob_performances": False,
    "compute_oob_variable_importances": False,
    "pure_serving_model": False,
}
# A second tree is given its rows, and is trained alone.
_ONE_TREE = {"num_trees": 1, "bootstrap_training_dataset": False, "num_threads": 1}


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


class YggdrasilSource(Source):
    dtype = "float32"
    bag_advice = (
        " For YDF, pass learner= unless the forest has the default seed and sampling. The bags of "
        "honest trees and of RANDOM_LOCAL_IMPUTATION cannot be recovered."
    )

    def __init__(
        self,
        model: ydf.GenericModel,
        forest: Forest,
        spec_columns: Sequence[int],
        schema: Schema,
        settings: Settings | None,
    ) -> None:
        data_spec = model.data_spec()
        super().__init__(forest, schema, Aggregation(), data_spec.created_num_rows)
        self._spec = _encoded_spec(data_spec, [*spec_columns, model.label_col_idx()])
        self._settings = settings or Settings.seen_in(forest, self.training_rows)
        self.knows_settings = settings is not None
        self._trees = len(forest.roots)

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        return bags.candidates(self._settings, self._trees, rows)

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        # Once for all threads: the level is global, and train(verbose=0) would race to restore it.
        level = ydf.verbose(0)
        try:
            yield
        finally:
            ydf.verbose(level)

    def train_tree(
        self, tree: int, x: np.ndarray, y: np.ndarray, draws: np.ndarray, weights: np.ndarray | None
    ) -> Forest:
        # Repeats and not weights, since min_examples counts rows.
        drawn = np.repeat(np.arange(len(x)), draws)
        arguments = {**self._settings.arguments, **_TREES_ONLY, **_ONE_TREE}
        arguments["random_seed"] = (self._settings.seed + tree) % 2**31
        weights = None if weights is None else weights[drawn]
        return self._train(ydf.RandomForestLearner, arguments, x[drawn], y[drawn], weights)

    def refit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        arguments = {**self._settings.arguments, **_TREES_ONLY, "num_trees": self._trees}
        if self._settings.validation_ratio is None:
            return self._train(ydf.RandomForestLearner, arguments, x, y, weights)
        known = inspect.signature(ydf.CartLearner).parameters
        arguments = {name: value for name, value in arguments.items() if name in known}
        arguments["validation_ratio"] = self._settings.validation_ratio
        return self._train(ydf.CartLearner, arguments, x, y, weights)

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
        return read_trees(model, range(self.schema.num_columns), self.schema)
