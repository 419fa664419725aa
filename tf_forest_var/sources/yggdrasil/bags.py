"""The rows that YDF may have drawn for each tree."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tf_forest_var.sources.yggdrasil.library import ydf
from tf_forest_var.sources.yggdrasil.settings import CART_VALIDATION_RATIO, Settings


def _twister(seed: int, count: int) -> np.ndarray:
    """The first outputs of std::mt19937, which NumPy's old generator shares."""
    return np.random.RandomState(seed).randint(2**32, size=count, dtype=np.uint32)


# std::uniform_int_distribution differs between standard libraries. Each of these turns the
# generator's outputs into numbers below `rows`, and drops the outputs that it would reject.


def by_masking(outputs: np.ndarray, rows: int) -> np.ndarray:
    """libc++"""
    drawn = outputs & np.uint32((1 << (rows - 1).bit_length()) - 1)
    return drawn[drawn < rows]


def by_dividing(outputs: np.ndarray, rows: int) -> np.ndarray:
    """libstdc++ before GCC 11"""
    drawn = outputs // np.uint32((2**32 - 1) // rows)
    return drawn[drawn < rows]


def by_multiplying(outputs: np.ndarray, rows: int) -> np.ndarray:
    """libstdc++ since GCC 11"""
    products = outputs.astype(np.uint64) * np.uint64(rows)
    return (products >> np.uint64(32))[products.astype(np.uint32) >= 2**32 % rows].astype(np.int64)


def bootstraps(
    seed: int, trees: int, rows: int, size: int, draw: Callable[[np.ndarray, int], np.ndarray]
) -> Iterator[np.ndarray]:
    for tree_seed in _twister(seed, trees).tolist():
        outputs = size + size // 8 + 16
        while len(drawn := draw(_twister(tree_seed, outputs), rows)) < size:
            outputs *= 2
        yield drawn[:size]


def candidates(settings: Settings, trees: int, rows: int) -> Iterator[Iterable[np.ndarray]]:
    # Without bootstrap, or for CART that was given a validation set.
    yield [np.arange(rows)] * trees
    if trees == 1:
        ratio = settings.validation_ratio or CART_VALIDATION_RATIO
        yield [np.flatnonzero(_twister(settings.seed, rows).astype(np.float32) / 2**32 > ratio)]
    arguments = {**settings.arguments, "num_trees": trees}
    learner = ydf.RandomForestLearner(label="y", task=ydf.Task.REGRESSION, **arguments)
    draw = learner.in_bag_example_indices
    if not arguments.get("sampling_with_replacement", True):
        yield (np.array(draw(num_examples=rows, tree_idx=tree)) for tree in range(trees))
        return
    # The model may come from another build of YDF than the one that is installed.
    size = len(draw(num_examples=rows, tree_idx=0))
    for method in (by_multiplying, by_dividing, by_masking):
        yield bootstraps(settings.seed, trees, rows, size, method)
