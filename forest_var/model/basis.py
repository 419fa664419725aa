"""The functions of a row's signals of which every fitted curve is a weighted sum.

There are three axes: the mean, u = log(1 + spread / floor), and the local bias in units of
√(spread + floor). Each has ramps between knots at its quantiles. A curve is piecewise linear along
u and along the bias, and changes its shape with the mean. Knots and floor come from the data, so
all of it follows a shift or scale of the target.
"""

from typing import Annotated, NamedTuple

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.model.noise_trees import TERMS
from forest_var.model.spread import Signals
from forest_var.types import Array

RAMPS = 5
# A curve has a coefficient for each product of a factor in the mean (1, and its ramps) and a
# factor in the other axes (1, u, the ramps of u, and those of the bias).
SHAPE = (1 + RAMPS, 2 + 2 * RAMPS)
FACTORS, SIZE = sum(SHAPE), SHAPE[0] * SHAPE[1]
WIDTH = SIZE + TERMS  # Then come those of the noise trees' terms.
_LARGEST_U = 1536.0  # No two float64 differ by more. It makes u itself one long ramp.


def coefficients(
    of_others: np.ndarray, of_mean: np.ndarray | float = 0, of_noise: np.ndarray | float = 0
) -> np.ndarray:
    """An additive curve. `of_others` is for 1, u and perhaps the ramps after them."""
    curve = np.zeros(SHAPE)
    curve[0, : len(of_others)], curve[1:, 0] = of_others, of_mean
    return np.append(curve, np.broadcast_to(of_noise, TERMS))


class Factors(NamedTuple):
    """Each is `[factors, rows]`."""

    of_mean: np.ndarray
    others: np.ndarray
    noise: np.ndarray

    def values_of(self, curve: np.ndarray) -> np.ndarray:
        of_others = curve[:SIZE].reshape(SHAPE) @ self.others
        return np.sum(self.of_mean * of_others, axis=0) + curve[SIZE:] @ self.noise


class Basis(NamedTuple):
    floor: Annotated[Array, 1]  # All trees can agree and still be wrong, so no spread counts as 0.
    origin: Annotated[Array, 1]  # A typical mean.
    ramps: Annotated[Array, FACTORS, 4]  # Each factor before clipping, linear in the three axes.

    @classmethod
    def of_knots(
        cls, floor: float, origin: float, starts: np.ndarray, slopes: np.ndarray
    ) -> "Basis":
        """`starts` and `slopes` are `[3, RAMPS]`: for the mean less `origin`, u and the bias."""

        def of_axis(axis: int, start: np.ndarray, slope: np.ndarray) -> np.ndarray:
            rows = np.zeros((len(start), 4))
            rows[:, 0], rows[:, 1 + axis] = -(start + (axis == 1) * np.log(floor)) * slope, slope
            return rows

        one, u = [[1, 0, 0, 0]], of_axis(1, np.zeros(1), np.array([1 / _LARGEST_U]))
        mean, *others = map(of_axis, range(3), starts, slopes)
        # Scaled by 6, because relu6 clips in one op.
        return cls(
            np.array([floor]), np.array([origin]), 6 * np.vstack([one, mean, one, u, *others])
        )

    def factors(self, signals: Signals) -> tuple[Array, Array]:
        """`[SHAPE[0], rows]` and `[SHAPE[1], rows]`, in the units of `served`."""
        xp, spread = namespace_of(signals.mean), signals.spread + self.floor
        axes = [signals.mean - self.origin, xp.log(spread), signals.bias / xp.sqrt(spread)]
        clipped = xp.relu6(xp.matmul(self.ramps, xp.stack([xp.ones_like(spread), *axes])))
        return clipped[: SHAPE[0]], clipped[SHAPE[0] :]

    def plain_factors(self, signals: Signals) -> "Factors":
        """The same with 1, u and ramps from 0 to 1, as `coefficients` has them."""
        of_mean, others = (factor / 6 for factor in self.factors(signals))
        others[1] *= _LARGEST_U
        noise = np.zeros((TERMS, len(signals.mean))) if signals.noise is None else signals.noise
        return Factors(of_mean, others, noise)


def served(curves: np.ndarray) -> np.ndarray:
    """Turns `[curves, WIDTH]` coefficients of the plain factors into those of `products`."""
    units = np.full(SHAPE, 1 / 36)
    units[:, 1] *= _LARGEST_U
    return curves * np.append(units, np.ones(TERMS))


def products(factors: tuple[Array, Array]) -> Array:
    """`[SIZE, rows]`"""
    (of_mean, others), xp = factors, namespace_of(factors[0])
    return xp.reshape(of_mean[:, None] * others, [SIZE, xp.shape(others)[1]])


def values_of(curves: Array, products: Array, noise: Array | None) -> Array:
    """`[curves, rows]`, from served coefficients."""
    xp = namespace_of(products)
    values = xp.matmul(curves[:, :SIZE], products)
    return values if noise is None else values + xp.matmul(curves[:, SIZE:], noise)
