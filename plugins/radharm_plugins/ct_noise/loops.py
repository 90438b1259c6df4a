"""The compiled loops over patches. A patch's sums have one order, so it is the same in any box.

Arrays are by patch row, patch column and the patch's pixels or `rfft2` cells.
"""

import numpy as np
from numpy import uintp

from radharm_plugins.extractors.kernels import kernel, subroutine
from radharm_plugins.extractors.kernels.lanes import LANES, filled, load, multiply_add, store, where

_ZERO = np.float32(0)


@subroutine()
def _transform(matrix: np.ndarray, squares: np.ndarray, between: np.ndarray, result: np.ndarray) -> None:
    """Write `matrix @ square @ matrix.T` for the square in each lane of the last axis."""
    outputs, inputs = matrix.shape
    for source, target, lines in ((squares, between, inputs), (between, result, outputs)):
        for line in range(lines):
            for output in range(0, outputs, 2):
                first = second = filled(_ZERO)
                for at in range(inputs):
                    values = load(source, (line * inputs + at) * LANES)
                    first = multiply_add(values, filled(matrix[output, at]), first)
                    second = multiply_add(values, filled(matrix[output + 1, at]), second)
                store(target, (output * lines + line) * LANES, first)
                store(target, ((output + 1) * lines + line) * LANES, second)


@kernel("void(f4[:, ::1], f4[:, ::1], c8[:, :, :, ::1], f4[:, :, :, ::1], f4[:, ::1], f4[:, ::1])")
def analyse_patches(
    pixels: np.ndarray,
    waves: np.ndarray,
    coefficients: np.ndarray,
    power: np.ndarray,
    means: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Fill the last four arrays. `waves` has the cosine and the sine of each frequency, under the window."""
    rows, columns, side, width = coefficients.shape
    step, sine = side // 2, waves[0] / waves[0].sum()
    patches, between = (
        np.zeros((side, side, LANES), np.float32),
        np.empty((2 * width, side, LANES), np.float32),
    )
    parts, sums = np.empty((2 * width, 2 * width, LANES), np.float32), np.empty((2, LANES), np.float32)
    for first in range(0, rows * columns, LANES):
        lanes = uintp(min(LANES, rows * columns - first))
        for lane in range(lanes):
            row, column = divmod(first + np.intp(lane), columns)
            top, left = uintp(row * step), uintp(column * step)
            for y in range(uintp(side)):
                for x in range(uintp(side)):
                    patches[y, x, lane] = pixels[top + y, left + x]
        total = share = filled(_ZERO)
        for y in range(side):
            line_total = line_share = filled(_ZERO)
            for x in range(side):
                values = load(patches, (y * side + x) * LANES)
                line_total += where(values == values, values * sine[x], filled(_ZERO))
                line_share += where(values == values, filled(sine[x]), filled(_ZERO))
            total, share = total + line_total * sine[y], share + line_share * sine[y]
        store(sums, 0, total)
        store(sums, LANES, share)
        for lane in range(lanes):
            sums[0, lane] /= max(sums[1, lane], np.float32(1e-6))
        for at in range(0, patches.size, LANES):
            values = load(patches, at)
            store(patches, at, where(values == values, values - load(sums, 0), filled(_ZERO)))
        _transform(waves, patches, between, parts)
        for lane in range(lanes):
            row, column = divmod(first + np.intp(lane), columns)
            means[row, column], shares[row, column] = sums[0, lane], sums[1, lane]
            cells, one, two = coefficients[row, column], uintp(1), uintp(2)
            for u in range(uintp(width)):
                mirrored = uintp(side) - u if u else u
                for v in range(uintp(width)):
                    cos_cos, cos_sin = parts[two * u, two * v, lane], parts[two * u, two * v + one, lane]
                    sin_cos, sin_sin = (
                        parts[two * u + one, two * v, lane],
                        parts[two * u + one, two * v + one, lane],
                    )
                    cells[mirrored, v] = complex(cos_cos + sin_sin, sin_cos - cos_sin)
                    cells[u, v] = complex(cos_cos - sin_sin, -sin_cos - cos_sin)
            # Without the mean, this holds only rounding errors, which would pass for texture.
            cells[0, 0] = 0
            pairs, squares = cells.ravel(), power[row, column].ravel()
            for at in range(len(squares)):
                squares[at] = pairs[at].real * pairs[at].real + pairs[at].imag * pairs[at].imag


@kernel("void(c8[:, :, :, :], f4[:, :, :, ::1], f4[:, ::1], f4[:, ::1])")
def add_patches(coefficients: np.ndarray, factors: np.ndarray, waves: np.ndarray, pixels: np.ndarray) -> None:
    """Add the patches of the coefficients times the factors. `waves` has a row for each pixel."""
    rows, columns, side, width = coefficients.shape
    step, one, two = side // 2, uintp(1), uintp(2)
    parts, between = (
        np.zeros((2 * width, 2 * width, LANES), np.float32),
        np.empty((side, 2 * width, LANES), np.float32),
    )
    patches = np.empty((side, side, LANES), np.float32)
    for first in range(0, rows * columns, LANES):
        lanes = uintp(min(LANES, rows * columns - first))
        for lane in range(lanes):
            row, column = divmod(first + np.intp(lane), columns)
            cells, gains = coefficients[row, column], factors[row, column]
            for u in range(uintp(width)):
                mirrored = uintp(side) - u if u else u
                for v in range(uintp(width)):
                    own, other = cells[u, v], cells[mirrored, v]
                    gain, other_gain = gains[u, v], gains[mirrored, v]
                    a, b, c, d = (
                        own.real * gain,
                        other.real * other_gain,
                        own.imag * gain,
                        other.imag * other_gain,
                    )
                    parts[two * u, two * v, lane], parts[two * u, two * v + one, lane] = a + b, -c - d
                    parts[two * u + one, two * v, lane], parts[two * u + one, two * v + one, lane] = (
                        d - c,
                        b - a,
                    )
        _transform(waves, parts, between, patches)
        for lane in range(lanes):
            row, column = divmod(first + np.intp(lane), columns)
            top, left = uintp(row * step), uintp(column * step)
            for y in range(uintp(side)):
                for x in range(uintp(side)):
                    pixels[top + y, left + x] += patches[y, x, lane]


@kernel("f4[:, :, ::1](f4[:, :, ::1], f4[:, ::1], f4[::1], UniTuple(i8, 4))")
def sums_around(
    values: np.ndarray, weights: np.ndarray, neighbours: np.ndarray, wanted: tuple[int, int, int, int]
) -> np.ndarray:
    """Sum the weighted patches in blocks of 2 x 2, and then the blocks around each of a rectangle of them."""
    top, bottom, left, right = wanted
    rows, columns, cells = len(values) // 2, values.shape[1] // 2, values.shape[2]
    reach, line = len(neighbours) // 2, np.empty((columns + len(neighbours), cells), np.float32)
    result = np.zeros((bottom - top, right - left, cells), np.float32)
    across, pooled = np.empty((right - left) * cells, np.float32), line.ravel()
    for row in range(max(top - reach, 0), min(bottom + reach, rows)):
        pooled[:], across[:] = 0, 0
        for y in range(2 * row, 2 * row + 2):
            for x in range(2 * columns):
                weight, block = weights[y, x], uintp(x // 2 + reach)
                if weight:
                    for cell in range(cells):
                        line[block, cell] += weight * values[y, x, cell]
        for step, weight in enumerate(neighbours):
            shifted = pooled[(left + step) * cells :]
            for at in range(len(across)):
                across[at] += weight * shifted[at]
        for other in range(max(row - reach, top), min(row + reach + 1, bottom)):
            weight, sums = neighbours[row - other + reach], result[other - top].ravel()
            for at in range(len(across)):
                sums[at] += weight * across[at]
    return result


@kernel("f4[:, :, :, ::1](f4[:, :, :, ::1], f4)")
def add_neighbours(values: np.ndarray, share: float) -> np.ndarray:
    """Add a share of the neighbours along each of the four axes in turn."""
    rows, columns, side, width = values.shape
    cells, length = side * width, columns * side * width
    # The frequencies beside the first and the last column are their inner neighbours, mirrored.
    mirrored = (side - np.arange(side)) % side * width
    ring, line = np.empty(cells + 2 * width, np.float32), np.zeros(length + 2 * cells, np.float32)
    result, latest = np.empty_like(values), np.zeros((3, length), np.float32)
    for row in range(rows + 1):
        above, own, below = latest[(row + 1) % 3], latest[(row + 2) % 3], latest[row % 3]
        for column in range(columns if row < rows else 0):
            patch, inner = values[row, column].ravel(), ring[width:]
            for at in range(cells - 2):
                inner[at + 1] = patch[at + 1] + share * (patch[at] + patch[at + 2])
            for y in range(side):
                first, last = y * width, y * width + width - 1
                inner[first] = patch[first] + share * (patch[first + 1] + patch[mirrored[y] + 1])
                inner[last] = patch[last] + share * (patch[last - 1] + patch[mirrored[y] + width - 2])
            for x in range(width):
                ring[x], inner[cells + x] = ring[cells + x], inner[x]
            after, smoothed = inner[width:], line[(column + 1) * cells :]
            for at in range(cells):
                smoothed[at] = inner[at] + share * (ring[at] + after[at])
        middle, after = line[cells:], line[2 * cells :]
        for at in range(length):
            below[at] = middle[at] + share * (line[at] + after[at]) if row < rows else np.float32(0)
        if row:
            smoothed = result[row - 1].ravel()
            for at in range(length):
                smoothed[at] = own[at] + share * (above[at] + below[at])
    return result


@kernel("void(u1[:, :, :, ::1], c8[:, ::1], c8[:, :, ::1])")
def sum_phasors(phases: np.ndarray, phasors: np.ndarray, result: np.ndarray) -> None:
    """Sum each draw's own phasors. The phases are by draw, patch column, patch row and cell."""
    one = uintp(1)
    for row in range(uintp(len(result))):
        for column in range(uintp(result.shape[1])):
            for cell in range(uintp(0), uintp(result.shape[2]), uintp(2)):
                first = second = np.complex64(0)
                for draw in range(uintp(len(phases))):
                    first += phasors[draw, phases[draw, column, row, cell]]
                    second += phasors[draw, phases[draw, column, row, cell + one]]
                result[row, column, cell], result[row, column, cell + one] = first, second
