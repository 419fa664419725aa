"""Calls the C API of cc/api/forest_var.h. ctypes releases the GIL for each call."""

import ctypes
import weakref
from pathlib import Path

import numpy as np

from forest_var.trees.step_table import StepTable

# In the order of TfvOperation. From "add" on they have the names of NumPy's functions.
OPERATIONS = (
    *("load", "feature", "store", "constant", "add_scaled", "where", "float32", "nextafter"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "less_equal"),
    *("absolute", "sqrt", "rint", "exp", "expm1", "log", "log1p"),
)
TAKE_A_CONSTANT, THE_CONSTANT = OPERATIONS[OPERATIONS.index("add") :], -1
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in ("operation", "result", "a", "b", "c")] + [("k", np.float64)]
)

_library = ctypes.CDLL(Path(__file__).parents[1] / "_walk.so")
_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_library.tfv_steps.argtypes = _POINTER, _POINTER, _INTEGER, _POINTER
_library.tfv_leaves.argtypes = _POINTER, _POINTER, *[_INTEGER] * 4, _POINTER
_library.tfv_outputs.argtypes = _POINTER, _POINTER, _INTEGER, _POINTER
_library.tfv_last_error.restype = ctypes.c_char_p


class RefusedRow(ValueError):
    """A step function refuses a row, which the C API does not name."""


def _check(status: int) -> None:
    if status:
        kind = {2: RefusedRow, 3: MemoryError}.get(status, ValueError)
        raise kind(_library.tfv_last_error().decode())


class _Struct:
    """Each field of these C structs is eight bytes wide, and an array takes three."""

    def __init__(self, *fields: np.ndarray | int) -> None:
        self._fields = [np.ascontiguousarray(f) if isinstance(f, np.ndarray) else f for f in fields]
        words: list[int] = []
        for field in self._fields:
            is_array = isinstance(field, np.ndarray)
            words += [field.ctypes.data, *field.shape, 1][:3] if is_array else [field]  # type: ignore[union-attr, list-item]
        self.pointer = (_INTEGER * len(words))(*words)


class TreesHandle(_Struct):
    """Takes `[rows, columns]` matrices of the given dtype."""

    def __init__(
        self, words: np.ndarray, steps: StepTable | None, columns: int, dtype: str, threads: int
    ) -> None:
        tables = vars(steps).values() if steps else [np.empty(0)] * 3
        super().__init__(words, *tables, columns, dtype == "float64", threads)
        self._dtype, self._columns = np.dtype(dtype), columns
        self._functions = len(steps.layout) if steps else 0

    def contiguous(self, x: np.ndarray, further: int = 0) -> np.ndarray:
        if x.shape[1:] != (columns := self._columns + further,):
            raise ValueError(f"x must have {columns} columns, got shape {x.shape}.")
        return np.ascontiguousarray(x, self._dtype)

    def steps(self, x: np.ndarray) -> np.ndarray:
        x, out = self.contiguous(x), np.empty((len(x), self._functions), np.float32)
        _check(_library.tfv_steps(self.pointer, x.ctypes.data, len(x), out.ctypes.data))
        return out

    def leaves(self, stepped: np.ndarray, trees: range) -> np.ndarray:
        x, out = (
            np.ascontiguousarray(stepped, np.float32),
            np.empty((len(stepped), len(trees)), np.int32),
        )
        ends = trees.start, trees.stop
        _check(_library.tfv_leaves(self.pointer, x.ctypes.data, *x.shape, *ends, out.ctypes.data))
        return out


class Plan(_Struct):
    """Sums up a table over runs of trees, and computes outputs from those sums."""

    def __init__(
        self,
        walker: TreesHandle,
        table: np.ndarray,
        targets: int,
        runs: list[range],
        instructions: np.ndarray,
        further: int,
        noise: tuple[np.ndarray, np.ndarray, list[range]],
    ) -> None:
        """`noise` has the words, the table and the runs of noise trees."""
        ranges, of_noise = (
            np.array([[run.start, run.stop] for run in some], np.int64) for some in (runs, noise[2])
        )
        self._outputs = int(np.sum(instructions["operation"] == OPERATIONS.index("store")))
        registers = int(instructions["result"].max()) + 1
        table = table.astype(np.float64, copy=False)
        super().__init__(
            table,
            targets,
            ranges,
            instructions,
            registers,
            self._outputs,
            further,
            *noise[:2],
            of_noise,
        )
        self._walker, self._further, self._plan = walker, further, _POINTER()
        _check(_library.tfv_plan(walker.pointer, self.pointer, ctypes.byref(self._plan)))
        # Not at exit, when a daemon thread may still be inside a call.
        weakref.finalize(self, _library.tfv_free, self._plan).atexit = False

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """`[outputs, rows]`"""
        x, out = self._walker.contiguous(x, self._further), np.empty((self._outputs, len(x)))
        _check(_library.tfv_outputs(self._plan, x.ctypes.data, len(x), out.ctypes.data))
        return out
