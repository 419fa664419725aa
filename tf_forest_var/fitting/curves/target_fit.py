"""Fits all that one target's quantiles are measured from: its mean, noise trees and scale."""

from typing import NamedTuple

import numpy as np

from forest_var.model import basis
from forest_var.model.curves import UNMEASURED, Curves
from forest_var.model.masses import Masses
from forest_var.model.noise_trees import TERMS
from forest_var.model.spread import OF_RESIDUALS
from tf_forest_var.fitting.curves import moment_fit
from tf_forest_var.fitting.curves.knots import basis_for
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport
from tf_forest_var.fitting.curves.smearing_fit import short_of_pole, smearing_of
from tf_forest_var.fitting.noise.booster import Boosted, boosted
from tf_forest_var.fitting.noise.inputs import Inputs
from tf_forest_var.fitting.noise.objective import ResidualShape
from tf_forest_var.fitting.noise.small_trees import Tree, sums
from tf_forest_var.fitting.residuals.evidence import ROWS_TO_FIT, Evidence, Residuals
from tf_forest_var.util import randomness

# The share of all errors that the largest 1% have: 3.6% if they are Gaussian, 5.6% if Laplace.
_HEAVY_TAILS = 0.06
_LEAST_KEPT = np.exp(-1)  # The share of a forest's trees for which a row is out of bag.


class TargetFit(NamedTuple):
    evidence: Evidence  # The rows that it was fitted on, with cross-fitted noise terms.
    to_rank: Evidence | None
    support: ScaledSupport
    noise_trees: list[Tree]
    # Without quantiles as yet: those that follow the mean, and any that keep to an anchor.
    forms: list[Curves]
    rounding: float  # How far a prediction can lie from a y that the model has exactly right.


def _with_terms(evidence: Evidence, scores: np.ndarray) -> Evidence:
    return evidence._replace(noise=np.pad(scores, [(0, 0), (0, TERMS - scores.shape[1])]))


def _mean(evidence: Evidence, origin: float, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the calibrated mean, and its residuals."""
    weights = moment_fit.fit_mean(evidence, origin, scale, evidence.row_weight)
    terms = [np.ones_like(scale), evidence.mean - origin, evidence.bias, *evidence.terms * scale]
    return weights, evidence.residual - weights @ terms


def _excess_errors(
    evidence: Evidence, residual: np.ndarray, variance: np.ndarray, bias_weight: float
) -> np.ndarray:
    """The part of each residual that the whole forest would not have."""
    shares = evidence.excess @ [1, bias_weight**2, 2 * bias_weight] / variance
    # Where a few trees are far out, the curves undo their noise, so it must not count in full.
    shares = np.minimum(shares, np.median(shares))
    return residual * (1 - np.sqrt(np.clip(1 - shares, _LEAST_KEPT, 1)))


def _noise_trees(
    inputs: Inputs,
    evidence: Evidence,
    axes: basis.Basis,
    support: ScaledSupport,
    residual: np.ndarray,
) -> Boosted:
    factors, masses = axes.plain_factors(evidence.signals), support.masses(evidence.y)
    # Not those of the spread, which would take the credit for a feature that it only hints at.
    signals = np.vstack([factors.of_mean[1:], factors.others[-basis.RAMPS :]])
    is_on_mass = evidence.y == masses[0] if len(masses) else None
    shape = ResidualShape.beyond(signals, residual, is_on_mass)
    folds = inputs.folds(evidence.row, evidence.group)
    return boosted(inputs.at(evidence.row), inputs.schema, shape, folds, shape.start.shape[1])


def fit_target(
    residuals: Residuals,
    target: int,
    support: ScaledSupport,
    precision: float,
    inputs: Inputs | None,
) -> TargetFit:
    """`precision` is the predictions' relative rounding error."""
    evidence = residuals.to_fit.take(column := (slice(None), target)).at_most(ROWS_TO_FIT)
    to_rank = residuals.to_rank and residuals.to_rank.take(column)
    errors = precision * abs(evidence.y)
    rounding = errors[abs(evidence.residual) <= errors].max(initial=0)
    least = max(1e-12 * np.mean(evidence.residual**2), rounding**2, 1e-100)
    # Where y is a lookup, a few trees are right far more often than all of them together.
    is_exact = np.mean((abs(evidence.residual) <= errors) & ~np.isin(evidence.y, support.values))
    is_lookup = residuals.resolution > 0 and is_exact > 0.1 and not len(support.masses(evidence.y))
    evidence = evidence._replace(bias=0 * evidence.bias) if is_lookup else evidence
    axes, weight = basis_for(evidence.signals, least), evidence.row_weight
    origin, scale = float(axes.origin[0]), np.sqrt(evidence.spread + axes.floor)
    of_mean, residual = _mean(evidence, origin, scale)

    found = inputs and _noise_trees(inputs, evidence, axes, support, residual / scale)
    if inputs and found and found.trees:
        evidence = _with_terms(evidence, found.scores)
        # Any drift is taken out first, or the trees' terms would get a part of it.
        drift = of_mean[0] + of_mean[1] * (evidence.mean - origin)
        more, residual = _mean(evidence._replace(y=evidence.y - drift), origin, scale)
        of_mean = np.append(of_mean[:2] + more[:2], more[2:])
        if to_rank:
            to_rank = _with_terms(to_rank, sums(found.trees, inputs.schema, inputs.at(to_rank.row)))

    factors = axes.plain_factors(evidence.signals)
    log_variance = moment_fit.fit_log_variance(factors, residual**2 + least, weight)
    if evidence.excess.any() and not is_lookup:
        variance = np.exp(factors.values_of(log_variance))
        excess = _excess_errors(evidence, residual, variance, of_mean[2])
        # The predictions move, so that y keeps its ties.
        evidence, residual = evidence._replace(mean=evidence.mean + excess), residual - excess
        log_variance = moment_fit.fit_log_variance(factors, residual**2 + least, weight)
    variance = np.exp(factors.values_of(log_variance))
    smearing = smearing_of(residual / np.sqrt(variance), evidence.y)
    if support.has_pole:
        centre = evidence.y - residual
        smearing = short_of_pole(
            smearing, support.transform, support.own, centre, variance, evidence.y
        )

    if is_lookup:  # So no quantile may be sharper than those few trees can tell.
        blur = 1.5 * residuals.resolution * scale * randomness.generator().normal(size=len(scale))
        evidence = evidence._replace(y=np.clip(evidence.y + blur, support.low, support.high))

    def form(anchor: float | None, growth: float, log_scale: np.ndarray) -> Curves:
        return Curves(
            axes,
            support.own,
            smearing,
            Masses.none(),
            of_residuals=np.array([float(residuals.kind is OF_RESIDUALS)]),
            offset=of_mean[:1],
            slope=of_mean[1:2],
            bias_weight=of_mean[2:3],
            noise_weights=of_mean[None, 3:],
            correlation=np.array([UNMEASURED]),
            follows_mean=np.array([float(anchor is None)]),
            anchor=np.array([anchor or 0.0]),
            growth=np.array([growth]),
            main=basis.served(np.stack([log_variance, log_scale, *np.zeros((2, basis.WIDTH))])),
            of_levels=np.empty((0, basis.WIDTH)),
        )

    forms = [form(None, 0.0, moment_fit.usual_log_variance(np.log(axes.floor[0])) / 2)]
    sizes = np.sort(abs(residual))
    if sizes[-1 - len(sizes) // 100 :].sum() > _HEAVY_TAILS * sizes.sum():
        forms.append(form(*moment_fit.fit_anchored_scale(evidence, support, factors, weight)))
    return TargetFit(evidence, to_rank, support, found.trees if found else [], forms, rounding)
