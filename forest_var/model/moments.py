"""Per-leaf moments, how they merge, and the variance that follows from them."""

import dataclasses
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Moments:
    """The leaves of all trees lie end to end."""

    count: np.ndarray  # [leaves]: Σw
    mean: np.ndarray  # [leaves, targets]; 0 in an empty leaf
    deviations: np.ndarray  # [leaves, targets]: Σw(y − mean)²

    @classmethod
    def concatenate(cls, parts: Sequence["Moments"]) -> "Moments":
        fields = zip(*((part.count, part.mean, part.deviations) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    @property
    def targets(self) -> int:
        return self.mean.shape[1]

    def __getitem__(self, leaves: slice | np.ndarray) -> "Moments":
        return Moments(self.count[leaves], self.mean[leaves], self.deviations[leaves])

    def merged(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        if other.targets != self.targets:
            raise ValueError(f"y must have {self.targets} targets as before, got {other.targets}.")
        if len(other.count) != len(self.count):
            raise ValueError(f"Expected {len(self.count)} leaves in all, got {len(other.count)}.")
        count = self.count + other.count
        share = ratio(other.count, count)[:, None]
        shift = other.mean - self.mean
        spread = shift * share * self.count[:, None] * shift
        return Moments(
            count, self.mean + shift * share, self.deviations + other.deviations + spread
        )

    def mean_or(self, fallback: np.ndarray) -> np.ndarray:
        return np.where(self.count[:, None] > 0, self.mean, fallback)

    def tree_means(self, leaf_offsets: np.ndarray) -> np.ndarray:
        """For each leaf, the mean over its whole tree."""
        count, pivot = self.count[:, None], self.mean[self.count.argmax()]
        return pivot + _pooled(count * (self.mean - pivot), count, leaf_offsets)

    def variance(self, leaf_offsets: np.ndarray, ddof: float, shrinkage: float) -> np.ndarray:
        """v = S / (n − ddof), then (n·v + λ·p) / (n + λ) with p the tree's pooled variance.

        p is ΣS / Σ(n − ddof) over the tree's leaves that have a v. The others take p itself.
        """
        count = self.count[:, None]
        has_own = count > max(ddof, 0)
        freedom = (count - ddof) * has_own
        own = ratio(self.deviations, freedom)
        if not shrinkage and has_own.all():
            return own
        pooled = _pooled(self.deviations * has_own, freedom, leaf_offsets)
        if shrinkage:
            own = (count * own + shrinkage * pooled) / (count + shrinkage)
        return np.where(has_own, own, pooled)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides, with 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _pooled(values: np.ndarray, weights: np.ndarray, leaf_offsets: np.ndarray) -> np.ndarray:
    totals = [np.add.reduceat(array, leaf_offsets[:-1]) for array in (values, weights)]
    return np.repeat(ratio(*totals), np.diff(leaf_offsets), axis=0)
