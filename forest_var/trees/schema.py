"""The features that a forest takes, and how they line up as the columns of one matrix."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from forest_var import limits
from forest_var.trees.target_transform import Step, TargetTransform, Transforms

# Category c is encoded as the float 2^23 + c, whose low bits the walkers read as c.
CATEGORY_BASE = 2**23


# Where a model tells None from NaN, None is this category.
NONE_CATEGORY = "<None>"
# Where a model tells the absent cells of a sparse matrix from both 0 and NaN, they are this number.
ABSENT_CELL = -1e-300

StoredVocabulary = tuple[list[str], bool, str]
# For each feature, the name of its dtype, or the categories of a pandas category.
Dtypes = tuple[str | tuple[str | float, ...], ...]


class StoredSchema(TypedDict):
    features: list[tuple[str, int | None, list[StoredVocabulary]]]
    has_names: bool
    has_order: bool
    label: str | None
    dtype: str
    absent_is_missing: bool
    coded: list[str]
    weight: str | None
    transforms: list[list[Step]]
    dtypes: Dtypes
    shares_target: bool
    ignored: list[int]


def word_of(value: object) -> bytes | None:
    """How a category is spelled in a vocabulary. None for a value that cannot be one."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, bool | np.bool_):
        return b"true" if value else b"false"
    # pandas turns an integer column with empty cells into floats.
    if isinstance(value, numbers.Real) and float(value).is_integer():
        return b"%d" % int(value)  # type: ignore[call-overload]
    return None


def are_sparse(dtypes: Dtypes) -> bool:
    return any(isinstance(dtype, str) and dtype.startswith("sparse ") for dtype in dtypes)


def dtypes_from_json(stored: Sequence) -> Dtypes:
    return tuple(dtype if isinstance(dtype, str) else tuple(dtype) for dtype in stored)


@dataclasses.dataclass(frozen=True)
class Categories:
    """A vocabulary. A word's code is its place, and unknown words take code 0."""

    words: tuple[bytes, ...]
    is_integer: bool = False
    missing_word: bytes = b""  # The empty string is missing too, unless it is among the words.

    def __post_init__(self) -> None:
        limits.check_limit("categories", len(self.words), limits.MAX_CATEGORIES)

    @property
    def missing_code(self) -> int:
        return len(self.words)

    @functools.cached_property
    def codes(self) -> dict[bytes, int]:
        known = {word: code for code, word in enumerate(self.words)}
        missing = {self.missing_word: self.missing_code} if self.missing_word else {}
        return {b"": self.missing_code} | known | missing


@dataclasses.dataclass(frozen=True)
class Feature:
    name: str
    width: int | None = None  # None for one value per row.
    categories: tuple[Categories, ...] = ()  # One per column, or none for numbers.

    @property
    def num_columns(self) -> int:
        return self.width or 1


@dataclasses.dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    has_names: bool = True  # Otherwise there is one feature, a matrix.
    has_order: bool = False  # Whether users know the features' order, and so may pass a matrix.
    label: str | None = None
    dtype: str = "float32"  # In which the model compares numbers, and so of the matrix.
    absent_is_missing: bool = False  # Of the cells that a sparse matrix leaves out. Otherwise 0.
    # Features whose numbers stand for categories, the names of which the model has not kept.
    coded: tuple[str, ...] = ()
    weight: str | None = None  # The column of the training weights, as `label` is that of y.
    transforms: Transforms = ()  # Of y.
    # Those of the first rows, if they changed how the model computes. See `Source.for_dtypes`.
    dtypes: Dtypes = ()
    shares_target: bool = False  # Whether all outputs, such as several quantiles, are of one y.
    ignored: tuple[int, ...] = ()  # The columns of a matrix that a pipeline drops.

    def __post_init__(self) -> None:
        limits.check_limit("features", self.num_columns, limits.MAX_COLUMNS)
        if self.dtype not in ("float32", "float64"):
            raise ValueError(f"the features have the type {self.dtype!r}")

    @classmethod
    def of_matrix(cls, width: int | None, categories: tuple[Categories, ...] = ()) -> "Schema":
        return cls((Feature("inputs", width, categories),), has_names=False, has_order=True)

    @functools.cached_property
    def num_columns(self) -> int:
        return sum(feature.num_columns for feature in self.features)

    @functools.cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @functools.cached_property
    def is_numerical(self) -> bool:
        return not any(feature.categories for feature in self.features)

    @functools.cached_property
    def column_categories(self) -> list[Categories | None]:
        return [c for f in self.features for c in f.categories or [None] * f.num_columns]

    @functools.cached_property
    def names_are_places(self) -> bool:
        """In a matrix, which then may have other columns too, and columns of several kinds."""
        return not (self.has_order and self.is_numerical) and all(map(str.isdecimal, self.names))

    @property
    def absent(self) -> float:
        """What the cells that a sparse matrix leaves out are encoded as."""
        if self.absent_is_missing and are_sparse(self.dtypes):
            return ABSENT_CELL
        return np.nan if self.absent_is_missing else 0.0

    def transform_of(self, target: int) -> TargetTransform:
        return self.transforms[target] if self.transforms else TargetTransform()

    def refusal(self, column: int, value: object) -> str:
        """The message for a value of an encoded column that the model's preprocessing refuses."""
        name = f"x[{self.names[column]!r}]" if self.has_names else f"x[:, {column}]"
        what = "an empty cell or a new category" if self.column_categories[column] else value
        return f"{name} has {what}, which the model's preprocessing refuses."

    def codes_per_column(self) -> np.ndarray:
        return np.array([c.missing_code + 1 if c else 0 for c in self.column_categories])

    def to_json(self) -> StoredSchema:
        def text(word: bytes) -> str:
            return word.decode(errors="surrogateescape")

        def vocabulary(c: Categories) -> StoredVocabulary:
            return list(map(text, c.words)), c.is_integer, text(c.missing_word)

        features = [(f.name, f.width, list(map(vocabulary, f.categories))) for f in self.features]
        return StoredSchema(
            features=features,
            has_names=self.has_names,
            has_order=self.has_order,
            label=self.label,
            dtype=self.dtype,
            absent_is_missing=self.absent_is_missing,
            coded=list(self.coded),
            weight=self.weight,
            transforms=[list(t.steps) for t in self.transforms],
            dtypes=self.dtypes,
            shares_target=self.shares_target,
            ignored=list(self.ignored),
        )

    @classmethod
    def from_json(cls, stored: StoredSchema) -> "Schema":
        def word(text: str) -> bytes:
            return text.encode(errors="surrogateescape")

        def feature(name: str, width: int | None, vocabularies: list[StoredVocabulary]) -> Feature:
            categories = tuple(
                Categories(tuple(map(word, words)), bool(is_integer), word(missing))
                for words, is_integer, missing in vocabularies
            )
            has_width = width is None or (isinstance(width, int) and width > 0)
            if not (isinstance(name, str) and has_width and len(categories) in (0, width or 1)):
                raise ValueError(f"the feature {name!r} is malformed")
            return Feature(name, width, categories)

        features = tuple(feature(*entry) for entry in stored["features"])
        return cls(
            features,
            bool(stored["has_names"]),
            bool(stored["has_order"]),
            stored["label"],
            stored["dtype"],
            bool(stored["absent_is_missing"]),
            tuple(stored["coded"]),
            stored["weight"],
            tuple(TargetTransform(tuple(map(Step._make, steps))) for steps in stored["transforms"]),
            dtypes_from_json(stored["dtypes"]),
            bool(stored["shares_target"]),
            tuple(map(int, stored["ignored"])),
        )
