"""The compiled parts of the filter that adapts to edges. A voxel's sums have one order in any box.

As in `convolution`, a slice is one line of pixels. Its margin, where rows run into each other, means nothing.
"""

import numpy as np

from radharm_plugins.extractors.kernels import kernel, subroutine
from radharm_plugins.extractors.kernels.lanes import (
    LANES,
    any_of,
    filled,
    load,
    multiply_add,
    store,
    where,
)

#: So many pixels are described at a time, so that their terms stay in the CPU's cache.
_BLOCK = 15 * LANES
_TERMS, _GUIDES = 11, 3
#: The positions of the Gaussians, from the narrowest to the widest.
_FINEST, _FINE, _SMOOTH, _COARSE, _COARSEST = range(5)
#: The images of a slice that are read around a pixel.
_PLANE, _FINEST_PLANE, _SMOOTH_PLANE, _SLOPE, _BEND, _BETWEEN = range(6)


@subroutine()
def _blur(
    image: np.ndarray, columns: int, gaussian: np.ndarray, start: int, line: np.ndarray, result: np.ndarray
) -> None:
    """Fill `result` from pixel `start` on. `gaussian` has the weights down and across, from the centre on."""
    tall = wide = gaussian.shape[1] - 1
    while not gaussian[0, tall]:
        tall -= 1
    while not gaussian[1, wide]:
        wide -= 1
    for at in range(0, len(result) + 2 * wide, LANES):
        centre = start - wide + at
        total = load(image, centre) * gaussian[0, 0]
        for step in range(1, tall + 1):
            pair = load(image, centre - step * columns) + load(image, centre + step * columns)
            total = multiply_add(pair, filled(gaussian[0, step]), total)
        store(line, at, total)
    for at in range(0, len(result), LANES):
        total = load(line, wide + at) * gaussian[1, 0]
        for step in range(1, wide + 1):
            pair = load(line, wide + at - step) + load(line, wide + at + step)
            total = multiply_add(pair, filled(gaussian[1, step]), total)
        store(result, at, total)


@subroutine()
def _edge_shape(images: np.ndarray, columns: int, start: int, tall: float, wide: float) -> None:
    """Write the size of the gradient, and the curvature along it less that across it, for a block.

    The unit of length is `tall` rows or `wide` columns.
    """
    smooth, fine = images[_SMOOTH_PLANE], images[_FINEST_PLANE]
    row, one = np.uintp(columns), np.uintp(1)
    for offset in range(_BLOCK):
        at = np.uintp(start + offset)
        down = (smooth[at + row] - smooth[at - row]) * (tall / 2)
        across = (smooth[at + one] - smooth[at - one]) * (wide / 2)
        straight = (fine[at - row - row] + fine[at + row + row] - 2 * fine[at]) * (tall * tall / 4)
        straight -= (fine[at - one - one] + fine[at + one + one] - 2 * fine[at]) * (wide * wide / 4)
        skew = fine[at + row + one] - fine[at + row - one] - fine[at - row + one] + fine[at - row - one]
        square = down * down + across * across
        turned = (down * down - across * across) * straight + down * across * skew * (tall * wide)
        images[_SLOPE, at], images[_BEND, at] = np.sqrt(square), turned / (square + 1)


@kernel("void(f8[:, :, ::1], f8[:, :, ::1], f8, f8, f8, f8[:, ::1])")
def prepare(
    slab: np.ndarray, gaussians: np.ndarray, tall: float, wide: float, between: float, images: np.ndarray
) -> None:
    """Fill `room_for`'s images for a slab's middle slice. `between` weighs its difference from the ends."""
    columns, first = slab.shape[2], (images.shape[1] - slab[0].size) // 2
    before, plane, after = slab[0].ravel(), slab[len(slab) // 2].ravel(), slab[-1].ravel()
    copy, difference = images[_PLANE, first:], images[_BETWEEN, first:]
    for at in range(len(plane)):
        copy[at], difference[at] = plane[at], (before[at] + after[at] - 2 * plane[at]) * between
    line = np.empty(_BLOCK + 2 * gaussians.shape[2] + LANES)
    for start in range(first, first + len(plane), _BLOCK):
        for size, image in ((_FINEST, _FINEST_PLANE), (_SMOOTH, _SMOOTH_PLANE)):
            _blur(
                images[_PLANE], columns, gaussians[size], start, line, images[image, start : start + _BLOCK]
            )
    for start in range(first, first + len(plane), _BLOCK):
        _edge_shape(images, columns, start, tall, wide)


def room_for(shape: tuple[int, ...], gaussians: np.ndarray) -> np.ndarray:
    """Make the images for slices of this shape, with room on both sides for what the loops read beyond."""
    beyond = gaussians.shape[2] * (shape[1] + 1) + _BLOCK + LANES
    return np.zeros((_BETWEEN + 1, shape[0] * shape[1] + 2 * beyond))


@subroutine()
def _describe(
    images: np.ndarray, linear: np.ndarray, gaussians: np.ndarray, pixel: int, used: int, rows: np.ndarray
) -> None:
    """Write the first `used` terms and the guides of the block from `pixel` on. Further rows are scratch."""
    columns, start = linear.shape[1], (images.shape[1] - linear.size) // 2 + pixel
    line, guides = rows[_TERMS + _GUIDES :].ravel(), rows[_TERMS:]
    plane, finest, smooth = (
        images[_PLANE, start:],
        images[_FINEST_PLANE, start:],
        images[_SMOOTH_PLANE, start:],
    )
    # The terms: an offset, the linear filter's change, five bands, the edge's curvature, and
    # three bands of the difference from neighbouring slices.
    filtered = linear.ravel()[pixel : pixel + _BLOCK]
    for at in range(len(filtered)):
        rows[1, at] = filtered[at] - plane[at]
    for size, row in ((_FINE, 4), (_COARSE, 5), (_COARSEST, 6)):
        _blur(images[_PLANE], columns, gaussians[size], start, line, rows[row])
    # The guides: the strength of edges nearby, how far the pixel stands out, and the tissue's HU.
    _blur(images[_SLOPE], columns, gaussians[_SMOOTH], start, line, guides[0])
    for at in range(0, _BLOCK, LANES):
        store(rows[0], at, filled(1.0))
        store(rows[2], at, load(plane, at) - load(finest, at))
        store(rows[3], at, load(finest, at) - load(rows[4], at))
        store(rows[4], at, load(rows[4], at) - load(smooth, at))
        store(rows[6], at, load(rows[5], at) - load(rows[6], at))
        excess = load(finest, at) - load(rows[5], at)
        store(rows[5], at, load(smooth, at) - load(rows[5], at))
        store(rows[7], at, load(images[_BEND], start + at))
        store(guides[1], at, where(excess <= 0, excess * -1, excess))
        store(guides[2], at, load(smooth, at))
    if used == _TERMS:
        for size, row in ((_FINE, 9), (_COARSE, 10)):
            _blur(images[_BETWEEN], columns, gaussians[size], start, line, rows[row])
        for at in range(0, _BLOCK, LANES):
            store(rows[8], at, load(images[_BETWEEN], start + at) - load(rows[9], at))


@subroutine()
def _rows(gaussians: np.ndarray) -> np.ndarray:
    return np.zeros((_TERMS + _GUIDES + 2 + (2 * gaussians.shape[2] + LANES) // _BLOCK, _BLOCK))


@kernel("UniTuple(f8[:, ::1], 2)(f8[:, ::1], f8[:, ::1], f8[:, :, ::1])")
def describe(images: np.ndarray, linear: np.ndarray, gaussians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms and the guides of each pixel of a prepared slice."""
    rows, result = _rows(gaussians), np.empty((_TERMS + _GUIDES, linear.size))
    for pixel in range(0, linear.size, _BLOCK):
        _describe(images, linear, gaussians, pixel, _TERMS, rows)
        for row in range(len(result)):
            for at in range(min(_BLOCK, linear.size - pixel)):
                result[row, pixel + at] = rows[row, at]
    return result[:_TERMS], result[_TERMS:]


@kernel("void(f8[:, ::1], f8[:, ::1], f8[:, :, ::1], f8[:, ::1], f8[:, :, ::1], i8)")
def blend(
    images: np.ndarray,
    linear: np.ndarray,
    gaussians: np.ndarray,
    knots: np.ndarray,
    weights: np.ndarray,
    skipped: int,
) -> None:
    """Add the terms to `linear` but for some outer rows, with weights that are linear between the knots."""
    rows, added, last = _rows(gaussians), np.empty(_BLOCK), knots.shape[1] - 1
    for pixel in range(skipped * linear.shape[1], linear.size - skipped * linear.shape[1], _BLOCK):
        _describe(images, linear, gaussians, pixel, weights.shape[2], rows)
        for at in range(0, _BLOCK, LANES):
            store(added, at, filled(0.0))
            for guide in range(len(knots)):
                values = (_TERMS + guide) * _BLOCK + at
                for knot in range(last + 1):
                    peak = knots[guide, knot]
                    if knot < last and not any_of(load(rows, values) <= knots[guide, knot + 1]):
                        continue
                    rise = 1 / (peak - knots[guide, knot - 1]) if knot > 0 else 0.0
                    fall = 1 / (peak - knots[guide, knot + 1]) if knot < last else 0.0
                    total = filled(weights[guide, knot, 0])
                    for term in range(1, weights.shape[2]):
                        weight = filled(weights[guide, knot, term])
                        total = multiply_add(load(rows, term * _BLOCK + at), weight, total)
                    distance = load(rows, values) - peak
                    hat = multiply_add(
                        distance, where(distance <= 0, filled(rise), filled(fall)), filled(1.0)
                    )
                    store(added, at, multiply_add(where(hat <= 0, filled(0.0), hat), total, load(added, at)))
                    if not any_of(filled(peak) <= load(rows, values)):
                        break
        pixels = linear.ravel()[pixel : pixel + _BLOCK]
        for at in range(len(pixels)):
            pixels[at] += added[at]
