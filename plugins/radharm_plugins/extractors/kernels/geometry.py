"""Kernels for shape features: the ROI's surface, extent and diameters."""

import numpy as np

from radharm_plugins.extractors.kernels import kernel


@kernel("(u1[:, :, ::1],)")
def count_cubes(mask: np.ndarray) -> np.ndarray:
    """Count the 2 x 2 x 2 cubes of voxels that the ROI's surface crosses, by marching cubes case.

    Bit 4z + 2y + x of a case is set if the cube's corner (z, y, x) is in the ROI.

    Returns:
        One row for each of the 256 cases: the number of cubes, and the sums of their z, y and x.
    """
    totals = np.zeros((256, 4))
    depth, height, width = mask.shape
    words = np.zeros(width // 8 + 1, np.uint64)
    cases = words.view(np.uint8)
    for z in range(depth - 1):
        for y in range(height - 1):
            a, b, c, d = mask[z, y], mask[z, y + 1], mask[z + 1, y], mask[z + 1, y + 1]
            for x in range(width - 1):
                left = a[x] + 4 * b[x] + 16 * c[x] + 64 * d[x]
                cases[x] = left + 2 * (a[x + 1] + 4 * b[x + 1] + 16 * c[x + 1] + 64 * d[x + 1])
            # Test eight cubes at once, and skip them if all are empty or all are full.
            for word in range(words.size):
                if words[word] and ~words[word]:
                    for x in range(8 * word, 8 * word + 8):
                        case = cases[x]
                        if 0 < case < 255:
                            totals[case, 0] += 1
                            totals[case, 1] += z
                            totals[case, 2] += y
                            totals[case, 3] += x
    return totals


@kernel("(u4[::1], i8, i8, i8)")
def extents(voxels: np.ndarray, depth: int, height: int, width: int) -> tuple:
    """Find where each line of voxels enters and leaves the ROI, and sum the voxels' coordinates.

    Returns:
        The first and last x of each line (z, y), the first and last y of each line (z, x), and the moments.
        0 marks an empty line, which is safe because the box is padded. The moments are the sums of the
        products of z, y, x and 1 with each other, in voxels, as the lower triangle of a 4 x 4 matrix.
    """
    x_ends, y_ends = np.zeros((2, depth, height), np.int64), np.zeros((2, depth, width), np.int64)
    moments = np.zeros((4, 4))
    n = 0
    while n < voxels.size:
        line = voxels[n] // width
        z, y, start = line // height, line % height, line * width
        x_ends[0, z, y] = voxels[n] - start
        first, last = y_ends[0, z], y_ends[1, z]
        count = sum_x = sum_xx = x = 0
        while n < voxels.size and voxels[np.uintp(n)] < start + width:
            x = voxels[np.uintp(n)] - start
            if not first[np.uintp(x)]:
                first[np.uintp(x)] = y
            last[np.uintp(x)] = y
            count += 1
            sum_x += x
            sum_xx += x * x
            n += 1
        x_ends[1, z, y] = x
        moments[0, 0] += count * z * z
        moments[1, 0] += count * z * y
        moments[1, 1] += count * y * y
        moments[2, 0] += sum_x * z
        moments[2, 1] += sum_x * y
        moments[2, 2] += sum_xx
        moments[3, 0] += count * z
        moments[3, 1] += count * y
        moments[3, 2] += sum_x
    return x_ends, y_ends, moments


@kernel("(f8[:, ::1], i8, i8, UniTuple(f8, 3), f8)", reorder=True)
def squared_diameter(
    points: np.ndarray, start: int, stop: int, sizes: tuple[float, float, float], best: float
) -> float:
    """Return the squared diameter of the surface around some voxels, or `best` if that is larger.

    `points[:, start:stop]` are the voxels' centres in mm. The surface is half a voxel away from them along
    each axis. Its longest chord therefore joins two centres, and is extended along one axis by the voxel's
    size in that axis, from `sizes`.
    """

    def squared_chord(a: float, b: float, c: float) -> float:
        u, v, w = sizes
        return a * a + b * b + c * c + max(u * (u + 2 * a), v * (v + 2 * b), w * (w + 2 * c))

    z, y, x = points[0, start:stop], points[1, start:stop], points[2, start:stop]
    z_low = y_low = x_low = 1e300
    z_high = y_high = x_high = 0.0
    for i in range(z.size):
        z_low, y_low, x_low = min(z_low, z[i]), min(y_low, y[i]), min(x_low, x[i])
        z_high, y_high, x_high = max(z_high, z[i]), max(y_high, y[i]), max(x_high, x[i])
    for i in range(z.size):
        a, b, c = z[i], y[i], x[i]
        # Skip a point if even the farthest corner of the bounding box is too close to it.
        if (
            squared_chord(max(a - z_low, z_high - a), max(b - y_low, y_high - b), max(c - x_low, x_high - c))
            > best
        ):
            for j in range(i + 1):
                square = squared_chord(abs(a - z[j]), abs(b - y[j]), abs(c - x[j]))
                best = square if square > best else best
    return best


@kernel("(i8[:, :, :], f8, f8)")
def plane_hulls(ends: np.ndarray, line_spacing: float, end_spacing: float) -> tuple[float, np.ndarray]:
    """Return the largest squared diameter within any plane, and mark the corners of each convex hull.

    `ends[side, plane, line]` is the first (side 0) or last (side 1) voxel of a line, as from `extents`.
    """
    _, planes, lines = ends.shape
    corners = np.zeros((2, planes, lines), np.uint8)
    hull, points = np.empty(lines, np.int64), np.zeros((3, 2 * lines * planes))
    starts, count = np.zeros(planes + 1, np.int64), 0
    for plane in range(planes):
        for side in range(2):
            end, size = ends[side, plane], 0
            # Build this side of the hull, dropping earlier points where it would bend inwards.
            for line in range(lines):
                if end[line]:
                    while size > 1:
                        a, b = hull[size - 2], hull[size - 1]
                        turn = (b - a) * (end[line] - end[a]) - (line - a) * (end[b] - end[a])
                        if turn * (1 - 2 * side) > 0:
                            break
                        size -= 1
                    hull[size] = line
                    size += 1
            for line in hull[:size]:
                corners[side, plane, line] = 1
                points[0, count], points[1, count] = line * line_spacing, end[line] * end_spacing
                count += 1
        starts[plane + 1] = count
    best = 0.0
    for visit in range(planes):
        # Start with the middle planes. They tend to be the widest, so most later points can be skipped.
        plane = (visit + planes // 2) % planes
        best = squared_diameter(
            points, starts[plane], starts[plane + 1], (line_spacing, end_spacing, 0.0), best
        )
    # Midway between two planes, the surface has a point for each voxel of either plane.
    for plane in range(planes - 1):
        best = squared_diameter(points, starts[plane], starts[plane + 2], (0.0, 0.0, 0.0), best)
    return best, corners
