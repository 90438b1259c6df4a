"""Decision trees for the forests and the boosting, compiled with numba.

`compare` grows tens of thousands of small trees. scikit-learn spends most of that time on checking its input
and on sorting, so they are grown here, by the same rule: each split lowers the squared error the most.
For classes that is the Gini rule.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np

# Values that are closer than this count as equal, so that no split rests on a rounding error.
_TIE = 1e-7


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on its first call, and keep the result if some cache folder can be written."""
    with suppress(RuntimeError):
        return numba.njit(function, cache=True, error_model="numpy")
    return numba.njit(function, error_model="numpy")


@_compiled
def _sort_rows(column: np.ndarray, rows: np.ndarray, scratch: tuple[np.ndarray, ...]) -> bool:
    """Put the rows and their values into `scratch`, in order of value. Return False if all values are equal.

    Spreading the rows over as many buckets nearly sorts them, and an insertion sort does the rest.
    """
    values, ordered, starts = scratch
    size, low, high = len(rows), np.inf, -np.inf
    for row in rows:
        low, high = min(low, column[row]), max(high, column[row])
    if high - low <= _TIE:
        return False
    scale = (size - 1) / (high - low)
    for bucket in range(size + 1):
        starts[bucket] = 0
    for row in rows:
        starts[np.uintp((column[row] - low) * scale) + np.uintp(1)] += 1
    for bucket in range(size):
        starts[bucket + 1] += starts[bucket]
    for row in rows:
        own_bucket = np.uintp((column[row] - low) * scale)
        values[starts[own_bucket]], ordered[starts[own_bucket]] = column[row], row
        starts[own_bucket] += 1
    for position in range(1, size):
        value, row, free = values[position], ordered[position], position
        while free > 0 and values[free - 1] > value:
            values[free], ordered[free] = values[free - 1], ordered[free - 1]
            free -= 1
        values[free], ordered[free] = value, row
    return True


@_compiled
def _best_threshold(
    scratch: tuple[np.ndarray, ...],
    size: int,
    sample: tuple[np.ndarray, ...],
    totals: np.ndarray,
    left: np.ndarray,
    weight: float,
    min_leaf: int,
) -> tuple[float, float]:
    """Move the sorted rows to the left one by one. Return the best split's gain and its threshold."""
    values, ordered, _ = scratch
    weights, classes, targets = sample
    left_weight = left_squares = right_squares = 0.0
    for label in range(len(totals)):
        left[label] = 0
        right_squares += totals[label] ** 2
    best_gain, threshold = -1.0, 0.0
    for position in range(size - min_leaf):
        row = ordered[position]
        label, amount = classes[row], weights[row] * targets[row]
        left_squares += amount * (2 * left[label] + amount)
        right_squares -= amount * (2 * (totals[label] - left[label]) - amount)
        left[label] += amount
        left_weight += weights[row]
        gain = left_squares / left_weight + right_squares / (weight - left_weight)
        if gain > best_gain and position + 1 >= min_leaf and values[position + 1] - values[position] > _TIE:
            best_gain, threshold = gain, (values[position] + values[position + 1]) / 2
    return best_gain, threshold


@_compiled
def _partition(column: np.ndarray, rows: np.ndarray, threshold: float) -> int:
    """Move the rows that are at most the threshold to the front, and count them."""
    count = 0
    for position in range(len(rows)):
        if column[rows[position]] <= threshold:
            rows[position], rows[count] = rows[count], rows[position]
            count += 1
    return count


@_compiled
def _grow(
    columns: np.ndarray,
    rows: np.ndarray,
    sample: tuple[np.ndarray, ...],
    class_count: int,
    limits: tuple[int, int, int],
    uniform: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's feature, threshold and left child, which is 0 in a leaf. The right child follows."""
    tried_features, max_depth, min_leaf = limits
    weights, classes, targets = sample
    most = 2 * len(rows) + 1
    feature, threshold, child = np.zeros(most, np.intp), np.zeros(most), np.zeros(most, np.intp)
    start, end, depth = np.zeros(most, np.intp), np.zeros(most, np.intp), np.zeros(most, np.intp)
    scratch = (np.zeros(most), np.zeros(most, np.uint32), np.zeros(most, np.uint32))
    totals, left, order = np.zeros(class_count), np.zeros(class_count), np.arange(len(columns))
    end[0], node_count, draws = len(rows), 1, 0
    for node in range(most):
        if node == node_count:
            break
        members = rows[start[node] : end[node]]
        weight, is_pure = 0.0, True
        totals.fill(0)
        for row in members:
            totals[classes[row]] += weights[row] * targets[row]
            weight += weights[row]
            is_pure &= classes[row] == classes[members[0]] and targets[row] == targets[members[0]]
        if is_pure or depth[node] == max_depth or len(members) < 2 * min_leaf:
            continue

        best_gain, tried = -1.0, 0
        for position in range(len(order)):
            # Draw a feature that this node has not had. A constant one does not count as tried.
            drawn = position + int(uniform[draws % len(uniform)] * (len(order) - position))
            order[position], order[drawn], draws = order[drawn], order[position], draws + 1
            if not _sort_rows(columns[order[position]], members, scratch):
                continue
            gain, cut = _best_threshold(scratch, len(members), sample, totals, left, weight, min_leaf)
            if gain > best_gain:
                best_gain, feature[node], threshold[node] = gain, order[position], cut
            tried += 1
            if tried == tried_features:
                break
        if best_gain < 0:
            continue

        middle = start[node] + _partition(columns[feature[node]], members, threshold[node])
        child[node] = node_count
        start[node_count], end[node_count] = start[node], middle
        start[node_count + 1], end[node_count + 1] = middle, end[node]
        depth[node_count] = depth[node_count + 1] = depth[node] + 1
        node_count += 2
    return feature, threshold, child


@_compiled
def _descend(columns: np.ndarray, rows: np.ndarray, tree: tuple[np.ndarray, ...]) -> np.ndarray:
    feature, threshold, child = tree
    leaves = np.zeros(len(rows), np.intp)
    for position, row in enumerate(rows):
        node = 0
        while child[node]:
            node = child[node] + (columns[feature[node], row] > threshold[node])
        leaves[position] = node
    return leaves


def tree_predictions(
    columns: np.ndarray,
    wanted: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
    *,
    classes: np.ndarray | None = None,
    curvature: np.ndarray | None = None,
    tried_features: int | None = None,
    max_depth: int = -1,
    min_leaf: int = 1,
) -> np.ndarray:
    """Grow one tree, and predict some rows with it.

    Args:
        columns: A row for each feature and a column for each table row, the training rows first.
        wanted: The positions of the rows to predict.
        weights: How often each training row was drawn.
        targets: Each training row's number. For a tree of classes, all are 1.
        rng: Draws the features.
        classes: Each training row's class. By default there is only one.
        curvature: The loss's second derivative at each training row, which makes a leaf a Newton step.
        tried_features: How many features each split draws; by default the square root of their number.
        max_depth: The most splits above a leaf; no limit by default.
        min_leaf: The fewest rows in a leaf.

    Returns:
        For each wanted row, its leaf's mean target in a column for each class.
    """
    rows = np.flatnonzero(weights).astype(np.uint32)
    labels = np.zeros(len(weights), np.uint32) if classes is None else classes.astype(np.uint32)
    class_count = int(labels.max()) + 1
    tried_features = tried_features or int(np.sqrt(len(columns)))
    sample = (weights.astype(float), labels, targets.astype(float))
    most_splits = len(rows) if max_depth < 0 else 2**max_depth
    uniform = rng.random(most_splits * tried_features + 1)
    tree = _grow(columns, rows, sample, class_count, (tried_features, max_depth, min_leaf), uniform)

    leaves, node_count = _descend(columns, rows, tree), tree[2].max() + 2
    sums = np.bincount(
        leaves * class_count + labels[rows], (weights * targets)[rows], node_count * class_count
    )
    mass = weights if curvature is None else weights * curvature
    sizes = np.maximum(np.bincount(leaves, mass[rows], node_count), 1e-12)
    means = sums.reshape(node_count, class_count) / sizes[:, None]
    return means[_descend(columns, wanted.astype(np.uint32), tree)]
