"""The range of each feature among the rows that `adapt` has seen."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from forest_var.model.tables import Part, table
from forest_var.trees.ensemble import Trees


@dataclasses.dataclass(frozen=True, eq=False)
class Extremes(Part):
    # For each column: minus its least value, its greatest, and 1 if it had NaN. So the maximum of
    # two such tables is that of all their rows.
    values: np.ndarray = table("feature_extremes", np.float64, "features", 3)

    @classmethod
    def sizes(cls, trees: Trees, stored: Mapping[str, np.ndarray]) -> dict[str, int]:
        return {"features": trees.schema.num_columns}
