"""How the trees' values become the model's prediction."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from forest_var.arrays import Namespace, namespace_of
from forest_var.types import Array

LEAST_EXPECTILE_GAP = 1e-6  # XGBoost's, between neighbouring expectiles.


def _rising(xp: Namespace, scores: Array) -> Array:
    rest = scores[:, 1:]
    gaps = xp.maximum(rest, 0.0) + xp.log1p(xp.exp(-abs(rest))) + LEAST_EXPECTILE_GAP
    return xp.cumsum(xp.concat([scores[:, :1], gaps], axis=1), axis=1)


_INVERSE_LINKS: dict[str, Callable[[Namespace, Array], Array]] = {
    "identity": lambda xp, score: score,
    "log": lambda xp, score: xp.exp(score),
    "logit": lambda xp, score: 1 / (1 + xp.exp(-score)),
    "sqrt": lambda xp, score: score * abs(score),
    # These two keep several quantiles or expectiles of one target from crossing.
    "sorted": lambda xp, scores: xp.sort(scores),
    "rising": _rising,
}


@dataclasses.dataclass(frozen=True)
class Aggregation:
    """prediction = inverse link(the mean of the trees' values)

    A forest is the default. Each of its trees predicts y by itself, so its leaves have a
    variance of y, and the trees one between them. A booster's trees have neither. Their
    values are restated as base score + trees × step, whose mean is the booster's sum.
    """

    is_boosted: bool = False
    link: str = "identity"
    # Where each target has trees of its own, in the targets' order: how many.
    trees_per_target: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.link not in _INVERSE_LINKS:
            raise ValueError(f"the link {self.link!r} is unknown")

    @property
    def is_one_forest(self) -> bool:
        """Whether every tree predicts all targets by itself."""
        return not (self.is_boosted or self.trees_per_target)

    def trees_by_target(self) -> list[range]:
        ends = itertools.accumulate(self.trees_per_target, initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    @np.errstate(over="ignore")
    def prediction(self, tree_mean: Array) -> Array:
        return _INVERSE_LINKS[self.link](namespace_of(tree_mean), tree_mean)
