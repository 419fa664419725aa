"""Says whose statistics a file, a checkpoint or a traced graph holds."""

from typing import NamedTuple

import numpy as np

from tf_forest_var.stages.base import Context

FORMAT_VERSION = 2


def check_version(version: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"The layer was stored in format version {version}, but this release of tf-forest-var "
            f"reads versions up to {FORMAT_VERSION}. If the file is newer, upgrade the package."
        )


class Header(NamedTuple):
    fingerprint: int
    ddof: float
    shrinkage: float

    @classmethod
    def of(cls, context: Context) -> "Header":
        return cls(context.engine.fingerprint, context.ddof, context.shrinkage)

    def words(self) -> np.ndarray:
        settings = (np.array([self.ddof, self.shrinkage]) + 0.0).view(np.int64)
        return np.array([FORMAT_VERSION, self.fingerprint, *settings], np.int64)

    @classmethod
    def from_words(cls, words: np.ndarray) -> "Header":
        return cls(int(words[1]), *words[2:4].view(np.float64).tolist())

    def require_same(self, other: "Header", whose: str) -> None:
        if other.fingerprint != self.fingerprint:
            raise ValueError(f"{whose} those of another forest than this layer's.")
        for name in ("ddof", "shrinkage"):
            if (theirs := getattr(other, name)) != (ours := getattr(self, name)):
                raise ValueError(f"{whose} for {name}={theirs:g}, but this layer has {ours:g}.")
