"""How the trees' values become the model's prediction."""

import dataclasses
from typing import Literal

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Aggregation:
    """prediction = inverse link(base + the mean or the sum of the trees' values)

    A forest is the default. Each of its trees predicts y by itself, so its leaves have a
    variance of y, and the trees one between them. Trees that are summed have neither.
    """

    sums: bool = False
    base: float = 0.0
    link: Literal["identity", "log"] = "identity"

    @property
    def is_plain_mean(self) -> bool:
        return self == Aggregation()

    def prediction(self, tree_mean: tf.Tensor, trees: int) -> tf.Tensor:
        if self.is_plain_mean:
            return tree_mean
        score = tree_mean * (trees if self.sums else 1) + self.base
        return tf.exp(score) if self.link == "log" else score
