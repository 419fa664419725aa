"""A target's support, as the fit sees it on the scale of the trees."""

import numpy as np

from tf_forest_var.core.target_transform import FAR, TargetTransform
from tf_forest_var.stages.calibration.support import Support
from tf_forest_var.util.types import Array


class ScaledSupport:
    """Has `Support`'s methods. The support itself is in y's own units, where ties are exact."""

    def __init__(
        self, y: np.ndarray, limits: tuple[float, float], transform: TargetTransform, is_auto: bool
    ) -> None:
        self.transform, self._seen, support = transform, np.unique(y), Support.found_in(y, limits)
        self.has_pole = False
        if transform:
            # A negative power's inverse has a pole. If that is near, quantiles stop at the last y.
            ends = transform.forward(self._seen[[0, -1]]).numpy()
            is_near = abs(transform.inverse(3 * ends - 2 * ends[::-1])) >= FAR
            self.has_pole = bool(is_near[1])
            low, high = np.where(is_near & is_auto, self._seen[[0, -1]], limits)
            support = Support.found_in(y, (low, high))
        self.own = support
        self.values = self._scaled(np.asarray(support.values))
        self.low, self.high = self.values[[0, -1]]

    def _scaled(self, y: Array) -> np.ndarray:
        return np.where(abs(y) < FAR, self.transform.forward(y), y)

    def _unscaled(self, z: np.ndarray) -> np.ndarray:
        """Exactly the y that it came from, which the inverse misses by its rounding."""
        y, seen = self.transform.inverse(z).numpy(), self._seen
        nearest = seen[np.searchsorted(seen[1:] / 2 + seen[:-1] / 2, y)]
        return (
            np.where(abs(y - nearest) <= 1e-11 * abs(seen).max(), nearest, y)
            if self.transform
            else y
        )

    def is_discrete(self, z: np.ndarray) -> bool:
        return self.own.is_discrete(self._unscaled(z))

    def rounded(self, z: Array) -> np.ndarray:
        return self._scaled(self.own.rounded(self.transform.inverse(z)))

    def spread_out(self, z: np.ndarray) -> np.ndarray:
        moved = self._scaled(self.own.spread_out(self._unscaled(z)))
        return np.where(abs(moved) < FAR, moved, z)

    def cells_of(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least, greatest = map(self._scaled, self.own.cells_of(self._unscaled(z)))
        return least, greatest
