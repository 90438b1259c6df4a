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
    # Rows are summed four at a time, which halves the time. So the weights are filled up with zeros.
    weights = np.zeros((row_radius + 4, column_radius + 1))
    weights[: row_radius + 1] = quadrant
    # The centre's row and column are their own mirror images, and will be added twice.
    weights[0] /= 2
    weights[:, 0] /= 2
    plane, folded = np.empty((rows, columns)), np.zeros((row_radius + 4, columns))
    summed, line = np.empty(columns), np.empty(width)
    for z in range(slice_radius, slices - slice_radius):
        plane[:] = 0.0
        for neighbour in range(len(axial)):
            weight = axial[neighbour]
            for y in range(rows):
                for x in range(columns):
                    plane[y, x] += weight * voxels[z - slice_radius + neighbour, y, x]
        for y in range(row_radius, rows - row_radius):
            for down in range(row_radius + 1):
                above, below = uintp(y - down), uintp(y + down)
                for x in range(columns):
                    folded[down, x] = plane[above, x] + plane[below, x]
            line[:] = 0.0
            for across in range(column_radius + 1):
                summed[:] = 0.0
                for down in range(0, row_radius + 1, 4):
                    row = uintp(down)
                    a, b = weights[row, across], weights[row + uintp(1), across]
                    c, d = weights[row + uintp(2), across], weights[row + uintp(3), across]
                    if a == 0 and b == 0 and c == 0 and d == 0:
                        continue
                    for x in range(columns):
                        near = a * folded[row, x] + b * folded[row + uintp(1), x]
                        far = c * folded[row + uintp(2), x] + d * folded[row + uintp(3), x]
                        summed[x] += near + far
                left, right = uintp(column_radius - across), uintp(column_radius + across)
                for at in range(width):
                    line[at] += summed[left + at] + summed[right + at]
            for at in range(width):
                result[z, y, uintp(column_radius) + at] = line[at]
