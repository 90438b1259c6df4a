"""The compiled convolution. Every voxel's sum has the same order, so a voxel is the same in any box.

A slice is taken as one line of pixels, in which the pixel below lies a row's length further on.
"""

import numpy as np

from radharm_plugins.extractors.kernels import kernel
from radharm_plugins.extractors.kernels.lanes import LANES, filled, load, multiply_add, store

#: So many pixels are filtered at a time, so that their partial sums stay in the CPU's cache.
_BLOCK = 15 * LANES


@kernel("void(f8[:, :, ::1], f8[:, ::1], f8[::1], f8[:, :, ::1])")
def convolve(voxels: np.ndarray, quadrant: np.ndarray, axial: np.ndarray, result: np.ndarray) -> None:
    """Filter with a kernel that is symmetric along each axis.

    Args:
        voxels: A box with the kernel's radius as its margin.
        quadrant: The weights within a slice, from the centre on.
        axial: The weights of all slices that a voxel reads.
        result: An array for the slices that have all those neighbours. Its margin means nothing afterwards.
    """
    _, rows, columns = voxels.shape
    row_radius, column_radius = len(quadrant) - 1, quadrant.shape[1] - 1
    # The centre's row and column are their own mirror images, and will be added twice.
    weights = quadrant.T.copy()
    weights[0] /= 2
    weights[:, 0] /= 2
    heights = np.array([np.flatnonzero(column).max() + 1 if column.any() else 0 for column in weights])
    first, length = row_radius * columns + column_radius, _BLOCK + 2 * column_radius // LANES * LANES + LANES
    plane, folded = np.zeros(rows * columns + LANES), np.empty((row_radius + 1, LANES))
    sums = np.zeros((column_radius + 1, length))
    for z in range(len(result)):
        for neighbour in range(len(axial)):
            weight, pixels = axial[neighbour], voxels[z + neighbour].ravel()
            for at in range(len(pixels)):
                plane[at] = weight * pixels[at] + (plane[at] if neighbour else 0.0)
        for start in range(first, rows * columns - first, _BLOCK):
            count = min(_BLOCK, rows * columns - first - start)
            for at in range(0, count + 2 * column_radius, LANES):
                centre = start - column_radius + at
                for down in range(row_radius + 1):
                    pair = load(plane, centre - down * columns) + load(plane, centre + down * columns)
                    store(folded, down * LANES, pair)
                for across in range(column_radius + 1):
                    total = filled(0.0)
                    for down in range(heights[across]):
                        total = multiply_add(load(folded, down * LANES), filled(weights[across, down]), total)
                    store(sums, across * length + at, total)
            for at in range(0, count, LANES):
                total = filled(0.0)
                for across in range(column_radius + 1):
                    centre = across * length + column_radius + at
                    total += load(sums, centre - across) + load(sums, centre + across)
                # The last vector may end in the margin's rows, which are longer than it.
                store(result, z * rows * columns + start + at, total)


@kernel("b1(f8[::1])")
def are_whole(values: np.ndarray) -> bool:
    """Whether all values are whole numbers."""
    others = 0
    for at in range(len(values)):
        others += values[at] != np.rint(values[at])
    return not others
