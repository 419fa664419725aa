"""How the trees' values become the model's prediction."""

import dataclasses
import itertools
from collections.abc import Callable

import tensorflow as tf

LEAST_EXPECTILE_GAP = 1e-6  # XGBoost's, between neighbouring expectiles.


def _rising(scores: tf.Tensor) -> tf.Tensor:
    gaps = tf.nn.softplus(scores[:, 1:]) + LEAST_EXPECTILE_GAP
    return tf.cumsum(tf.concat([scores[:, :1], gaps], 1), 1)


_INVERSE_LINKS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "identity": lambda score: score,
    "log": tf.exp,
    "logit": tf.sigmoid,
    "sqrt": lambda score: score * abs(score),
    # These two keep several quantiles or expectiles of one target from crossing.
    "sorted": tf.sort,
    "rising": _rising,
}


@dataclasses.dataclass(frozen=True)
class Aggregation:
    """prediction = inverse link(the mean of the trees' values)

    A forest is the default. Each of its trees predicts y by itself, so its leaves have a
    variance of y, and the trees one between them. Trees that are summed have neither. Their
    values are restated as base score + trees × step, whose mean is that sum.
    """

    is_sum: bool = False
    link: str = "identity"
    # Where each target has trees of its own, in the targets' order: how many.
    trees_per_target: tuple[int, ...] = ()
    forest_per_target: bool = False  # Whether those are forests.

    def __post_init__(self) -> None:
        if self.link not in _INVERSE_LINKS:
            raise ValueError(f"the link {self.link!r} is unknown")

    def trees_by_target(self) -> list[range]:
        ends = itertools.accumulate(self.trees_per_target, initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def prediction(self, tree_mean: tf.Tensor) -> tf.Tensor:
        return _INVERSE_LINKS[self.link](tree_mean)
