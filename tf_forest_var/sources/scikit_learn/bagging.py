"""The bags of a BaggingRegressor, which draws them otherwise than a forest does."""

from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.ensemble import BaggingRegressor

from tf_forest_var.sources.base import Imported
from tf_forest_var.sources.scikit_learn import forests


class _Source(forests.ForestSource):
    def _training_rows(self) -> int:
        return 1 + int(max(drawn.max() for drawn in self._model.estimators_samples_))

    def candidate_bags(self, rows: int) -> Iterator[Iterable[np.ndarray]]:
        if rows >= self.training_rows:
            yield self._model.estimators_samples_


def load(model: BaggingRegressor) -> Imported:
    return forests.load(model, _Source)
