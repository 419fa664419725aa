"""What noise trees learn of the standardised residuals.

The loss is that of a Laplace distribution with a centre, and with the scales exp(size ∓ skew)
below and above it. Beyond three scales it grows only logarithmically, so no outlier decides. If
one value of y is common, the logistic loss of meeting it is a second one.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from forest_var.model.noise_trees import CENTRE, MASS, SIZE, SKEW, WIDTH

_REACH = 3.0
_LEAST_SIZE = 0.05  # Residuals of exactly 0 would otherwise pull the size down without limit.
_PENALTY = 100.0  # On the weights of the signals, in rows.


class ResidualShape(NamedTuple):
    residual: np.ndarray
    is_on_mass: np.ndarray | None
    start: np.ndarray  # [rows, values]: the scores before any tree. `MASS` is there only if needed.

    @classmethod
    def beyond(
        cls, signals: np.ndarray, residual: np.ndarray, is_on_mass: np.ndarray | None
    ) -> "ResidualShape":
        """Starts from what is linear in `[signals, rows]`, which the curves find without trees."""
        residual = residual - np.median(residual)
        residual /= 1.2 * np.median(abs(residual)) + 0.1 * np.mean(abs(residual)) + 1e-100
        design = np.vstack([np.ones(len(residual)), signals]).T
        weights = np.zeros((1 + len(signals), MASS if is_on_mass is None else WIDTH))
        if is_on_mass is not None:
            weights[0, MASS] = scipy.special.logit(is_on_mass.mean())
        penalty = _PENALTY * np.diag(np.arange(len(weights)) > 0)
        inverse = np.linalg.inv(design.T @ design + penalty)
        for _ in range(6):
            steps = cls(residual, is_on_mass, design @ weights).steps(np.zeros(1))
            weights += 0.7 * inverse @ (design.T @ steps - penalty @ weights)
        return cls(residual, is_on_mass, design @ weights)

    def on(self, rows: np.ndarray) -> "ResidualShape":
        is_on_mass = None if self.is_on_mass is None else self.is_on_mass[rows]
        return ResidualShape(self.residual[rows], is_on_mass, self.start[rows])

    def _errors(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's sign, its size in scales, and the logarithm of its scale."""
        errors = self.residual - scores[:, CENTRE]
        log_scale = scores[:, SIZE] + (sign := np.sign(errors)) * scores[:, SKEW]
        return sign, np.maximum(abs(errors), _LEAST_SIZE) * np.exp(-log_scale), log_scale

    def steps(self, scores: np.ndarray) -> np.ndarray:
        sign, size, _ = self._errors(scores := scores + self.start)
        steps = np.zeros_like(scores)
        steps[:, CENTRE] = 1.2 * sign * np.minimum(2 * size, 1) * np.exp(scores[:, SIZE])
        steps[:, SIZE] = excess = np.minimum(size, _REACH) - 1
        steps[:, SKEW] = sign * excess
        if self.is_on_mass is not None:
            steps[:, MASS] = 4 * (self.is_on_mass - scipy.special.expit(scores[:, MASS]))
        return steps

    def losses(self, scores: np.ndarray) -> np.ndarray:
        _, size, log_scale = self._errors(scores := scores + self.start)
        losses = (
            log_scale + np.minimum(size, _REACH) + _REACH * np.log(np.maximum(size / _REACH, 1))
        )
        if self.is_on_mass is None:
            return np.array([losses.mean()])
        of_mass = np.logaddexp(0, scores[:, MASS]) - self.is_on_mass * scores[:, MASS]
        return np.array([losses.mean(), of_mass.mean()])

    def settled(self, steps: np.ndarray) -> np.ndarray:
        return np.where(np.arange(steps.shape[1]) == SIZE, np.log1p(steps.clip(-0.9)), steps)
