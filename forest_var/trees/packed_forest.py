"""The one uint32 vector that holds a forest's trees, and that both walkers read.

docs/format.md specifies the layout, and cc/core/forest.h is its native reader.
"""

import dataclasses
import enum
import itertools

import numpy as np

HEADER_WORDS = 8
TERM_WORDS = 3


class Kind(enum.IntEnum):
    THRESHOLD = 0
    SMALL_SET = 1
    LARGE_SET = 2
    OBLIQUE = 3


@dataclasses.dataclass(frozen=True)
class PackedForest:
    """Named views of the packed words."""

    words: np.ndarray

    def _section(self, index: int) -> np.ndarray:
        trees, nodes, node_words, _, slots, _, pool, _ = map(int, self.words[:HEADER_WORDS])
        ends = np.cumsum([HEADER_WORDS, nodes * node_words, trees, trees + 1, slots, pool])
        return self.words[ends[index] : ends[index + 1]]

    @property
    def num_trees(self) -> int:
        return int(self.words[0])

    @property
    def num_columns(self) -> int:
        return int(self.words[3])

    @property
    def slot_bits(self) -> int:
        return int(self.words[5])

    @property
    def highest_kind(self) -> Kind:
        return Kind(int(self.words[7]))

    @property
    def nodes(self) -> "Nodes":
        return Nodes(self._section(0).reshape(-1, int(self.words[2])), self.slot_bits)

    @property
    def roots(self) -> np.ndarray:
        return self._section(1).astype(np.int64)

    @property
    def leaf_offsets(self) -> np.ndarray:
        return self._section(2).astype(np.int64)

    @property
    def slot_columns(self) -> np.ndarray:
        """The column behind each slot. Slot 0 belongs to the leaves and reads none."""
        return self._section(3)

    @property
    def pool(self) -> np.ndarray:
        return self._section(4)


@dataclasses.dataclass(frozen=True)
class Nodes:
    """The fields of a run of nodes."""

    words: np.ndarray  # [nodes, 2 or 3]
    slot_bits: int

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, part: slice | np.ndarray) -> "Nodes":
        return Nodes(self.words[part], self.slot_bits)

    @property
    def payload(self) -> np.ndarray:
        return self.words[:, 0]

    @property
    def slot(self) -> np.ndarray:
        return self.words[:, 1] & ((1 << self.slot_bits) - 1)

    @property
    def missing_is_positive(self) -> np.ndarray:
        return (self.words[:, 1] >> self.slot_bits & 1).astype(bool)

    @property
    def kind(self) -> np.ndarray:
        return self.words[:, 1] >> (self.slot_bits + 1) & 3

    @property
    def jump(self) -> np.ndarray:
        """How far ahead each node's negative child lies; 0 at a leaf."""
        words = self.words
        return words[:, 2] if words.shape[1] == 3 else words[:, 1] >> (self.slot_bits + 3)


def tree_runs(offsets: np.ndarray, size: int = 1 << 16) -> list[range]:
    """Cuts the trees into runs of about `size` nodes or leaves, to bound temporary memory."""
    firsts = np.flatnonzero(np.diff(offsets[:-1] // size, prepend=-1)).tolist()
    return list(itertools.starmap(range, itertools.pairwise([*firsts, len(offsets) - 1])))
