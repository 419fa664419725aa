"""Splits an estimator's expected squared error by fitting it again and again."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_forest_var import checks
from tf_forest_var.host_columns import as_numbers
from tf_forest_var.imported import import_forest
from tf_forest_var.moments import paired, ratio
from tf_forest_var.progress import check_verbose, progress_bar
from tf_forest_var.reports.decomposition import Decomposition
from tf_forest_var.routing import ForestRouting
from tf_forest_var.rows import read_targets

_TEST_ROWS = 10_000


class _Trial(NamedTuple):
    x: Any
    y: Any
    judged: np.ndarray | None  # The test rows that this fit has not seen, if not all.


class _Prediction(NamedTuple):
    mean: np.ndarray
    between: np.ndarray | None  # The trees' variance, with divisor B.
    trees: int


def _num_rows(x: Any) -> int:
    return np.shape(next(iter(x.values())) if isinstance(x, Mapping) else x)[0]


def _take(x: Any, rows: np.ndarray) -> Any:
    if isinstance(x, Mapping):
        return {name: _take(column, rows) for name, column in x.items()}
    if scipy.sparse.issparse(x):
        return x.tocsr()[rows]
    return x.iloc[rows] if hasattr(x, "iloc") else np.asarray(x)[rows]


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts)
    return (
        pd.concat(parts, ignore_index=True) if hasattr(parts[0], "iloc") else np.concatenate(parts)
    )


def _fresh_test_set(trials: Iterator[_Trial]) -> tuple[Any, Any]:
    first = next(trials)
    more = itertools.islice(trials, (_TEST_ROWS - 1) // _num_rows(first.x))
    x, y, _ = zip(first, *more, strict=True)
    return _concatenate(x), _concatenate(y)


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = as_numbers(name, values, np.float64)
    if array.shape != shape and (shape[1] > 1 or array.shape != shape[:1]):
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}.")
    return array.reshape(shape)


def _routing_of(model: Any) -> ForestRouting | None:
    try:
        return import_forest(model, None).routing
    except (TypeError, ValueError):  # Any estimator will do; only forests show their trees.
        return None


def _predict(model: Any, x: Any, shape: tuple[int, ...]) -> _Prediction:
    if routing := _routing_of(model):
        table = paired(routing.leaf_values, routing.leaf_values)
        targets = routing.leaf_values.shape[1]
        summary = routing.summarise(routing.encode(x), table, targets, tf.float64)
        mean, between = (
            _checked("The model's prediction", values, shape)
            for values in (summary.mean, summary.between_variance)
        )
        return _Prediction(mean, between, routing.num_trees)
    if isinstance(model, list | tuple) and model:
        members = np.stack([_predict(member, x, shape).mean for member in model])
        return _Prediction(members.mean(axis=0), members.var(axis=0), len(model))
    predict = getattr(model, "predict", model)
    if not callable(predict):
        raise TypeError(f"fit must return a model with predict, or a function, got {model!r}.")
    return _Prediction(_checked("The model's prediction", predict(x), shape), None, 1)


def _resamples(x: Any, y: Any, is_test_set: bool, rng: np.random.Generator) -> Iterator[_Trial]:
    rows = _num_rows(x)
    while True:
        drawn = rng.integers(rows, size=rows)
        unseen = np.bincount(drawn, minlength=rows) == 0
        yield _Trial(_take(x, drawn), _take(y, drawn), unseen if is_test_set else None)


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (x, y), got {type(value).__name__}.")
    if not len(read_targets(value[1], _num_rows(value[0]))):
        raise ValueError(f"{name} has no rows.")
    return value[0], value[1]


class _Totals:
    """Sums over the fits for each test row, about the first fit's prediction."""

    def __init__(self, first: _Prediction) -> None:
        self.pivot, self.trees = first.mean, first.trees
        self.count, self.sum, self.squares, self.between = np.zeros((4, *first.mean.shape))

    def add(self, prediction: _Prediction, judged: np.ndarray | None) -> None:
        weight = 1.0 if judged is None else judged[:, None]
        shift = prediction.mean - self.pivot
        self.count += weight
        self.sum += weight * shift
        self.squares += weight * shift**2
        if prediction.trees != self.trees:
            self.trees = 1
        elif prediction.between is not None:
            self.between += weight * prediction.between


def _split(totals: _Totals, y: np.ndarray, truth: np.ndarray | None, fits: int) -> Decomposition:
    known = totals.count >= 2
    if not known.any():
        raise ValueError(f"No row was left out of two of the {fits} fits. Raise repeats.")
    count = totals.count[known]
    shift = totals.sum[known] / count
    mean = totals.pivot[known] + shift
    deviations = np.maximum(totals.squares[known] - count * shift**2, 0)
    error = np.mean((mean - y[known]) ** 2 + deviations / count)
    variance = np.mean(deviations / (count - 1))

    bias_squared = noise = None
    if truth is not None:
        # The mean of the fits is itself off by variance / count, which is not bias.
        bias_squared = np.mean((mean - truth[known]) ** 2 - deviations / (count - 1) / count)
        noise = error - variance - bias_squared
    ensemble: dict[str, Any] = {}
    if (trees := totals.trees) > 1:
        # Within one forest, trees vary by (1 − ρ)v; the forest itself by ρv + (1 − ρ)v / B.
        own = np.mean(totals.between[known] / count) * trees / (trees - 1)
        shared = np.maximum(variance - own / trees, 0)
        ensemble = {
            "tree_variance": float(shared + own),
            "tree_correlation": float(ratio(shared, shared + own)),
            "num_trees": trees,
        }
    return Decomposition(error, variance, error - variance, bias_squared, noise, fits, **ensemble)


def decompose(
    fit: Callable[[Any, Any], Any],
    data: Any,
    *,
    test: Any = None,
    truth: Callable[[Any], Any] | None = None,
    repeats: int = 30,
    seed: int = 0,
    verbose: Any = "auto",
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
    y = read_targets(y, _num_rows(x))
    expected = None if truth is None else _checked("truth(x)", truth(x), y.shape)

    totals = None
    with progress_bar("Fits", repeats, "fit", verbose) as bar:
        for trial in itertools.islice(trials, repeats):
            prediction = _predict(fit(trial.x, trial.y), x, y.shape)
            totals = totals or _Totals(prediction)
            totals.add(prediction, trial.judged)
            bar.update()
    assert totals is not None
    return _split(totals, y, expected, repeats)
