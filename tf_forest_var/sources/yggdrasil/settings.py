"""A model's training settings, which YDF does not keep in it."""

import dataclasses
import inspect
from collections.abc import Mapping

import numpy as np

from tf_forest_var.core.forest import Forest
from tf_forest_var.sources.yggdrasil.library import ydf

Hyperparameters = Mapping[str, str | float | bool | None]
CART_VALIDATION_RATIO = 0.1  # YDF's default.


@dataclasses.dataclass(frozen=True)
class Settings:
    # Those under which a RandomForestLearner grows the same trees.
    arguments: Hyperparameters
    # The share of rows that CART sets aside for pruning. None for a random forest.
    validation_ratio: float | None = None

    @property
    def seed(self) -> int:
        return int(self.arguments.get("random_seed") or 0) % 2**32

    @classmethod
    def of_learner(cls, learner: object) -> "Settings":
        if not isinstance(learner, ydf.RandomForestLearner | ydf.CartLearner):
            raise TypeError(
                f"learner must be a YDF RandomForestLearner or CartLearner, got {learner!r}."
            )
        return cls.of(learner.hyperparameters, is_cart=isinstance(learner, ydf.CartLearner))

    @classmethod
    def of(cls, hyperparameters: Hyperparameters, *, is_cart: bool) -> "Settings":
        known = inspect.signature(ydf.RandomForestLearner).parameters
        # YDF refuses some pairs of arguments even where one only repeats its default.
        arguments = {"random_seed": known["random_seed"].default} | {
            name: value
            for name, value in hyperparameters.items()
            if name in known and value not in (None, known[name].default)
        }
        count, share = "num_candidate_attributes", "num_candidate_attributes_ratio"
        arguments.pop(count if float(arguments.get(share) or 0) > 0 else share, None)
        return cls(arguments, float(hyperparameters["validation_ratio"] or 0) if is_cart else None)

    @classmethod
    def seen_in(cls, forest: Forest, training_rows: int) -> "Settings":
        """What the trees show, and otherwise YDF's defaults."""
        seen: dict[str, str | float] = {"max_depth": forest.depth + 1}  # YDF counts the root.
        weights = forest.leaf_weights
        if weights.min() >= 1 and np.array_equal(weights, weights.round()):
            seen["min_examples"] = int(weights.min())
        if forest.projections:
            seen["split_axis"] = "SPARSE_OBLIQUE"
        if len(forest.roots) == 1:
            seen |= {"num_candidate_attributes": -1, "validation_ratio": CART_VALIDATION_RATIO}
        # A bootstrap would have drawn as many rows as there are.
        return cls.of(seen, is_cart=len(forest.roots) == 1 and weights.sum() != training_rows)
