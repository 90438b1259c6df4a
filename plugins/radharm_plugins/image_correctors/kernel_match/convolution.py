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
    # Four rows are summed at a time, for two columns of weights. So the weights are filled up with zeros.
    weights = np.zeros((column_radius + 2, row_radius + 4))
    weights[: column_radius + 1, : row_radius + 1] = quadrant.T
    # The centre's row and column are their own mirror images, and will be added twice.
    weights[0] /= 2
    weights[:, 0] /= 2
    plane, folded = np.empty((rows, columns)), np.zeros((row_radius + 4, columns))
    inner, outer, line = np.empty(columns), np.empty(columns), np.empty(width)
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
            for at in range(width):
                line[at] = 0.0
            for across in range(0, column_radius + 1, 2):
                for x in range(columns):
                    inner[x], outer[x] = 0.0, 0.0
                for down in range(0, row_radius + 1, 4):
                    row = uintp(down)
                    a, b, c, d = weights[across, down : down + 4]
                    e, f, g, h = weights[across + 1, down : down + 4]
                    if a == b == c == d == e == f == g == h == 0:
                        continue
                    for x in range(columns):
                        p, q = folded[row, x], folded[row + uintp(1), x]
                        r, s = folded[row + uintp(2), x], folded[row + uintp(3), x]
                        inner[x] += (a * p + b * q) + (c * r + d * s)
                        outer[x] += (e * p + f * q) + (g * r + h * s)
                left, right = uintp(column_radius - across), uintp(column_radius + across)
                for at in range(width):
                    line[at] += inner[left + at] + inner[right + at]
                if across < column_radius:
                    left, right = left - uintp(1), right + uintp(1)
                    for at in range(width):
                        line[at] += outer[left + at] + outer[right + at]
            for at in range(width):
                result[z, y, uintp(column_radius) + at] = line[at]
