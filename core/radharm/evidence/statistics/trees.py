"""Decision trees for the forests and the boosting, compiled with numba.

`compare` grows tens of thousands of small trees. scikit-learn spends most of that time on checking its input
and on sorting, so they are grown here, by the same rule: each split lowers the squared error the most.
For classes that is the Gini rule.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numba
import numpy as np

# Values that are closer than this count as equal, so that no split rests on a rounding error.
_TIE = 1e-7
# Unsigned, since numba would compute with a mix of signed and unsigned numbers in floating point.
_ONE, _WORD = np.uint64(1), np.uint64(64)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on its first call, and keep the result if some cache folder can be written."""
    with suppress(RuntimeError):
        return numba.njit(function, cache=True, error_model="numpy", forceinline=True)
    return numba.njit(function, error_model="numpy", forceinline=True)


class Columns(NamedTuple):
    """Features as trees read them. Each array has a row for each feature.

    Attributes:
        values: A column for each table row, the training rows first.
        ranks: Each training row's place in the order of values. No two rows share one.
    """

    values: np.ndarray
    ranks: np.ndarray


def ranked_columns(train: np.ndarray, test: np.ndarray) -> Columns:
    """Transpose the training and test rows, and sort each feature once for all the trees to come."""
    values = np.ascontiguousarray(np.hstack([train.T, test.T]), float)
    # Sorting is twice as fast as `argsort`. So each value carries its row in its last bits, far below a tie.
    row_bits = 2 ** len(train).bit_length() - 1
    keys = values[:, : len(train)].view(np.int64) & ~row_bits
    keys |= np.arange(len(train))
    keys.view(float).sort()
    return Columns(values, _places(keys, row_bits))


@_compiled
def _places(ordered_keys: np.ndarray, row_bits: int) -> np.ndarray:
    """Give each row's place among the keys of each feature."""
    ranks = np.empty(ordered_keys.shape, np.uint32)
    for feature, keys in enumerate(ordered_keys):
        for place, key in enumerate(keys):
            ranks[feature, key & row_bits] = place
    return ranks


@_compiled
def _count_bits(word: np.uint64) -> np.uint64:
    """Count the bits that are set. The compiler makes one instruction of this loop."""
    count = np.uint64(0)
    while word:
        word &= word - _ONE
        count += _ONE
    return count


@_compiled
def _sort_rows(ranks: np.ndarray, rows: np.ndarray, words: np.ndarray, ordered: np.ndarray) -> None:
    """Put the rows into `ordered` by their ranks.

    Each row sets the bit of its rank. Its place is then the number of set bits below its own.
    """
    bits, rows_before = words[0], words[1]
    for row in rows:
        bits[ranks[row] // _WORD] |= _ONE << (ranks[row] % _WORD)
    count = np.uint64(0)
    for word in range(len(bits)):
        rows_before[word] = count
        count += _count_bits(bits[word])
    for row in rows:
        own_word, lower_bits = ranks[row] // _WORD, (_ONE << (ranks[row] % _WORD)) - _ONE
        ordered[rows_before[own_word] + _count_bits(bits[own_word] & lower_bits)] = row
    for word in range(len(bits)):
        bits[word] = 0


@_compiled
def _better_threshold(
    column: np.ndarray,
    ordered: np.ndarray,
    sample: tuple[np.ndarray, ...],
    totals: np.ndarray,
    left: np.ndarray,
    weight: float,
    min_leaf: int,
    best_gain: float,
) -> tuple[float, float]:
    """Move the sorted rows to the left one by one. Return the best gain so far, and its threshold."""
    weights, classes, _, amounts, _ = sample
    left_weight = left_squares = right_squares = threshold = 0.0
    for label in range(len(totals)):
        left[label] = 0
        right_squares += totals[label] ** 2
    for position in range(len(ordered) - min_leaf):
        row = ordered[position]
        label, amount = classes[row], amounts[row]
        left_squares += amount * (2 * left[label] + amount)
        right_squares -= amount * (2 * (totals[label] - left[label]) - amount)
        left[label] += amount
        left_weight += weights[row]
        gain = left_squares / left_weight + right_squares / (weight - left_weight)
        if gain > best_gain and position + 1 >= min_leaf:
            value, next_value = column[row], column[ordered[position + 1]]
            if next_value - value > _TIE:
                best_gain, threshold = gain, (value + next_value) / 2
    return best_gain, threshold


@_compiled
def _partition(column: np.ndarray, rows: np.ndarray, threshold: float) -> int:
    """Move the rows that are at most the threshold to the front, and count them."""
    count = 0
    for position, row in enumerate(rows):
        rows[position], rows[count] = rows[count], row
        count += column[row] <= threshold
    return count


@_compiled
def _grow(
    values: np.ndarray,
    ranks: np.ndarray,
    rows: np.ndarray,
    sample: tuple[np.ndarray, ...],
    class_count: int,
    limits: tuple[int, int, int],
    uniform: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return each node's feature, threshold, left child and prediction.

    The left child is 0 in a leaf, and the right child follows it. A node predicts the sum of its rows'
    `amounts` in each class, over the sum of their `masses`.
    """
    tried_features, max_depth, min_leaf = limits
    weights, classes, targets, amounts, masses = sample
    most = 2 * len(rows) + 1
    feature, threshold, child = np.zeros(most, np.uintp), np.zeros(most), np.zeros(most, np.uintp)
    start, end, depth = np.zeros(most, np.intp), np.zeros(most, np.intp), np.zeros(most, np.intp)
    prediction = np.empty((most, class_count))
    words, scratch = np.zeros((2, ranks.shape[1] // 64 + 1), np.uint64), np.zeros_like(rows)
    totals, left, order = np.zeros(class_count), np.zeros(class_count), np.arange(len(values))
    end[0], node_count, draws = len(rows), 1, 0
    for node in range(most):
        if node == node_count:
            break
        members, ordered = rows[start[node] : end[node]], scratch[start[node] : end[node]]
        weight, mass, is_pure = 0.0, 0.0, True
        totals.fill(0)
        for row in members:
            totals[classes[row]] += amounts[row]
            weight, mass = weight + weights[row], mass + masses[row]
            is_pure &= (classes[row] == classes[members[0]]) & (targets[row] == targets[members[0]])
        for label in range(class_count):
            prediction[node, label] = totals[label] / max(mass, 1e-12)
        if is_pure or depth[node] == max_depth or len(members) < 2 * min_leaf:
            continue

        best_gain, tried = -1.0, 0
        for position in range(len(order)):
            # Draw a feature that this node has not had. A constant one does not count as tried.
            drawn = position + int(uniform[draws % len(uniform)] * (len(order) - position))
            order[position], order[drawn], draws = order[drawn], order[position], draws + 1
            column = values[order[position]]
            _sort_rows(ranks[order[position]], members, words, ordered)
            if column[ordered[-1]] - column[ordered[0]] <= _TIE:
                continue
            gain, cut = _better_threshold(column, ordered, sample, totals, left, weight, min_leaf, best_gain)
            if gain > best_gain:
                best_gain, feature[node], threshold[node] = gain, order[position], cut
            tried += 1
            if tried == tried_features:
                break
        if best_gain < 0:
            continue

        middle = start[node] + _partition(values[feature[node]], members, threshold[node])
        child[node] = node_count
        start[node_count], end[node_count] = start[node], middle
        start[node_count + 1], end[node_count + 1] = middle, end[node]
        depth[node_count] = depth[node_count + 1] = depth[node] + 1
        node_count += 2
    return feature, threshold, child, prediction


@_compiled
def _predict(values: np.ndarray, rows: np.ndarray, tree: tuple[np.ndarray, ...]) -> np.ndarray:
    """Give each row the prediction of the leaf that it falls in."""
    feature, threshold, child, prediction = tree
    predicted = np.empty((len(rows), prediction.shape[1]))
    for position, row in enumerate(rows):
        node = np.uintp(0)
        while child[node]:
            node = child[node] + np.uintp(values[feature[node], row] > threshold[node])
        for label in range(prediction.shape[1]):
            predicted[position, label] = prediction[node, label]
    return predicted


def tree_predictions(
    columns: Columns,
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
        columns: The features, from `ranked_columns`.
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
    rows = np.flatnonzero(weights > 0).astype(np.uint32)
    weights, targets = weights.astype(float), targets.astype(float)
    labels = np.zeros(len(weights), np.uint32) if classes is None else classes.astype(np.uint32)
    masses = weights if curvature is None else weights * curvature
    sample = (weights, labels, targets, weights * targets, masses)
    tried_features = tried_features or math.isqrt(len(columns.values))
    most_splits = len(rows) if max_depth < 0 else 2**max_depth
    uniform = rng.random(most_splits * tried_features + 1)
    tree = _grow(
        *columns, rows, sample, int(labels.max()) + 1, (tried_features, max_depth, min_leaf), uniform
    )
    return _predict(columns.values, wanted.astype(np.uint32), tree)
