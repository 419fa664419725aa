"""How far some rows are among those that adapt has seen."""

import dataclasses

import numpy as np

from tf_forest_var.data import repeats, sketch
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.context import Context
from tf_forest_var.fitting.shard import Shard

# Where a fifth of a table's rows are copies, this share of any part has a twin in the rest.
_USUAL_REPEATS = 0.4


def _is_beyond_chance(found: np.ndarray, seen: np.ndarray, passes: int, most: float) -> bool:
    """A new row repeats one of `seen` as often as those repeat each other (Good and Turing).

    That holds for one pass over the data, and is believed up to the share `most`.
    """
    matches = np.isin(found, seen)
    if matches.sum() < 3:
        return False
    chance = min(float(np.mean(repeats.multiplicity(seen) >= 2 * passes)), most)
    noise = np.sqrt(chance * (1 - chance) * (1 / len(found) + 2 / len(seen)))
    return bool(matches.mean() > chance + 4 * noise + 0.05)


@dataclasses.dataclass(frozen=True)
class Overlap:
    is_identical: bool  # The same rows, as often each.
    is_same_set: bool  # To rounding, and however often each.
    is_beyond_chance: bool
    shares_features: bool  # Beyond chance, whatever y is.
    is_copy: np.ndarray  # [rows]: known to be a copy of one of them.

    @classmethod
    def of(cls, context: Context, adapted: Shard, rows: Rows) -> "Overlap":
        grid, seen, count = context.grid, adapted.sketch, adapted.record.rows
        all_hashes = grid.hashes(rows)
        found = sketch.in_range(seen, all_hashes[rows.counted])
        shares = [np.isin(a, b).sum() / max(len(a), 1) for a, b in ((found, seen), (seen, found))]

        passes = int(np.gcd.reduce(repeats.multiplicity(seen)[seen < seen[-1]])) or 1
        if (ensemble := context.model.ensemble) and ensemble.training_rows:
            passes = max(passes, count // ensemble.training_rows)
        x, y = grid.rounded(rows)
        twins = count * repeats.chance_of_features(x) * repeats.chance_of_y(x, y)
        explained = max(_USUAL_REPEATS, np.mean(-np.expm1(-twins)) + 0.2)
        return cls(
            len(rows) == count and np.array_equal(grid.sketch(rows), seen),
            bool(min(shares) > 0.9),
            _is_beyond_chance(found, seen, passes, explained),
            _is_beyond_chance(sketch.of_features(found), sketch.of_features(seen), passes, 1),
            np.isin(all_hashes, seen) & (twins < 0.05),
        )
