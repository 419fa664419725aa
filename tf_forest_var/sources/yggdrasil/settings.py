"""A model's training settings, which YDF does not keep in it."""

import dataclasses
import inspect
import re
from collections.abc import Mapping

import numpy as np

from tf_forest_var.sources.yggdrasil.library import ydf
from tf_forest_var.trees.forest import Forest

Hyperparameters = Mapping[str, str | float | bool | None]
# TF-DF lists these for every booster, and YDF refuses them together.
_OF_OTHER_TASKS = re.compile("focal_loss|ndcg|multinomial|lambda_loss")
CART_VALIDATION_RATIO = 0.1  # YDF's default.


def shape_of_trees(forest: Forest) -> dict[str, str | float]:
    seen: dict[str, str | float] = {"max_depth": forest.depth + 1}  # YDF counts the root.
    weights = forest.leaf_weights
    if weights.min() >= 1 and np.array_equal(weights, weights.round()):
        seen["min_examples"] = int(weights.min())
    if forest.projections:
        seen["split_axis"] = "SPARSE_OBLIQUE"
    return seen


@dataclasses.dataclass(frozen=True)
class Settings:
    # Those under which a RandomForestLearner, or the booster's learner, grows the same trees.
    arguments: Hyperparameters
    # The share of rows that CART sets aside for pruning. None for a random forest.
    validation_ratio: float | None = None
    is_boosted: bool = False
    monotonic: Mapping[str, int] = dataclasses.field(default_factory=dict)  # By feature.

    def as_tuned(self, model: ydf.GenericModel) -> "Settings":
        """With what a tuner chose, which the model has a log of."""
        logs = model.hyperparameter_optimizer_logs()
        scored = [trial for trial in (logs.trials if logs else ()) if trial.score is not None]
        if not scored:
            return self
        chosen = max(scored, key=lambda trial: trial.score or 0).params
        flags = {"true": True, "false": False}
        chosen = {name: flags.get(str(value), value) for name, value in chosen.items()}
        return dataclasses.replace(self, arguments={**self.arguments, **chosen})

    @property
    def seed(self) -> int:
        return int(self.arguments.get("random_seed") or 0) % 2**32

    @classmethod
    def of_learner(cls, learner: object) -> "Settings":
        for kind in (ydf.RandomForestLearner, ydf.CartLearner, ydf.GradientBoostedTreesLearner):
            if isinstance(learner, kind):
                settings = cls.of(learner.hyperparameters, learner.learner_name)
                # A learner has no public way to its features.
                features = learner._data_spec_args.columns or ()
                signs = {
                    f.name: 1 if f.normalized_monotonic.name == "INCREASING" else -1
                    for f in features
                    if f.monotonic
                }
                return dataclasses.replace(settings, monotonic=signs)
        raise TypeError(
            "learner must be a YDF RandomForestLearner, CartLearner or "
            f"GradientBoostedTreesLearner, got {learner!r}."
        )

    @classmethod
    def of(cls, hyperparameters: Hyperparameters, learner: str) -> "Settings":
        is_boosted = learner == "GRADIENT_BOOSTED_TREES"
        kind = ydf.GradientBoostedTreesLearner if is_boosted else ydf.RandomForestLearner
        known = inspect.signature(kind).parameters
        # YDF refuses some pairs of arguments even where one only repeats its default.
        arguments = {"random_seed": known["random_seed"].default} | {
            name: value
            for name, value in hyperparameters.items()
            if name in known
            and not _OF_OTHER_TASKS.search(name)
            and value not in (None, known[name].default)
        }
        count, share = "num_candidate_attributes", "num_candidate_attributes_ratio"
        arguments.pop(count if float(arguments.get(share) or 0) > 0 else share, None)
        ratio = float(hyperparameters["validation_ratio"] or 0) if learner == "CART" else None
        return cls(arguments, ratio, is_boosted)

    @classmethod
    def seen_in(cls, forest: Forest, training_rows: int) -> "Settings":
        """What the trees show, and otherwise YDF's defaults."""
        seen = shape_of_trees(forest)
        if len(forest.roots) == 1:
            seen |= {"num_candidate_attributes": -1, "validation_ratio": CART_VALIDATION_RATIO}
        # A bootstrap would have drawn as many rows as there are.
        is_cart = len(forest.roots) == 1 and forest.leaf_weights.sum() != training_rows
        return cls.of(seen, "CART" if is_cart else "RANDOM_FOREST")
