"""Fits one target's curves, and moves each to its conformal rank."""

from typing import NamedTuple

import numpy as np

from forest_var.model import basis
from forest_var.model.curves import Curves
from forest_var.model.levels import coordinate, interval_levels
from forest_var.model.spread import OF_RESIDUALS
from forest_var.trees.target_transform import FAR
from tf_forest_var.fitting.curves.knots import basis_for
from tf_forest_var.fitting.curves.moment_fit import (
    fit_anchored_scale,
    fit_log_variance,
    fit_mean,
)
from tf_forest_var.fitting.curves.quantile_fit import fit_quantiles, pinball_loss
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport
from tf_forest_var.fitting.curves.smearing_fit import short_of_pole, smearing_of
from tf_forest_var.fitting.residuals.evidence import ROWS_TO_FIT, Evidence, Residuals
from tf_forest_var.util import randomness

_ROWS_TO_CHOOSE_ON = 1 << 13
_TAILS = 0.39  # From the median. Nearer to it, smaller errors can move a quantile either way.
_LEVELS_TO_CHOOSE_ON = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


class _Form(NamedTuple):
    follows_mean: bool  # See `Curves`.
    # Fits a discrete y with noise added, which makes its quantiles smooth (Machado, Santos Silva).
    is_jittered: bool


def _at_most(evidence: Evidence, rows: int) -> Evidence:
    return evidence.take(np.sort(randomness.generator().permutation(len(evidence.y))[:rows]))


def _row_weight(evidence: Evidence) -> float:
    return evidence.effective_rows() / len(evidence.y)


def _worst_miscalibration(gap: np.ndarray, mean: np.ndarray) -> float:
    """How far beyond chance any level is from its share of y, in any fifth of the mean."""
    worst, levels = 0.0, _LEVELS_TO_CHOOSE_ON
    for part in filter(np.size, np.array_split(gap[:, np.argsort(mean)], 5, axis=1)):
        errors = np.maximum(np.mean(part < 0, axis=1) - levels, levels - np.mean(part <= 0, axis=1))
        worst = max(worst, errors.max() - 2 / np.sqrt(part.shape[1]))
    return worst


class TargetFit:
    """The calibrated mean and variance of one target, ready to have quantiles fitted."""

    def __init__(
        self, residuals: Residuals, target: int, support: ScaledSupport, precision: float
    ) -> None:
        """`precision` is the predictions' relative rounding error."""
        column, resolution = (slice(None), target), residuals.resolution
        self._evidence = evidence = _at_most(residuals.to_fit.take(column), ROWS_TO_FIT)
        self._to_rank = residuals.to_rank and residuals.to_rank.take(column)
        self._in_sample = residuals.in_sample and residuals.in_sample.take(column)
        self._of_residuals = residuals.kind is OF_RESIDUALS
        self._support = support
        errors = precision * abs(evidence.y)
        # How far a prediction can lie from a y that the model has exactly right.
        self._rounding = errors[abs(evidence.residual) <= errors].max(initial=0)
        least = max(1e-12 * np.mean(evidence.residual**2), self._rounding**2, 1e-100)
        # Where y is a lookup, a few trees are right far more often than all of them together.
        is_exact = (abs(evidence.residual) <= errors) & ~np.isin(evidence.y, support.values)
        is_lookup = resolution > 0 and is_exact.mean() > 0.1
        if is_lookup:
            evidence = evidence._replace(bias=np.zeros_like(evidence.bias))
        self._basis = basis_for(evidence.signals, least)
        scale = np.sqrt(evidence.spread + self._basis.floor)
        origin = float(self._basis.origin[0])
        self._of_mean = fit_mean(evidence, origin, scale, _row_weight(evidence))
        terms = [np.ones_like(scale), evidence.mean - origin, evidence.bias]
        residual = evidence.residual - self._of_mean @ terms
        factors = self._basis.plain_factors(evidence.signals)
        self._log_variance = fit_log_variance(factors, residual**2 + least, _row_weight(evidence))
        log_variance = np.einsum("ir,ij,jr->r", factors[0], self._log_variance, factors[1])
        self._smearing = smearing_of(residual * np.exp(-log_variance / 2), evidence.y)
        if support.has_pole:
            centre, variance = evidence.y - residual, np.exp(log_variance)
            self._smearing = short_of_pole(
                self._smearing, support.transform, support.own, centre, variance, evidence.y
            )
        self._anchored = fit_anchored_scale(evidence, support, factors, _row_weight(evidence))
        if is_lookup:
            # So no quantile may be sharper than those few trees can tell.
            noise = 1.5 * resolution * scale * randomness.generator().normal(size=len(scale))
            self._evidence = evidence._replace(
                y=np.clip(evidence.y + noise, support.low, support.high)
            )

    def _curves(self, follows_mean: bool, of_levels: np.ndarray, ends: list[int]) -> Curves:
        log_deviation = basis.coefficients(np.array([np.log(self._basis.floor[0]), 1]) / 2)
        anchor, growth, log_size = self._anchored
        log_scale = log_deviation if follows_mean else log_size
        return Curves(
            self._basis,
            self._support.own,
            self._smearing,
            of_residuals=np.array([float(self._of_residuals)]),
            offset=self._of_mean[:1],
            slope=self._of_mean[1:2],
            bias_weight=self._of_mean[2:],
            follows_mean=np.array([float(follows_mean)]),
            anchor=np.array([anchor]),
            growth=np.array([0.0 if follows_mean else growth]),
            main=basis.served(np.stack([self._log_variance, log_scale, *of_levels[ends]])),
            of_levels=basis.served(of_levels),
        )

    def _fit(
        self, evidence: Evidence, form: _Form, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        none = np.zeros((1, *basis.SHAPE))
        frame = self._curves(form.follows_mean, none, [0, 0]).frame(evidence.signals)
        values = evidence.y, self._support.low, self._support.high
        if form.is_jittered:
            values = self._support.spread_out(evidence.y), -FAR, FAR
        with np.errstate(over="ignore"):
            z, floor, cap = ((v - frame.location) / frame.scale for v in values)
        return fit_quantiles(
            self._basis.plain_factors(evidence.signals),
            z,
            floor,
            cap,
            levels,
            evidence.group,
            _row_weight(evidence),
        )

    def _loss(self, form: _Form) -> float:
        evidence, levels = _at_most(self._evidence, _ROWS_TO_CHOOSE_ON), _LEVELS_TO_CHOOSE_ON
        fitted, without_own_group = self._fit(evidence, form, levels)
        curves = self._curves(form.follows_mean, fitted, [0, -1])
        frame = curves.frame(evidence.signals)
        quantiles = self._support.rounded(curves.at_levels(frame) + frame.scale * without_own_group)
        gap = evidence.y - quantiles
        loss = np.mean(pinball_loss(gap, levels[:, None]))
        # Where y spans many magnitudes, the loss hardly sees how the small rows fare.
        return loss * (1 + _worst_miscalibration(gap, evidence.mean) / 2)

    def curves(self, grid: np.ndarray, levels: np.ndarray, coverage: float) -> Curves:
        """Fits at the levels of `grid`, and interpolates from there to `levels`.

        Without rows to rank, the fitted rows serve, each against curves that it had no part in.
        """
        to_rank = self._to_rank
        jitters = [False, True] if self._support.is_discrete(self._evidence.y) else [False]
        form = min((_Form(f, j) for j in jitters for f in (True, False)), key=self._loss)
        fitted, without_own_group = self._fit(self._evidence, form, grid)
        knots, wanted = coordinate(grid), coordinate(levels)
        blend = np.stack([np.interp(wanted, knots, one) for one in np.eye(len(grid))], axis=1)
        of_levels = np.tensordot(blend, fitted, 1)

        ends = np.searchsorted(levels, interval_levels(coverage)).tolist()
        curves = self._curves(form.follows_mean, of_levels, ends)
        changes = np.zeros(1) if to_rank else blend @ without_own_group
        of_levels[:, 0, 0] += _conformal_shifts(
            curves, self._support, levels, to_rank or self._evidence, changes, bool(to_rank)
        )
        if self._in_sample:
            # Rows that share their leaves share the model's error there, which differs from each
            # fold's. New rows are missed at least as often as the model's own, so those bound it.
            curves = self._curves(form.follows_mean, of_levels, ends)
            shifts = _conformal_shifts(curves, self._support, levels, self._in_sample, np.zeros(1))
            is_outward = shifts * (levels - 0.5) > 0
            of_levels[:, 0, 0] += shifts * (is_outward & (abs(levels - 0.5) > _TAILS))
        # An interval is closed, so each curve moves outward by more than any rounding error.
        least_scale = curves.frame(self._evidence.signals).scale.min()
        margin = 1e-10 * abs(of_levels).sum(axis=(1, 2)) + self._rounding / least_scale
        of_levels[:, 0, 0] += np.sign(levels - 0.5) * margin
        return self._curves(form.follows_mean, of_levels, ends)


def _conformal_shifts(
    curves: Curves,
    support: ScaledSupport,
    levels: np.ndarray,
    evidence: Evidence,
    changes: np.ndarray,
    is_guaranteed: bool = False,
) -> np.ndarray:
    """The least shifts with which a new y passes each curve no more often than its level says.

    Where y has ties, a range of shifts is right: those with P(y < q) ≤ level ≤ P(y ≤ q). A
    guarantee takes a whole rank. Without one, rounding the rank outward would only waste width.
    """
    frame, rows = curves.frame(evidence.signals), len(evidence.y)
    scale, (least, greatest) = frame.scale, support.cells_of(evidence.y)
    worth, shifts = evidence.effective_rows(), []
    for level, curve in zip(levels, curves.at_levels(frame) + scale * changes, strict=True):
        # For independent rows this is the usual rank, ⌊(n + 1) · level⌋ − 1.
        beyond = max(0, rows * ((worth + 1) * min(level, 1 - level) - 1) / worth + 1e-9)
        beyond = int(beyond) if is_guaranteed else beyond
        rank = beyond if level < 0.5 else rows - 1 - beyond
        with np.errstate(over="ignore"):
            scores = ((np.stack([least, greatest]) - curve) / scale).clip(-FAR, FAR)
        below, above = int(rank), min(int(rank) + 1, rows - 1)
        first, second = np.partition(scores, [below, above])[:, [below, above]].T
        low, high = first + (rank - below) * (second - first)
        # Clear of the edges of a cell, where rounding could go either way.
        inset = min(
            (high - low) / 2, 1e-6 * (abs(np.clip(0, low, high)) + np.ptp(curve) / scale.max())
        )
        shifts.append(np.clip(0, low + inset, high - inset))
    return np.array(shifts)
