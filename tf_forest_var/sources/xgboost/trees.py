"""Reads one tree of XGBoost's document."""

from collections.abc import Mapping

import numpy as np

from tf_forest_var.sources.boosters.trees import Tree

_MOST_CATEGORIES = 2**24  # XGBoost's limit.
_DELETED = 2**31 - 1  # The column of a node that pruning has cut off.


def read_tree(tree: Mapping, target: int, targets: int, weight: float) -> Tree:
    children = np.c_[tree["left_children"], tree["right_children"]]
    column, condition = np.array(tree["split_indices"]), np.array(tree["split_conditions"], "f4")
    values = np.zeros((len(column), targets))
    if not 0 <= target < targets:
        raise ValueError("a tree has a target that does not exist")
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        values[:] = np.reshape(tree["base_weights"], values.shape)
        if "leaf_weights" in tree:  # A leaf's second child is its place among them.
            is_leaf = children[:, 0] < 0
            values[is_leaf] = np.reshape(tree["leaf_weights"], (-1, targets))[children[is_leaf, 1]]
    else:
        values[:, target] = condition
    is_kept = column != _DELETED
    number = np.append(is_kept.cumsum() - 1, -1)
    sets = (tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    return Tree(
        number[np.where(children[:, :1] < 0, -1, children)][is_kept],
        column[is_kept],
        condition[is_kept],
        (np.array(tree["default_left"]) == 0)[is_kept],
        weight * values[is_kept].astype(np.float32).astype(float),
        np.array(tree.get("sum_hessian", 0 * column))[is_kept],
        {
            int(number[node]): np.array(tree["categories"][start : start + size], int)
            for node, start, size in zip(*sets, strict=True)
            if is_kept[node] and children[node, 0] >= 0
        },
    )


def checked_tree(tree: Mapping, number: int, columns: int) -> dict[str, object]:
    """A tree that `read_tree` has accepted, with all that it does not read made anew."""
    left, right = (np.array(tree[f"{side}_children"], int) for side in ("left", "right"))
    width, count, is_split = int(tree["tree_param"]["size_leaf_vector"]), len(left), left >= 0
    column = np.array(tree["split_indices"], int)
    is_split &= column != _DELETED
    parents = np.full(count, _DELETED if width <= 1 else -1)
    parents[np.r_[left[is_split], right[is_split]]] = np.tile(np.flatnonzero(is_split), 2)
    parents[1:][parents[1:] == _DELETED] = 0
    listed = (tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    sets = {
        int(node): np.array(tree["categories"][start : start + size], int)
        for node, start, size in zip(*listed, strict=True)
        if is_split[node]
    }
    sets = dict(sorted(sets.items()))
    sizes = np.array([len(members) for members in sets.values()], int)
    members = np.concatenate([np.empty(0, int), *sets.values()])
    if min(sets, default=0) < 0 or not sizes.all() or np.any(members // _MOST_CATEGORIES):
        raise ValueError("a set of categories is malformed")
    is_pruned, unused = column == _DELETED, np.zeros(count)
    fields = {
        "id": number,
        "tree_param": {
            "num_deleted": str(is_pruned.sum()),
            "num_feature": str(columns),
            "num_nodes": str(count),
            "size_leaf_vector": str(max(width, 1)),
        },
        "left_children": np.where(is_split, left, -1),
        "right_children": right if width > 1 else np.where(is_split, right, -1),
        "parents": parents,
        "split_indices": np.where(is_split | is_pruned, column, 0),
        "split_conditions": np.array(tree["split_conditions"], float),
        "split_type": np.isin(range(count), list(sets)).astype(int),
        "default_left": ((np.array(tree["default_left"]) != 0) | is_pruned).astype(int),
        "categories": members,
        "categories_nodes": list(sets),
        "categories_segments": sizes.cumsum() - sizes,
        "categories_sizes": sizes,
    } | dict.fromkeys(["base_weights", "loss_changes", "sum_hessian"], unused)
    vectors = ("base_weights", "leaf_weights") if width > 1 else ()
    return fields | {name: np.array(tree[name], float) for name in vectors if name in tree}
