"""The compiled parts of the filter that adapts to edges. A voxel's sums have one order in any box."""

import numpy as np
from numpy import uintp

from radharm_plugins.extractors.kernels import kernel


@kernel("void(f8[:, ::1], f8[::1], f8[::1], f8[:, ::1])")
def blur(image: np.ndarray, down: np.ndarray, across: np.ndarray, result: np.ndarray) -> None:
    """Filter along both axes with symmetric weights, given from the centre on. The image's edge repeats."""
    rows, columns = image.shape
    start, width = uintp(len(across) - 1), uintp(columns)
    line = np.empty(columns + 2 * (len(across) - 1))
    for y in range(rows):
        for x in range(width):
            line[start + x] = down[0] * image[y, x]
        for step in range(1, len(down)):
            weight, above, below = down[step], uintp(max(y - step, 0)), uintp(min(y + step, rows - 1))
            for x in range(width):
                line[start + x] += weight * (image[above, x] + image[below, x])
        for step in range(1, len(across)):
            line[step - 1], line[-step] = line[start], line[-len(across)]
        for x in range(width):
            result[y, x] = across[0] * line[start + x]
        for step in range(1, len(across)):
            weight, left, right = across[step], start - uintp(step), start + uintp(step)
            for x in range(width):
                result[y, x] += weight * (line[left + x] + line[right + x])


@kernel("void(f8[:, ::1], f8[:, ::1], f8, f8, f8[:, ::1], f8[:, ::1])")
def edge_shape(
    smooth: np.ndarray, fine: np.ndarray, tall: float, wide: float, slope: np.ndarray, bend: np.ndarray
) -> None:
    """Write the size of `smooth`'s gradient, and the curvature of `fine` along it less that across it.

    The unit of length is `tall` rows or `wide` columns. The two outermost pixels are left as they are.
    """
    one, two, three, four = uintp(1), uintp(2), uintp(3), uintp(4)
    width = uintp(max(smooth.shape[1] - 4, 0))
    for y in range(2, smooth.shape[0] - 2):
        for x in range(width):
            down = (smooth[y + 1, x + two] - smooth[y - 1, x + two]) * (tall / 2)
            across = (smooth[y, x + three] - smooth[y, x + one]) * (wide / 2)
            centre = 2 * fine[y, x + two]
            straight = (fine[y - 2, x + two] + fine[y + 2, x + two] - centre) * (tall * tall / 4)
            straight -= (fine[y, x] + fine[y, x + four] - centre) * (wide * wide / 4)
            skew = (
                fine[y + 1, x + three] - fine[y + 1, x + one] - fine[y - 1, x + three] + fine[y - 1, x + one]
            )
            square = down * down + across * across
            slope[y, x + two] = np.sqrt(square)
            turned = (down * down - across * across) * straight + down * across * skew * (tall * wide)
            bend[y, x + two] = turned / (square + 1)


@kernel("void(f8[:, :, ::1], f8[:, :, ::1], f8[:, ::1], f8[:, :, ::1], f8[:, ::1])")
def blend(
    terms: np.ndarray, guides: np.ndarray, knots: np.ndarray, weights: np.ndarray, result: np.ndarray
) -> None:
    """Add the terms to a slice, with weights by guide, knot and term that are linear between the knots."""
    rows, columns = result.shape
    hat, total = np.empty(columns), np.empty(columns)
    last = knots.shape[1] - 1
    for y in range(rows):
        for guide in range(len(knots)):
            for knot in range(last + 1):
                peak = knots[guide, knot]
                rise = 1 / (peak - knots[guide, knot - 1]) if knot > 0 else 0.0
                fall = 1 / (knots[guide, knot + 1] - peak) if knot < last else 0.0
                used = 0
                for x in range(columns):
                    distance = guides[guide, y, x] - peak
                    hat[x] = max(1 - max(-distance * rise, distance * fall), 0.0)
                    used += hat[x] > 0
                if not used:
                    continue
                total[:] = weights[guide, knot, 0]
                # The first term is 1. The ten others are summed five at a time, which halves the time.
                for term in range(1, len(terms), 5):
                    a, b, c, d, e = weights[guide, knot, term : term + 5]
                    for x in range(columns):
                        some = a * terms[term, y, x] + b * terms[term + 1, y, x] + c * terms[term + 2, y, x]
                        total[x] += some + (d * terms[term + 3, y, x] + e * terms[term + 4, y, x])
                for x in range(columns):
                    result[y, x] += hat[x] * total[x]
