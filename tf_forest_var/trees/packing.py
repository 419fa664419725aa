"""Lays a `Forest` out as a `PackedForest`."""

import numpy as np

from forest_var import limits
from forest_var.trees.ensemble import Ensemble
from forest_var.trees.packed_forest import Kind, PackedForest
from forest_var.trees.schema import Schema
from tf_forest_var.trees.forest import Forest, Projection
from tf_forest_var.trees.steps import step_table

HIGHEST_KEY = np.uint32(0xFFFFFFFF)


def ordered_key(values: np.ndarray) -> np.ndarray:
    """Maps float32 to uint32 in the same order, so no FPU mode can alter a comparison."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(0x80000000))


def value_of_key(keys: np.ndarray) -> np.ndarray:
    return np.where(keys >> 31, keys ^ np.uint32(0x80000000), ~keys).view(np.float32)


def _threshold_key(threshold: np.ndarray) -> np.ndarray:
    """Returns k such that x >= threshold exactly when ordered_key(x) > k."""
    lowest_equal = np.where(threshold == 0, np.float32(-0.0), threshold)
    return np.where(np.isnan(threshold), HIGHEST_KEY - 1, ordered_key(lowest_equal) - 1)


class _Pool:
    """The variable-length parts of splits, each stored once."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {bytes(4): 0}
        self._size = 1

    def add(self, words: np.ndarray) -> int:
        offset = self._offsets.setdefault(words.tobytes(), self._size)
        if offset == self._size:
            self._size += words.size
            limits.check_limit("words of split data", self._size, limits.MAX_POOL_WORDS)
        return offset

    def words(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._offsets), np.uint32)


def _bitmap(flags: np.ndarray) -> np.ndarray:
    padded = np.zeros(-(-len(flags) // 32) * 32, bool)
    padded[: len(flags)] = flags
    return np.packbits(padded, bitorder="little").view(np.uint32)


def _projection_words(projection: Projection, key: int, slot_of: np.ndarray) -> np.ndarray:
    numbers = (projection.weights.view(np.uint32), projection.replacements.view(np.uint32))
    terms = np.stack([slot_of[projection.columns], *numbers], axis=1)
    return np.concatenate([np.array([key, len(terms)], np.uint32), terms.ravel()])


def _breadth_first_order(forest: Forest, tree_of_node: np.ndarray) -> np.ndarray:
    """Lists the nodes tree by tree and level by level, with siblings adjacent."""
    levels, visited, is_split = [forest.roots], 0, ~forest.is_leaf
    while len(level := levels[-1]) and visited <= len(is_split):
        visited += len(level)
        levels.append(forest.children[level[is_split[level]]].ravel())
    order = np.concatenate(levels)
    if len(order) != len(is_split) or np.bincount(order).max() > 1:
        raise ValueError("The model's nodes do not form trees.")
    return order[np.argsort(tree_of_node[order], kind="stable")]


def pack(forest: Forest, num_columns: int, *, wide: bool = False) -> PackedForest:
    """Packs a forest. Nodes take 8 bytes, or 12 if `wide` or if their fields need it."""
    trees, count = len(forest.roots), len(forest.children)
    limits.check_limit("trees", trees, limits.MAX_TREES)
    limits.check_limit("nodes", count, limits.MAX_NODES)
    limits.check_limit("leaves x targets", forest.leaf_values.size, limits.MAX_LEAF_CELLS)

    is_leaf = forest.is_leaf
    tree_of_node = np.repeat(np.arange(trees), np.diff(forest.roots, append=count))
    leaves_before = np.concatenate([[0], np.cumsum(is_leaf)])
    leaf_offsets = leaves_before[np.append(forest.roots, count)]

    is_used = np.zeros(num_columns, bool)
    is_used[forest.column[~is_leaf]] = True
    for projection in forest.projections.values():
        is_used[projection.columns] = True
    slot_of = np.cumsum(is_used).astype(np.uint32)
    slot_columns = np.append(0, np.flatnonzero(is_used))
    slot_bits = (len(slot_columns) - 1).bit_length()

    payload = _threshold_key(forest.threshold)
    payload[is_leaf] = (leaves_before[:-1] - leaf_offsets[tree_of_node])[is_leaf]
    kind = np.zeros(count, np.uint32)
    pool = _Pool()
    packed_sets: dict[int, tuple[Kind, int]] = {}
    for node, flags in forest.category_sets.items():
        if id(flags) not in packed_sets:  # Many nodes may share one array.
            bitmap = _bitmap(flags)
            is_small = len(bitmap) == 1
            entry = (Kind.SMALL_SET, bitmap[0]) if is_small else (Kind.LARGE_SET, pool.add(bitmap))
            packed_sets[id(flags)] = entry
        kind[node], payload[node] = packed_sets[id(flags)]
    for node, projection in forest.projections.items():
        kind[node] = Kind.OBLIQUE
        payload[node] = pool.add(_projection_words(projection, payload[node], slot_of))

    link = slot_of[np.where(is_leaf, 0, forest.column)]
    link |= forest.missing_is_positive.astype(np.uint32) << slot_bits
    link |= kind << (slot_bits + 1)
    link[is_leaf] = 0

    order = _breadth_first_order(forest, tree_of_node)
    position = np.empty(count, np.int64)
    position[order] = np.arange(count)
    jump = np.where(is_leaf, 0, position[forest.children[:, 0]] - position).astype(np.uint32)
    if wide or int(jump.max()).bit_length() + slot_bits + 3 > 32:
        fields = [payload, link, jump]
    else:
        fields = [payload, link | jump << (slot_bits + 3)]
    nodes = np.stack([field[order] for field in fields], axis=1)

    pool_words = pool.words()
    header = [trees, count, len(fields), num_columns, len(slot_columns), slot_bits]
    header += [len(pool_words), int(kind.max())]
    sections: list = [header, nodes.ravel(), forest.roots, leaf_offsets, slot_columns, pool_words]
    return PackedForest(np.concatenate(sections, dtype=np.uint32, casting="unsafe"))


def ensemble_of(forest: Forest, schema: Schema, training_rows: int, origin: str = "") -> Ensemble:
    if not np.isfinite(forest.leaf_values).all():
        raise ValueError("model has a leaf whose value is not finite.")
    return Ensemble(
        pack(forest, len(forest.steps) or schema.num_columns),
        np.ascontiguousarray(forest.leaf_values, np.float64),
        schema,
        step_table(forest.steps, schema.dtype) if forest.steps else None,
        forest.aggregation,
        training_rows,
        origin,
    )
