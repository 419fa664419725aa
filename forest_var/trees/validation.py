"""Checks stored trees in full. The kernels need only stay safe on damaged ones, not right."""

import numpy as np

from forest_var.trees.packed_forest import (
    HEADER_WORDS,
    TERM_WORDS,
    Kind,
    Nodes,
    PackedForest,
    tree_runs,
)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"the forest {fault}")


def validate(packed: PackedForest, categories_per_column: np.ndarray) -> None:
    words = packed.words
    _require(words.dtype == np.uint32 and words.ndim == 1, "is not a uint32 vector")
    _require(len(words) >= HEADER_WORDS, "has no header")
    trees, count, node_words, columns, slots, slot_bits, pool, highest = map(int, words[:8])
    expected = HEADER_WORDS + count * node_words + 2 * trees + 1 + slots + pool
    _require(len(words) == expected, f"should have {expected} words, but has {len(words)}")
    _require(0 < trees <= count and node_words in (2, 3) and pool > 0, "has an impossible header")
    _require(slots > 0 and slot_bits == (slots - 1).bit_length(), "has a wrong slot width")
    _require(columns == len(categories_per_column), "does not fit the stored features")
    _require(packed.slot_columns.max() < columns, "reads a column that does not exist")

    starts, offsets = np.append(packed.roots, count), packed.leaf_offsets
    _require(starts[0] == 0 and np.diff(starts).min() > 0, "has roots out of order")
    _require(offsets[0] == 0, "miscounts leaves")
    kinds = []
    for run in tree_runs(starts):
        ends = slice(run.start, run.stop + 1)
        nodes = packed.nodes[starts[run.start] : starts[run.stop]]
        _require(nodes.slot.max() < slots, "has an unknown split")
        _check_trees(nodes, np.diff(starts[ends]), np.diff(offsets[ends]))
        _check_pool(packed, nodes, categories_per_column)
        kinds.append(nodes.kind.max())
    _require(max(kinds) == highest, "has an unknown split")


def _check_trees(nodes: Nodes, sizes: np.ndarray, leaves: np.ndarray) -> None:
    jump, ends = nodes.jump, sizes.cumsum()
    tree_of_node = np.repeat(np.arange(len(sizes)), sizes)
    splits = np.flatnonzero(jump)
    negative = splits + jump[splits]
    _require(np.all(negative + 1 < ends[tree_of_node[splits]]), "jumps out of a tree")
    entries = np.concatenate([ends - sizes, negative, negative + 1])
    _require(np.all(np.bincount(entries, minlength=len(nodes)) == 1), "has nodes that form no tree")

    tree_of_leaf, leaf_nodes = tree_of_node[jump == 0], nodes[jump == 0]
    found = np.bincount(tree_of_leaf, minlength=len(sizes))
    _require(np.array_equal(found, leaves), "miscounts leaves")
    _require(not leaf_nodes.words[:, 1].any(), "has a leaf with a test")
    _require(np.all(leaf_nodes.payload < leaves[tree_of_leaf]), "has a stray leaf")
    numbers = (leaves.cumsum() - leaves)[tree_of_leaf] + leaf_nodes.payload
    _require(np.bincount(numbers).max() == 1, "numbers two leaves alike")


def _check_pool(packed: PackedForest, nodes: Nodes, categories_per_column: np.ndarray) -> None:
    pool, sets = packed.pool, nodes[nodes.kind == Kind.LARGE_SET]
    set_words = -(-categories_per_column[packed.slot_columns[sets.slot]] // 32)
    _require(np.all(sets.payload + set_words <= len(pool)), "has a set outside its pool")
    heads = nodes.payload[nodes.kind == Kind.OBLIQUE].astype(np.int64)
    _require(np.all(heads + 2 <= len(pool)), "has a projection outside its pool")
    ends = heads + 2 + pool[heads + 1].astype(np.int64) * TERM_WORDS
    _require(np.all(ends <= len(pool)), "has a projection outside its pool")
