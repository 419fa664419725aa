"""Says whose statistics a file, a checkpoint or a traced graph holds."""

import json
from typing import NamedTuple

import numpy as np

from forest_var.model.fitted import FittedModel
from forest_var.trees.schema import Dtypes, dtypes_from_json

FORMAT_VERSION = 3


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
    dtypes: Dtypes = ()  # Those that the model was imported for.

    @classmethod
    def of(cls, model: FittedModel) -> "Header":
        trees = model.trees
        return cls(trees.fingerprint, model.ddof, model.shrinkage, trees.schema.dtypes)

    def words(self) -> np.ndarray:
        settings = (np.array([self.ddof, self.shrinkage]) + 0.0).view(np.int64)
        text = json.dumps(self.dtypes).encode()
        dtypes = np.frombuffer(text + b" " * (-len(text) % 8), np.int64)
        return np.array(
            [FORMAT_VERSION, self.fingerprint, *settings, len(dtypes), *dtypes], np.int64
        )

    @classmethod
    def from_words(cls, words: np.ndarray) -> "Header":
        dtypes = dtypes_from_json(json.loads(words[5 : 5 + words[4]].tobytes()))
        ddof, shrinkage = words[2:4].view(np.float64).tolist()
        return cls(int(words[1]), ddof, shrinkage, dtypes)

    def require_same(self, other: "Header", whose: str) -> None:
        if other.fingerprint != self.fingerprint:
            raise ValueError(
                f"{whose} from another forest than this layer's. Use a layer that was made from "
                "the same model."
            )
        for name in ("ddof", "shrinkage"):
            if (theirs := getattr(other, name)) != (ours := getattr(self, name)):
                raise ValueError(
                    f"{whose} for {name}={theirs:g}, but this layer has {ours:g}. Make the layer "
                    f"with the same {name}."
                )
