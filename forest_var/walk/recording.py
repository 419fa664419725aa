"""Records what NumPy code does to one row, as instructions that the C API runs for every row.

So the served arithmetic costs one call and not one for each of NumPy's functions. Whatever
follows from the fitted constants alone is worked out here, and is left out of the program.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from forest_var.arrays import Namespace, namespace_of
from forest_var.types import Array
from forest_var.walk.c_api import INSTRUCTION, OPERATIONS, TAKE_A_CONSTANT, THE_CONSTANT


class _Step:
    """One number of the row."""

    def __init__(self, operation: str, *operands: "Cell", k: float = 0.0) -> None:
        self.operation, self.k = operation, k
        # An instruction that needs no k of its own holds a constant operand there.
        places = [at for at, cell in enumerate(operands) if not isinstance(cell, _Step)]
        self.place_of_k = places[0] if places and operation in TAKE_A_CONSTANT else None
        if self.place_of_k is not None:
            self.k = cast(float, operands[self.place_of_k])
        others = (cell for at, cell in enumerate(operands) if at != self.place_of_k)
        self.operands = [o if isinstance(o, _Step) else _Step("constant", k=o) for o in others]


type Cell = _Step | float


def _apply(operation: str, a: Cell, *others: Cell) -> Cell:
    b = others[0] if others else None
    if operation == "where" and not isinstance(a, _Step):
        return others[0 if a else 1]
    if operation != "nextafter" and not any(isinstance(cell, _Step) for cell in (a, *others)):
        return float(getattr(np, operation)(a, *others))
    if operation in ("add", "multiply") and not isinstance(a, _Step):
        a, b = others[0], a
    if operation == "multiply" and isinstance(b, int | float):
        return 0.0 if b == 0 else a if b == 1 else _Step(operation, a, b)
    if (operation in ("add", "subtract") and b == 0) or (operation == "divide" and a == 0):
        return a
    if operation == "add" and isinstance(b, _Step) and b.operation == "multiply" and b.place_of_k:
        return _Step("add_scaled", a, *b.operands, k=b.k)
    return _Step(operation, a, *([] if b is None else [b, *others[1:]]))


def _cells[T](value: T) -> T:
    if isinstance(value, list | tuple):
        return cast(T, type(value)(map(_cells, value)))
    return cast(T, value.cells) if isinstance(value, Recorded) else value


def _each(operation: str, *arrays: object) -> "Recorded":
    operands = (a.cells if isinstance(a, Recorded) else np.asarray(a, float) for a in arrays)
    return Recorded(np.frompyfunc(functools.partial(_apply, operation), len(arrays), 1)(*operands))


def _sort(values: Array) -> Array:
    columns = list(np.unstack(values, axis=-1))
    for end in range(1, len(columns)):
        for at in range(end, 0, -1):
            pair = columns[at - 1 : at + 1]
            columns[at - 1 : at + 1] = np.minimum(*pair), np.maximum(*pair)
    return np.stack(columns, axis=-1)


def _searchsorted(edges: np.ndarray, values: Array, side: str = "left") -> Array:
    counts = zip(*np.unique_counts(edges), strict=True)
    is_before = np.less if side == "left" else np.less_equal
    return sum((count * is_before(edge, values) for edge, count in counts), np.zeros(1))


# NumPy's functions that no single instruction does. Those that only move cells need no entry.
_COMPOSED: dict[Callable, Callable] = {
    np.negative: lambda a: a * -1.0,
    np.square: lambda a: a * a,
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.equal: lambda a, b: (a <= b) * (b <= a),
    np.sign: lambda a: (a > 0) - (a < 0),
    np.clip: lambda a, low, high: np.minimum(np.maximum(a, low), high),
    np.where: functools.partial(_each, "where"),
    np.sum: lambda a, axis: sum(np.unstack(a, axis=axis)),
    np.cumsum: lambda a, axis: np.stack([*itertools.accumulate(np.unstack(a, axis=axis))], axis),
    np.matmul: lambda a, b: np.sum(a[:, :, None] * b, axis=1),
    np.zeros_like: lambda a: Recorded(np.zeros(a.shape)),
    np.ones_like: lambda a: Recorded(np.ones(a.shape)),
    np.astype: lambda a, dtype: a if dtype == np.float64 else _each("float32", a),
    np.shape: lambda a: a.shape,
    np.unstack: lambda a, axis: list(map(Recorded, np.moveaxis(a.cells, axis, 0))),
    np.sort: _sort,
    np.searchsorted: _searchsorted,
}


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for an array of one row."""

    def __init__(self, cells: object) -> None:
        self.cells = np.asarray(cells, object)
        self.shape = self.cells.shape

    @classmethod
    def of_row(cls, operation: str, count: int) -> Array:
        """`[1, count]`: the walk's sums for "load", and the encoded columns for "feature"."""
        return cast(Array, cls([[_Step(operation, k=number) for number in range(count)]]))

    def __getitem__(self, part: int | slice | tuple | None) -> "Recorded":
        return Recorded(self.cells[part])

    def __array_ufunc__(self, function: np.ufunc, method: str, *arrays: object) -> "Recorded":
        if function in _COMPOSED:
            return _COMPOSED[function](*arrays)
        return _each(function.__name__, *arrays)

    def __array_function__(
        self, function: Callable, types: object, arguments: tuple, keywords: dict
    ) -> "Recorded":
        if function in _COMPOSED:
            return _COMPOSED[function](*arguments, **keywords)
        return Recorded(function(*_cells(arguments), **keywords))


class _Recording(Namespace):
    def take(self, table: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
        """NumPy's own does not let the places take over."""
        if not isinstance(places, Recorded):
            return np.take(table, places, axis)
        if isinstance(table, Recorded):
            changes, places = range(1, table.shape[0]), places[:, None]
        else:
            changes = 1 + np.flatnonzero(np.diff(table))
        return functools.reduce(
            lambda v, at: np.where(places < at, v, table[at]), changes, table[0]
        )

    def take_by_row(self, table: Array, places: Array) -> Array:
        return np.transpose(self.take(np.transpose(table), places[0], axis=0))


namespace_of.register(Recorded, lambda _: _Recording())


def instructions(outputs: Sequence[Array]) -> np.ndarray:
    """Those that compute all cells of these arrays, in few registers."""
    cells = (cell for output in outputs for cell in np.ravel(_cells(output)))
    stores = [_Step("store", cell, k=number) for number, cell in enumerate(cells)]
    order = _in_order(stores)
    last_use = {operand: step for step in order for operand in step.operands}
    register_of: dict[_Step, int] = {}
    free, rows = list(range(len(order)))[::-1], []
    for step in order:
        operands = [register_of[operand] for operand in step.operands]
        operands += [int(step.k)] if step.operation in ("load", "feature", "store") else []
        if step.place_of_k is not None:
            operands.insert(step.place_of_k, THE_CONSTANT)
        register_of[step] = free.pop()
        free += {register_of[operand] for operand in step.operands if last_use[operand] is step}
        rows.append(
            (OPERATIONS.index(step.operation), register_of[step], *[*operands, 0, 0, 0][:3], step.k)
        )
    return np.array(rows, INSTRUCTION)


def _in_order(stores: list[_Step]) -> list[_Step]:
    """The steps that these need, each after its operands."""
    done: dict[_Step, None] = {}
    pending = stores[::-1]
    while pending:
        if missing := [operand for operand in pending[-1].operands if operand not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)
