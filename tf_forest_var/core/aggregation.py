"""How the trees' values become the model's prediction."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

_INVERSE_LINKS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "identity": lambda score: score,
    "log": tf.exp,
    "logit": tf.sigmoid,
    "sqrt": lambda score: score * abs(score),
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
    # Of a sum: each target has a forest of its own, as large as the others and in their order.
    forest_per_target: bool = False

    def __post_init__(self) -> None:
        if self.link not in _INVERSE_LINKS:
            raise ValueError(f"the link {self.link!r} is unknown")

    def prediction(self, tree_mean: tf.Tensor) -> tf.Tensor:
        return _INVERSE_LINKS[self.link](tree_mean)
