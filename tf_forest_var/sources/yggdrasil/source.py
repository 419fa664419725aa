"""The bags, second trees and refits of YDF's random forests and CART."""

import inspect
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from forest_var.trees.schema import Schema
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.yggdrasil import bags
from tf_forest_var.sources.yggdrasil.library import ydf
from tf_forest_var.sources.yggdrasil.settings import Settings
from tf_forest_var.sources.yggdrasil.trainer import Trainer
from tf_forest_var.trees.forest import Forest

_TREES_ONLY = {
    "compute_oob_performances": False,
    "compute_oob_variable_importances": False,
    "pure_serving_model": False,
}
# A second tree is given its rows, and is trained alone.
_ONE_TREE = {"num_trees": 1, "bootstrap_training_dataset": False, "num_threads": 1}


class ForestSource(Trainer):
    bag_advice = (
        " For YDF, pass learner= to ForestVariance unless the forest has the default seed and "
        "sampling. The samples cannot be reproduced for a model trained with honest=True or "
        "RANDOM_LOCAL_IMPUTATION."
    )

    def __init__(
        self,
        model: ydf.GenericModel,
        forest: Forest,
        spec_columns: Sequence[int],
        schema: Schema,
        settings: Settings | None,
    ) -> None:
        super().__init__(forest, schema, model.data_spec().created_num_rows)
        self._take_columns(model, spec_columns, settings)
        self._settings = settings or Settings.seen_in(forest, self.training_rows)
        self._settings = self._settings.as_tuned(model)
        self._trees = len(forest.roots)

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        return bags.candidates(self._settings, self._trees, rows)

    def train_tree(
        self, tree: int, x: np.ndarray, y: np.ndarray, draws: np.ndarray, weights: np.ndarray | None
    ) -> Forest:
        # Repeats and not weights, since min_examples counts rows.
        drawn = np.repeat(np.arange(len(x)), draws)
        arguments = {**self._settings.arguments, **_TREES_ONLY, **_ONE_TREE}
        arguments["random_seed"] = (self._settings.seed + tree) % 2**31
        weights = None if weights is None else weights[drawn]
        return self._train(ydf.RandomForestLearner, arguments, x[drawn], y[drawn], weights)

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        arguments = {**self._settings.arguments, **_TREES_ONLY, "num_trees": self._trees}
        if self._settings.validation_ratio is None:
            return self._train(ydf.RandomForestLearner, arguments, table, y, weights)
        known = inspect.signature(ydf.CartLearner).parameters
        arguments = {name: value for name, value in arguments.items() if name in known}
        arguments["validation_ratio"] = self._settings.validation_ratio
        return self._train(ydf.CartLearner, arguments, table, y, weights)
