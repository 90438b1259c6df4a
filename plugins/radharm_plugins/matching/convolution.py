"""The compiled convolution. Every voxel's sum has the same order, so a voxel is the same in any box."""

import numpy as np
from numba import uintp

from radharm_plugins.extractors.kernels import kernel


@kernel("void(f8[:, :, ::1], f8[:, ::1], f8[::1], f8[:, :, ::1])")
def convolve(voxels: np.ndarray, quadrant: np.ndarray, axial: np.ndarray, result: np.ndarray) -> None:
    """Filter with a kernel that is symmetric along each axis.

    Args:
        voxels: A box with the kernel's radius as its margin.
        quadrant: The weights within a slice, from the centre on.
        axial: The weights of all slices that a voxel reads.
        result: An array of the same shape. Its margin is left as it is.
    """
    slices, rows, columns = voxels.shape
    slice_radius, row_radius, column_radius = len(axial) // 2, len(quadrant) - 1, quadrant.shape[1] - 1
    width = uintp(columns - 2 * column_radius)
    plane, folded, line = np.empty((rows, columns)), np.empty(columns), np.empty(width)
    for z in range(slice_radius, slices - slice_radius):
        plane[:] = 0.0
        for neighbour in range(len(axial)):
            weight = axial[neighbour]
            for y in range(rows):
                for x in range(columns):
                    plane[y, x] += weight * voxels[z - slice_radius + neighbour, y, x]
        for y in range(row_radius, rows - row_radius):
            line[:] = 0.0
            for down in range(row_radius + 1):
                above, below = plane[y - down], plane[y + down]
                for x in range(columns):
                    folded[x] = above[x] + below[x]
                for across in range(column_radius + 1):
                    weight = quadrant[down, across]
                    if weight == 0:
                        continue
                    # The centre's row and column are their own mirror images, and were added twice.
                    if down == 0:
                        weight /= 2
                    if across == 0:
                        weight /= 2
                    left, right = uintp(column_radius - across), uintp(column_radius + across)
                    for at in range(width):
                        line[at] += weight * (folded[left + at] + folded[right + at])
            for at in range(width):
                result[z, y, uintp(column_radius) + at] = line[at]
