"""A sample of row hashes, by which calibrate recognises rows that adapt has seen.

It keeps the lowest hashes, so it is the same for any split and order of the rows. Values are
rounded first, so that most hashes survive a trip through a text file.
"""

import dataclasses

import numpy as np

from forest_var.trees.ensemble import Ensemble, Trees
from forest_var.trees.packed_forest import Kind
from tf_forest_var.data.rows import Rows
from tf_forest_var.trees.packing import value_of_key
from tf_forest_var.wrappers.tensors import row_hashes

SIZE = 1 << 14
EMPTY = np.empty(0, np.int64)
_MOST_COLUMNS = 10
_BITS_OF_Y = 20
_NODES_TO_SAMPLE = 1 << 13
_LARGEST = np.finfo(np.float32).max
# Keeps the edges of the cells away from round numbers.
_PHASE = np.float32(0.318)


@dataclasses.dataclass(frozen=True)
class Grid:
    """The cells to which the most used columns are rounded."""

    columns: np.ndarray | slice
    origin: np.ndarray | float = 0.0
    cells_per_unit: np.ndarray | float = 1.0

    @classmethod
    def of(cls, ensemble: Trees) -> "Grid":
        """Follows the thresholds, which have each column's own scale."""
        if not isinstance(ensemble, Ensemble):
            return cls(slice(4 * _MOST_COLUMNS))
        packed = ensemble.packed
        nodes = packed.nodes[:_NODES_TO_SAMPLE]
        nodes = nodes[nodes.jump > 0]
        column_of_node = packed.slot_columns[nodes.slot]
        uses = np.bincount(column_of_node, minlength=packed.num_columns)
        walked = columns = np.argsort(-uses, kind="stable")[:_MOST_COLUMNS]
        if steps := ensemble.steps:
            columns = steps.layout[walked, 0]
        # The fewer columns there are, the finer they must be to tell rows apart.
        cells = 2.0 ** np.clip(30 // len(columns), 5, 18)
        is_category = ensemble.schema.codes_per_column() > 0
        origin, step = np.zeros(len(columns), np.float32), np.ones(len(columns))
        for place, column in enumerate(columns):
            if steps:
                thresholds = steps.thresholds_of(walked[place], ensemble.schema.dtype)
            else:
                is_threshold = (column_of_node == column) & (nodes.kind == Kind.THRESHOLD)
                thresholds = value_of_key(nodes.payload[is_threshold])
            thresholds = thresholds[abs(thresholds) < _LARGEST].astype(np.float64)
            if len(thresholds) and not is_category[column]:
                low, origin[place], high = np.quantile(thresholds, [0.25, 0.5, 0.75])
                step[place] = max((high - low or abs(high) or 1) / cells, 1e-30)
            elif not is_category[column]:
                step[place] = 1 / cells
        return cls(columns, origin, (1 / step).clip(1e-30, 1e30).astype(np.float32))

    def rounded(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """x in cells, and y to about three digits."""
        with np.errstate(over="ignore", invalid="ignore"):
            x = np.subtract(rows.x[:, self.columns], self.origin, dtype=np.float32)
            x *= self.cells_per_unit
            x += _PHASE
            bits = (rows.y.astype(np.float32) + 0).view(np.uint32)
        # fmax gives every kind of NaN the same bits.
        x = np.fmax(np.floor(x, out=x), np.float32(-np.inf), out=x)
        return x, (bits + np.uint32(_PHASE * (1 << 13))) >> 13

    def hashes(self, rows: Rows) -> np.ndarray:
        """The high bits follow from x alone: see `of_features`."""
        x, y = self.rounded(rows)
        return row_hashes(x) ^ (row_hashes(y) & (1 << _BITS_OF_Y) - 1)

    def sketch(self, rows: Rows) -> np.ndarray:
        found = self.hashes(rows)
        return merged(EMPTY, found if rows.weights is None else found[rows.weights > 0])


def merged(sketch: np.ndarray, more: np.ndarray) -> np.ndarray:
    both = np.concatenate([sketch, more])
    return np.sort(np.partition(both, SIZE)[:SIZE] if len(both) > SIZE else both)


def of_features(found: np.ndarray) -> np.ndarray:
    return found >> _BITS_OF_Y


def in_range(sketch: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Those of the hashes that the sketch would have kept."""
    return found[found <= sketch[-1]] if len(sketch) == SIZE else found
