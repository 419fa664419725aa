"""Refits YDF's gradient boosted trees."""

from collections.abc import Sequence

import numpy as np

from forest_var.trees.schema import Schema
from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.yggdrasil.library import ydf
from tf_forest_var.sources.yggdrasil.settings import Hyperparameters, Settings, shape_of_trees
from tf_forest_var.sources.yggdrasil.trainer import Trainer
from tf_forest_var.trees.forest import Forest


def _shrinkages(node: ydf.tree.AbstractNode) -> list[float]:
    """Under squared error, a split's score gives the gap between its sides before shrinkage."""
    if node.is_leaf:
        return []
    sides = node.neg_child, node.pos_child
    if not all(side.is_leaf for side in sides):
        return [value for side in sides for value in _shrinkages(side)]
    low, high = (side.value for side in sides)
    balance = low.num_examples * high.num_examples / (low.num_examples + high.num_examples) ** 2
    return [abs(high.value - low.value) * (balance / node.condition.score) ** 0.5]


def _seen_in(model: ydf.GradientBoostedTreesModel, forest: Forest) -> Hyperparameters:
    """What the trees show, and otherwise YDF's defaults."""
    seen = shape_of_trees(forest)
    if forest.aggregation.link == "log":
        return seen | {"loss": "POISSON"}
    shrinkages = _shrinkages(model.get_tree(0).root) if forest.leaf_weights.all() else []
    return seen | {"shrinkage": min(float(f"{np.median(shrinkages or 0.1):.3g}"), 1)}


class BoostedSource(Trainer):
    def __init__(
        self,
        model: ydf.GradientBoostedTreesModel,
        forest: Forest,
        spec_columns: Sequence[int],
        schema: Schema,
        settings: Settings | None,
    ) -> None:
        super().__init__(forest, schema, model.data_spec().created_num_rows)
        self._take_columns(model, spec_columns, settings)
        self.least_leaf_rows = self.leaf_weights
        settings = settings or Settings(_seen_in(model, forest), is_boosted=True)
        arguments = settings.as_tuned(model).arguments
        # It sets as many rows aside as the model did, but never stops before its last tree.
        trees, has_validation = len(forest.roots), np.isfinite(model.validation_loss() or np.nan)
        self._arguments = {**arguments, "num_trees": trees}
        self._arguments |= (
            {"early_stopping_initial_iteration": trees - 1}
            if has_validation
            else {"early_stopping": "NONE"}
        )

    def refit(self, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Forest:
        return self._train(ydf.GradientBoostedTreesLearner, self._arguments, table, y, weights)
