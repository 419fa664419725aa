"""Whether coverage depends on the features, and where it is worst."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from forest_var.trees.schema import CATEGORY_BASE, Schema
from tf_forest_var.fitting.noise.booster import cross_fitted
from tf_forest_var.fitting.residuals.folds import DEFAULT_FOLDS, fold_numbers

_MOST_ROWS, _MOST_CELLS = 1 << 16, 1 << 24
_RANGES, _FEW_VALUES, _LEAST_ROWS = 5, 12, 20
_BY_CHANCE = 0.05  # How often some segment of a perfect model would be marked.


class Sample(NamedTuple):
    """The encoded inputs of every `step`-th row, so that memory stays bounded."""

    schema: Schema
    x: np.ndarray
    rows: int = 0  # How many it has been drawn from.
    step: int = 1

    @classmethod
    def empty(cls, schema: Schema) -> "Sample":
        return cls(schema, np.empty((0, schema.num_columns), np.float32))

    @np.errstate(over="ignore")
    def with_rows(self, x: np.ndarray) -> "Sample":
        rows, step = self.rows + len(x), self.step
        while rows // step > min(_MOST_ROWS, max(_MOST_CELLS // x.shape[1], 1000)):
            step *= 2
        parts = self.x[:: step // self.step], x[-self.rows % step :: step]
        return Sample(self.schema, np.concatenate(parts, dtype=np.float32), rows, step)


class _Excess(NamedTuple):
    """Least squares, on whether a row is covered less the nominal coverage."""

    excess: np.ndarray

    def on(self, rows: np.ndarray) -> "_Excess":
        return _Excess(self.excess[rows])

    def steps(self, scores: np.ndarray) -> np.ndarray:
        return self.excess[:, None] - scores

    def losses(self, scores: np.ndarray) -> np.ndarray:
        return np.mean(self.steps(scores) ** 2, axis=0)

    def settled(self, steps: np.ndarray) -> np.ndarray:
        return steps


def _counted(sample: Sample, covered: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    counts = (weight := weight[:: sample.step]) > 0
    return sample.x[counts], covered[:: sample.step][counts], weight[counts]


def l1_ert(sample: Sample, covered: np.ndarray, weight: np.ndarray, nominal: float) -> float:
    """That of Braun, Holzmüller, Jordan and Bach (arXiv:2512.11779), or NaN for too few rows."""
    x, covered, weight = _counted(sample, covered, weight)
    excess, folds = covered - nominal, fold_numbers(DEFAULT_FOLDS, np.arange(len(x)))
    *_, scores = np.full((1, 1), np.nan), *cross_fitted(x, sample.schema, _Excess(excess), folds, 1)
    return float(np.sum(weight * np.sign(scores[:, 0]) * excess) / weight.sum())


def _names(schema: Schema) -> Iterator[str]:
    for feature in schema.features:
        stem = feature.name if schema.has_names or feature.name != "inputs" else "x"
        places = range(feature.width or 0)
        yield from [f"{stem}[:, {place}]" for place in places] or [stem]


def _text(value: np.floating) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _labels(values: np.ndarray, words: tuple[bytes, ...] | None) -> tuple[np.ndarray, list[str]]:
    """Each row's segment, and what each segment is called."""
    if words:
        texts = ["unseen", *(word.decode(errors="replace") for word in words[1:]), "missing"]
        return (values - CATEGORY_BASE).astype(int), texts
    distinct = np.unique(numbers := values[~np.isnan(values)])
    starts = distinct
    if len(distinct) > _FEW_VALUES:
        starts = np.unique(np.quantile(numbers, np.arange(_RANGES) / _RANGES, method="lower"))
    ends = distinct[np.append(distinct.searchsorted(starts[1:]), len(distinct))[: len(starts)] - 1]
    texts = [
        _text(a) if a == b else f"{_text(a)} to {_text(b)}"
        for a, b in zip(starts, ends, strict=True)
    ]
    segment = np.where(np.isnan(values), len(starts), starts.searchsorted(values, "right") - 1)
    return segment, [*texts, "missing"]


def segments(
    sample: Sample, covered: np.ndarray, weight: np.ndarray, nominal: float
) -> pd.DataFrame:
    """Each column's values or fifths, with the clearest shortfall first."""
    (x, covered, weight), schema, found = _counted(sample, covered, weight), sample.schema, []
    for column, name in enumerate(_names(schema)):
        categories = schema.column_categories[column]
        segment, texts = _labels(x[:, column], categories.words if categories else None)
        rows, total, squares, hits = (
            np.bincount(segment, w) for w in (None, weight, weight**2, weight * covered)
        )
        is_kept = (rows >= _LEAST_ROWS) & (rows < len(x)) & (column not in schema.ignored)
        for at in np.flatnonzero(is_kept):
            found.append(
                (name, texts[at], rows[at], hits[at] / total[at], total[at] ** 2 / squares[at])
            )
    table = pd.DataFrame(found, columns=["column", "segment", "rows", "coverage", "worth"])
    worth, coverage = (
        np.asarray(v, float) for v in (table.pop("worth").round(), table["coverage"])
    )
    chance = scipy.stats.binom.cdf(np.round(worth * coverage), worth, nominal)
    table["beyond_chance"] = chance * len(table) < _BY_CHANCE
    return table.iloc[np.argsort((coverage - nominal) * np.sqrt(worth), kind="stable")].reset_index(
        drop=True
    )
