"""Fits one target's quantile curves, moves them to their conformal ranks, and adds the rest."""

import numpy as np
import scipy.special

from forest_var.model import basis
from forest_var.model.curves import Curves
from forest_var.model.levels import QuantileFunction, coordinate
from forest_var.model.noise_trees import BY_LOWER, TERMS
from tf_forest_var.fitting.curves.correlation import group_correlation
from tf_forest_var.fitting.curves.level_grid import Levels, rows_for_coverage
from tf_forest_var.fitting.curves.mass_fit import fit_masses
from tf_forest_var.fitting.curves.quantile_fit import fit_quantiles, pinball_loss
from tf_forest_var.fitting.curves.ranks import Ranks
from tf_forest_var.fitting.curves.scaled_support import ScaledSupport
from tf_forest_var.fitting.curves.target_fit import TargetFit
from tf_forest_var.fitting.noise.inputs import Inputs
from tf_forest_var.fitting.noise.small_trees import Tree, sums
from tf_forest_var.fitting.residuals.evidence import Evidence

_ROWS_TO_CHOOSE_ON = 1 << 13
_LEVELS_TO_CHOOSE_ON = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def _quantiles(
    form: Curves, support: ScaledSupport, evidence: Evidence, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As from `fit_quantiles`."""
    frame, factors = form.frame(evidence.signals), form.basis.plain_factors(evidence.signals)
    with np.errstate(over="ignore"):
        z, floor, cap = (
            (v - frame.location) / frame.scale for v in (evidence.y, support.low, support.high)
        )
    return fit_quantiles(factors, z, floor, cap, levels, evidence.group, evidence.row_weight)


def _worst_miscalibration(gap: np.ndarray, mean: np.ndarray) -> float:
    """How far beyond chance any level is from its share of y, in any fifth of the mean."""
    worst, levels = 0.0, _LEVELS_TO_CHOOSE_ON
    for part in filter(np.size, np.array_split(gap[:, np.argsort(mean)], 5, axis=1)):
        errors = np.maximum(np.mean(part < 0, axis=1) - levels, levels - np.mean(part <= 0, axis=1))
        worst = max(worst, errors.max() - 2 / np.sqrt(part.shape[1]))
    return worst


def _better_form(fit: TargetFit) -> Curves:
    evidence, levels = fit.evidence.at_most(_ROWS_TO_CHOOSE_ON), _LEVELS_TO_CHOOSE_ON

    def loss(form: Curves) -> float:
        fitted, without_own_group = _quantiles(form, fit.support, evidence, levels)
        ranks = Ranks.of(form, fitted, fit.support, evidence, without_own_group)
        gap = evidence.y - fit.support.rounded(ranks.curves)
        # Where y spans many magnitudes, the loss hardly sees how the small rows fare.
        penalty = 1 + _worst_miscalibration(gap, evidence.mean) / 2
        return np.mean(pinball_loss(gap, levels[:, None])) * penalty

    return min(fit.forms, key=loss) if fit.forms[1:] else fit.forms[0]


def _function(ranks: Ranks, levels: Levels) -> QuantileFunction:
    ends = np.sort(ranks.curves[levels.ends], axis=0)
    return QuantileFunction.through(levels.served, ranks.curves, np.array(levels.coverage), ends)


def _with_segments(evidence: Evidence, inputs: Inputs, trees: list[Tree]) -> Evidence:
    shifts = sums(trees, inputs.schema, inputs.at(evidence.row))[:, : TERMS - BY_LOWER]
    return evidence._replace(noise=np.c_[evidence.terms[:BY_LOWER].T, shifts])


def fit_distribution(
    fit: TargetFit, levels: Levels, inputs: Inputs | None, has_groups: bool
) -> tuple[Curves, list[Tree]]:
    """Also returns a tree for each column of `by`.

    Without rows to rank, the fitted rows serve, each against curves that it had no part in.
    """
    form, support, ends, trees = _better_form(fit), fit.support, levels.ends, []
    knots, wanted = coordinate(levels.grid), coordinate(levels.served)
    blend = np.stack([np.interp(wanted, knots, one) for one in np.eye(len(knots))], axis=1)
    of_levels, changes = (blend @ v for v in _quantiles(form, support, fit.evidence, levels.grid))

    def ranks(evidence: Evidence, is_held_out: bool) -> Ranks:
        return Ranks.of(form, of_levels, support, evidence, None if is_held_out else changes)

    # The rows that were fitted, and then any that were held out. The last set the ranks.
    parts = [fit.evidence, *filter(None, [fit.to_rank])]
    ranked = ranks(parts[-1], bool(fit.to_rank))
    of_levels[:, 0] += ranked.shifts(levels.served)
    if inputs and inputs.by:
        columns = inputs.segments(parts[-1].row, rows_for_coverage(levels.coverage))
        ranked = ranks(parts[-1], bool(fit.to_rank))
        at_ends = ranked._replace(curves=ranked.curves[ends])
        trees = at_ends.trees_of_segments(levels.served[ends], columns)
        scores = scipy.special.ndtri(levels.served)
        upper = np.interp(scores, scores[ends], [0, 1])
        of_levels[:, basis.SIZE + BY_LOWER :] = np.c_[1 - upper, upper]
        parts = [_with_segments(part, inputs, trees) for part in parts]
    # An interval is closed, so each curve moves outward by more than any rounding error.
    margin = 1e-10 * abs(of_levels).sum(axis=1) + fit.rounding / ranked.scale.min()
    of_levels[:, 0] += np.sign(levels.served - 0.5) * margin
    served = basis.served(of_levels)
    curves = form._replace(main=np.vstack([form.main[:2], served[ends]]), of_levels=served)

    if len(support.masses(parts[0].y)):
        factors = form.basis.plain_factors(parts[0].signals)
        function = _function(ranks(parts[0], False), levels)
        curves = curves._replace(masses=fit_masses(support, parts[0], factors, function))
    if has_groups:
        final = map(ranks, parts, (False, True))
        below, at_most = np.concatenate([_function(r, levels).cdf(r.cells.T) for r in final]).T
        groups = np.concatenate([part.group for part in parts])
        curves = curves._replace(correlation=np.array([group_correlation(below, at_most, groups)]))
    return curves, trees
