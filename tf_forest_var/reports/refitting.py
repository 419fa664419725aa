"""Splits an estimator's expected squared error by fitting it again and again."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from forest_var import checks
from forest_var.inputs.columns import as_numbers
from forest_var.inputs.encoding import Encoder
from forest_var.model.moments import Moments, ratio
from forest_var.trees.ensemble import Ensemble
from forest_var.types import Features, Values
from tf_forest_var.data.rows import read_targets
from tf_forest_var.data.tables import concatenate, num_rows, take
from tf_forest_var.fitting.walker import walker_of
from tf_forest_var.reports.decomposition import Decomposition
from tf_forest_var.sources import import_model
from tf_forest_var.util.progress import Verbose, check_verbose, progress_bar

_TEST_ROWS = 10_000
Pair = tuple[Features, Values]


class _Trial(NamedTuple):
    x: Features
    y: Values
    unseen: np.ndarray | None  # The test rows that this fit has not seen, if not all.


class _Prediction(NamedTuple):
    mean: np.ndarray
    between: np.ndarray | None  # The trees' variance, with divisor B.
    trees: int


def _fresh_test_set(trials: Iterator[_Trial]) -> Pair:
    first = next(trials)
    more = itertools.islice(trials, (_TEST_ROWS - 1) // num_rows(first.x))
    x, y, _ = zip(first, *more, strict=True)
    return concatenate(x), concatenate(y)


def _checked(name: str, values: Values, shape: tuple[int, ...]) -> np.ndarray:
    array = as_numbers(name, values, np.float64)
    if array.shape != shape and (shape[1] > 1 or array.shape != shape[:1]):
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}.")
    return array.reshape(shape)


def _forest_of(model: object) -> Ensemble | None:
    try:
        ensemble = import_model(model).ensemble()
    except (TypeError, ValueError):  # Any estimator will do; only forests show their trees.
        return None
    return ensemble if ensemble.has_variances and ensemble.aggregation.is_one_forest else None


def _predict(model: object, x: Features, shape: tuple[int, ...]) -> _Prediction:
    if forest := _forest_of(model):
        sums = (walker := walker_of(forest)).own_sums(Encoder(forest)(x))
        mean, between = (
            _checked("The model's prediction", v, shape) for v in (sums.mean, sums.between_variance)
        )
        return _Prediction(mean, between, walker.num_trees)
    if isinstance(model, list | tuple) and model:
        members = np.stack([_predict(member, x, shape).mean for member in model])
        return _Prediction(members.mean(axis=0), members.var(axis=0), len(model))
    predict = getattr(model, "predict", model)
    if not callable(predict):
        raise TypeError(f"fit must return a model with predict, or a function, got {model!r}.")
    return _Prediction(_checked("The model's prediction", predict(x), shape), None, 1)


def _resamples(
    x: Features, y: Values, is_test_set: bool, rng: np.random.Generator
) -> Iterator[_Trial]:
    rows = num_rows(x)
    while True:
        drawn = rng.integers(rows, size=rows)
        unseen = np.bincount(drawn, minlength=rows) == 0
        yield _Trial(take(x, drawn), take(y, drawn), unseen if is_test_set else None)


def _pair(name: str, value: object) -> Pair:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (x, y), got {type(value).__name__}.")
    if not len(read_targets(value[1], num_rows(value[0]))):
        raise ValueError(f"{name} has no rows.")
    return value[0], value[1]


class _Fits:
    """What the fits so far have predicted for each test row."""

    def __init__(self, first: _Prediction) -> None:
        self.trees = first.trees
        self.moments = Moments(np.zeros(len(first.mean)), *np.zeros((2, *first.mean.shape)))
        self.between = np.zeros(first.mean.shape)  # Summed over the fits.

    def add(self, prediction: _Prediction, unseen: np.ndarray | None) -> None:
        count = np.ones(len(self.between)) if unseen is None else unseen.astype(float)
        one_fit = Moments(count, prediction.mean * count[:, None], np.zeros_like(self.between))
        self.moments = self.moments.merged(one_fit)
        if prediction.trees != self.trees:
            self.trees = 1
        elif prediction.between is not None:
            self.between += count[:, None] * prediction.between


def _split(totals: _Fits, y: np.ndarray, truth: np.ndarray | None, fits: int) -> Decomposition:
    known = totals.moments.count >= 2
    if not known.any():
        raise ValueError(
            f"No row was left out of two of the {fits} fits, so the variance cannot be estimated. "
            "Pass a larger repeats=, or test rows as test=."
        )
    moments = totals.moments[known]
    count, mean, deviations = moments.count[:, None], moments.mean, moments.deviations
    error = np.mean((mean - y[known]) ** 2 + deviations / count)
    variance = np.mean(deviations / (count - 1))

    bias_squared = noise = None
    if truth is not None:
        # The mean of the fits is itself off by variance / count, which is not bias.
        bias_squared = np.mean((mean - truth[known]) ** 2 - deviations / (count - 1) / count)
        noise = error - variance - bias_squared
    terms = Decomposition(error, variance, error - variance, bias_squared, noise, fits)
    if (trees := totals.trees) > 1:
        # Within one forest, trees vary by (1 − ρ)v; the forest itself by ρv + (1 − ρ)v / B.
        own = np.mean(totals.between[known] / count) * trees / (trees - 1)
        shared = np.maximum(variance - own / trees, 0)
        v, rho = float(shared + own), float(ratio(shared, shared + own))
        return dataclasses.replace(terms, tree_variance=v, tree_correlation=rho, num_trees=trees)
    return terms


def decompose(
    fit: Callable[[Features, Values], object],
    data: Callable[[np.random.Generator], Pair] | Pair,
    *,
    test: Pair | None = None,
    truth: Callable[[Features], Values] | None = None,
    repeats: int = 30,
    seed: int = 0,
    verbose: Verbose = "auto",
) -> Decomposition:
    """Splits the expected squared error of `fit` into bias², variance and noise.

    Args:
        fit: `fit(x, y)` trains and returns a model with `predict`, a function of `x`, or a list
            of such, which is an ensemble that averages them. Do not fix its seed: trees with the
            same seed in every fit would seem more alike than they are.
        data: `data(rng)`, which draws a fresh training set `(x, y)` with a NumPy generator. Or a
            table `(x, y)`, which is resampled with replacement.
        test: The `(x, y)` on which errors are measured. By default, fresh draws of 10,000 rows
            or more in all, or the rows of the table that each fit did not see.
        truth: `truth(x)` is the expected y. Without it, bias² and noise cannot be told apart.
        repeats: The number of fits.
        seed: For the draws.
        verbose: 1 shows a progress bar, and "auto" does so on a terminal.

    Returns:
        A report that prints as a table, and has a `plot` method.

    Example:
        >>> tfv.decompose(lambda x, y: RandomForestRegressor().fit(x, y), (x, y)).variance
    """
    for name, function in (("fit", fit), ("truth", truth or fit)):
        if not callable(function):
            raise TypeError(f"{name} must be a function, got {function!r}.")
    repeats = checks.whole_number("repeats", repeats, at_least=2)
    rng = np.random.default_rng(checks.whole_number("seed", seed, at_least=0))
    check_verbose(verbose)

    if callable(data):
        trials: Iterator[_Trial] = (
            _Trial(*_pair("data(rng)", data(rng)), None) for _ in itertools.count()
        )
        test = _fresh_test_set(trials) if test is None else test
    else:
        trials = _resamples(*_pair("data", data), test is None, rng)
        test = data if test is None else test
    x, y = _pair("test", test)
    y = read_targets(y, num_rows(x))
    expected = None if truth is None else _checked("truth(x)", truth(x), y.shape)

    totals = None
    with progress_bar("Fits", repeats, "fit", verbose) as bar:
        for trial in itertools.islice(trials, repeats):
            prediction = _predict(fit(trial.x, trial.y), x, y.shape)
            totals = totals or _Fits(prediction)
            totals.add(prediction, trial.unseen)
            bar.update()
    assert totals is not None
    return _split(totals, y, expected, repeats)
