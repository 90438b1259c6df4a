"""Kernels that count the texture matrices.

They share these arguments:

- `levels` is the ROI's box of grey levels, padded with zeros and flattened.
- `ranks` is the same box, with the levels that occur renumbered 1, 2, 3 and so on.
- `voxels` are the ROI's indices into that box, ascending.
- `steps` are the positive index differences between a voxel and its neighbours.

The box is processed in blocks. Comparisons with neighbours run over a whole block, on 16-bit integers and
without branches, so that the compiler vectorises them. Only the counting goes voxel by voxel.
"""

import numpy as np
from numpy import uint16, uintp

from radharm_plugins.extractors.kernels import kernel

_BLOCK = 1024


@kernel("(u4[::1], i8)")
def _block(voxels: np.ndarray, first: int) -> tuple[np.int64, int, int]:
    """Find the block that starts at `voxels[first]`.

    Returns:
        Its start and size in the flattened box, and the index in `voxels` of the next block's first voxel.
    """
    start = np.int64(voxels[first])
    low, high = first + 1, min(first + _BLOCK, voxels.size)
    while low < high:
        middle = (low + high) // 2
        if voxels[middle] - start < _BLOCK:
            low = middle + 1
        else:
            high = middle
    return start, voxels[low - 1] - start + 1, low


@kernel("(u2[::1], u2[::1], i8, u2, u2, u2[::1])")
def _extend_runs(
    behind: np.ndarray,
    position_behind: np.ndarray,
    step: int,
    base: int,
    level_count: int,
    columns: np.ndarray,
) -> None:
    """Find each voxel's position in its run along `step`, and from that its column in the tally.

    This is a separate function because LLVM does not vectorise its first loop inside another loop.
    """
    here, position = behind[step:], position_behind[step:]
    if step == 1:
        last = np.int64(position_behind[0])
        for k in range(columns.size):
            # Without a branch: last + 1 if the two levels are equal, and otherwise 0.
            last = (last + 1) & (np.int64(behind[k] ^ here[k]) - 1) >> 63
            position[k] = last
    else:
        for k in range(columns.size):
            position[k] = uint16(position_behind[k] + 1) * (behind[k] == here[k])
    for k in range(columns.size):
        other, along = behind[k], position[k]
        columns[k] = base + (uint16(level_count + along) if along else other)


@kernel("(u2[::1], u4[::1], i8[::1], f8[:, :, ::1], f8[:, :, ::1], f8[::1])")
def pairs_and_runs(
    ranks: np.ndarray,
    voxels: np.ndarray,
    steps: np.ndarray,
    pairs: np.ndarray,
    runs: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Count the co-occurrence matrix (GLCM) and the run length matrix (GLRLM) of each step.

    Both matrices are derived from one tally, to which each voxel adds one count for each step. If the voxel
    one step back has another level, it counts that level. Otherwise it counts its position in their run.
    The tally has `steps.size * (levels + 1 + maximum run length)` columns, which must be under 2 ** 16.

    The results are written to `pairs`, to `runs`, which must be zeroed, and to `totals`, the number of
    pairs for each step.

    Returns:
        The length of the longest run.
    """
    directions, level_count, max_length = runs.shape
    width = level_count + 1 + max_length
    tally = np.zeros((level_count + 1) * directions * width, np.uint32)
    # `positions` holds each voxel's position in its run. It goes only as far back as the longest step.
    reach = 0
    for step in steps:
        reach = max(reach, step)
    positions = np.empty((directions, min(4 * reach + 2 * _BLOCK, reach + ranks.size)), uint16)
    columns = np.empty(directions * _BLOCK, uint16)
    first, origin = 0, voxels[0] - reach
    while first < voxels.size:
        start, size, last = _block(voxels, first)
        if start + size - origin > positions.shape[1]:
            for d in range(directions):
                kept, moved = positions[d, reach - steps[d] :], positions[d, start - steps[d] - origin :]
                for k in range(min(steps[d], moved.size)):
                    kept[k] = moved[k]
            origin = start - reach
        for d in range(directions):
            step, column = steps[d], columns[d * _BLOCK : d * _BLOCK + size]
            _extend_runs(
                ranks[start - step :],
                positions[d, start - origin - step :],
                step,
                d * width,
                level_count,
                column,
            )
        for n in range(first, last):
            voxel = voxels[uintp(n)]
            slot, row = uintp(voxel - start), uintp(ranks[voxel] * directions * width)
            # The usual number of steps has a loop of its own, which is unrolled.
            if directions == 13:
                for d in range(13):
                    tally[row + columns[uintp(d * _BLOCK) + slot]] += 1
            else:
                for d in range(directions):
                    tally[row + columns[uintp(d * _BLOCK) + slot]] += 1
        first = last

    longest = 1
    for d in range(directions):
        total = 0.0
        for i in range(level_count):
            counts = tally[((i + 1) * directions + d) * width :]
            started = 0.0
            for j in range(level_count):
                pairs[d, j, i] = counts[j + 1]
                started += counts[j + 1]
            total += started
            started += counts[0]
            length, continued = 0, 0.0
            while started:
                longer = float(counts[level_count + 1 + length])
                runs[d, i, length] = started - longer
                started = longer
                continued += longer
                length += 1
            pairs[d, i, i] = continued
            total += continued
            longest = max(longest, length)
        totals[d] = total
    return longest


@kernel("(u2[::1], u2[::1], u4[::1], i8[::1], u2, f8[:, ::1], f8[::1])")
def neighbourhoods(
    levels: np.ndarray,
    ranks: np.ndarray,
    voxels: np.ndarray,
    steps: np.ndarray,
    tolerance: int,
    dependence: np.ndarray,
    differences: np.ndarray,
) -> None:
    """Count the dependence matrix (GLDM) and the neighbouring grey tone differences (NGTDM).

    A neighbour is dependent if its level differs by at most `tolerance`. The results are written to
    `dependence` and `differences`. The latter holds, for each level, the sum of the absolute differences
    between its voxels and the mean of their neighbours.
    """
    count, width = dependence.shape
    tally, difference_sums = np.zeros((count + 1) * width, np.uint32), np.zeros((count + 1) * width, np.int64)
    sums = np.empty(_BLOCK, np.uint32)
    neighbour_counts = np.empty(_BLOCK, uint16)
    dependent = np.empty(_BLOCK, uint16)
    lowest, span = np.empty(_BLOCK, uint16), np.empty(_BLOCK, uint16)
    first = 0
    while first < voxels.size:
        start, size, last = _block(voxels, first)
        here = levels[start:]
        for k in range(size):
            level = here[k]
            below, above = min(level - 1, tolerance), min(0xFFFF - level, tolerance)
            lowest[k], span[k] = level - below, below + above
        for k in range(size):
            sums[k] = neighbour_counts[k] = dependent[k] = 0
        for step in steps:
            ahead, behind = levels[start + step :], levels[start - step :]
            for k in range(size):
                sums[k] += ahead[k] + behind[k]
            for k in range(size):
                a, b, low, within = ahead[k], behind[k], lowest[k], span[k]
                neighbour_counts[k] += (a != 0) + (b != 0)
                dependent[k] += (uint16(a - low) <= within) + (uint16(b - low) <= within)
        for n in range(first, last):
            voxel = voxels[uintp(n)]
            slot, row = uintp(voxel - start), uintp(ranks[voxel] * width)
            neighbour_count = neighbour_counts[slot]
            tally[row + dependent[slot]] += 1
            difference_sums[row + neighbour_count] += abs(
                np.int64(levels[voxel] * neighbour_count) - np.int64(sums[slot])
            )
        first = last
    for i in range(count):
        differences[i] = 0
        for j in range(width):
            dependence[i, j] = tally[(i + 1) * width + j]
            differences[i] += difference_sums[(i + 1) * width + j] / max(j, 1)


@kernel("(u2[::1], u4[::1], i8[::1], u2[::1], u1[::1], i8)")
def zones(
    ranks: np.ndarray,
    voxels: np.ndarray,
    steps: np.ndarray,
    distinct: np.ndarray,
    lowest: np.ndarray,
    level_count: int,
) -> np.ndarray:
    """Count the size zone matrix (GLSZM), by labelling connected zones of one level.

    Each voxel gets a bit set, with one bit for each step: whether that earlier neighbour has the same level.
    Neighbours that touch each other are in one zone already, so `distinct[bits]` keeps one bit for each
    group of them. `lowest[bits]` is the index of the first bit that is set. The voxel takes that neighbour's
    label, and the labels of the other groups are merged with it by union-find.

    Returns:
        The matrix, with a column for each zone size that occurs. An extra first row holds those sizes.
    """
    labels, parent = np.empty(ranks.size, np.uint32), np.empty(voxels.size + 1, np.uint32)
    sizes, label_ranks = np.empty(voxels.size + 1, np.uint32), np.empty(voxels.size + 1, uint16)
    equal, back = np.empty(_BLOCK, uint16), np.zeros(steps.size + 1, uintp)
    links = np.empty(_BLOCK, uint16)
    block_labels = np.empty(_BLOCK, np.uint32)
    to_merge = np.empty(_BLOCK, np.uint32)
    for bit in range(steps.size):
        back[bit] = steps[bit]
    label_count = first = 0
    while first < voxels.size:
        start, size, last = _block(voxels, first)
        here = ranks[start:]
        for k in range(size):
            equal[k] = 0
        for bit in range(steps.size):
            behind, flag = ranks[start - steps[bit] :], uint16(1 << bit)
            for k in range(size):
                equal[k] |= flag * (behind[k] == here[k])
        for n in range(last - first):
            parent[uintp(label_count + n)], sizes[uintp(label_count + n)] = label_count + n, 0
        # These loops are kept separate, so that few loads wait for a store whose address is not yet known.
        block, merge_count = voxels[first:last], 0
        for n in range(block.size):
            links[n] = distinct[equal[uintp(block[n] - start)]]
        for n in range(block.size):
            voxel, bits = block[n], links[n]
            # Without a branch: write a new label, then copy the first equal neighbour's label over it.
            # A voxel without such a neighbour steps back by 0, and so keeps the new label.
            labels[voxel] = label_count
            label_count += bits == 0
            labels[voxel] = block_labels[n] = labels[voxel - back[lowest[bits]]]
        for n in range(block.size):
            voxel, label, others = block[n], block_labels[n], uint16(links[n] & (links[n] - 1))
            label_ranks[label] = ranks[voxel]
            sizes[label] += 1
            to_merge[uintp(merge_count)], links[uintp(merge_count)] = voxel, others
            merge_count += others != 0
        for n in range(merge_count):
            voxel, others = to_merge[n], links[n]
            while others:
                label, other = labels[voxel], labels[voxel - back[lowest[others]]]
                while parent[label] != parent[other]:
                    if parent[label] < parent[other]:
                        label, other = other, label
                    above = parent[label]
                    parent[label] = parent[other]
                    label = above
                others = uint16(others & (others - 1))
        first = last

    # A parent's label is lower than its child's, so one backward pass moves all sizes to the roots.
    largest = 0
    for n in range(label_count - 1, -1, -1):
        zone_size = sizes[uintp(n)]
        sizes[uintp(n)] = 0
        sizes[parent[uintp(n)]] += zone_size
        largest = zone_size if zone_size > largest else largest
    column_of = np.zeros(largest + 1, np.uint32)
    for n in range(label_count):
        column_of[sizes[n]] = 1
    width = 0
    for size in range(1, largest + 1):
        width += column_of[size]
    matrix, width = np.zeros((level_count + 1, width)), 0
    for size in range(1, largest + 1):
        if column_of[size]:
            column_of[size], matrix[0, width] = width, size
            width += 1
    column_of[0] = 0
    for n in range(label_count):
        matrix[label_ranks[n], column_of[sizes[n]]] += sizes[n] != 0
    return matrix
