"""The kernel of the wavelet transform. It goes plane by plane, so that its data stays in the CPU's cache."""

import numpy as np
from numpy import uintp

from radharm_plugins.extractors.kernels import kernel
from radharm_plugins.extractors.kernels.lanes import LANES, load, store


@kernel("(i8[:, ::1],)")
def _regular_stretches(taps: np.ndarray) -> np.ndarray:
    """Return the bounds of the stretches in which all taps move on by one from each position to the next."""
    bounds, count = np.zeros(len(taps) + 1, np.int64), 1
    for k in range(1, len(taps)):
        for t in range(taps.shape[1]):
            if taps[k, t] != taps[k - 1, t] + 1:
                bounds[count] = k
                count += 1
                break
    bounds[count] = len(taps)
    return bounds[: count + 1]


_SIGNATURE = (
    "({0}[:, :, ::1], UniTuple(i8[:, ::1], 3), UniTuple({0}[:, :, ::1], 3), b1[:, :, ::1], {0}[:, ::1])"
)


@kernel(_SIGNATURE.format("f4"), _SIGNATURE.format("f8"))
def separable_bands(
    data: np.ndarray,
    taps: tuple[np.ndarray, ...],
    weights: tuple[np.ndarray, ...],
    mask: np.ndarray,
    out: np.ndarray,
) -> None:
    """Filter along x, y and z with each choice of one filter for each axis, and keep the voxels in `mask`.

    Along an axis, position `k` of filter `f` is the sum of `weights[axis][f, k, t]` times the input at
    `taps[axis][k, t]`. The terms are added in order and in the arrays' own type. Along x, the weights may
    change only where the taps jump. `out` gets a row for each choice; the filter along z changes fastest.
    """
    (z_taps, y_taps, x_taps), (z_weights, y_weights, x_weights) = taps, weights
    depth, height, width = mask.shape
    stride, length = width + LANES, z_taps.shape[1]
    line = np.zeros(data.shape[2] + LANES, data.dtype)
    after_x = np.zeros((len(x_weights), data.shape[1], stride), data.dtype)
    # The planes that the filter along z reads, and which plane of `data` each slot holds.
    band_count = len(x_weights) * len(y_weights)
    after_y = np.empty((length, band_count, height, stride), data.dtype)
    held, slots = np.full(length, -1), np.empty(length, np.int64)
    after_z, columns = np.empty(stride, data.dtype), np.empty(width + 1, np.uint32)
    stretches = _regular_stretches(x_taps)

    def filter_along_x(plane: int) -> None:
        for y in range(data.shape[1]):
            for x in range(data.shape[2]):
                line[x] = data[uintp(plane), y, x]
            for f in range(len(x_weights)):
                for stretch in range(stretches.size - 1):
                    k = stretches[stretch]
                    for x in range(0, stretches[stretch + 1] - k, LANES):
                        total = load(line, x_taps[k, 0] + x) * x_weights[f, k, 0]
                        for t in range(1, x_taps.shape[1]):
                            total += load(line, x_taps[k, t] + x) * x_weights[f, k, t]
                        store(after_x, (f * data.shape[1] + y) * stride + k + x, total)

    def filter_along_y(slot: int) -> None:
        for band in range(band_count):
            first_row, f = band // len(y_weights) * data.shape[1], band % len(y_weights)
            for y in range(height):
                for x in range(0, width, LANES):
                    total = load(after_x, (first_row + y_taps[y, 0]) * stride + x) * y_weights[f, y, 0]
                    for t in range(1, y_taps.shape[1]):
                        total += load(after_x, (first_row + y_taps[y, t]) * stride + x) * y_weights[f, y, t]
                    store(after_y, ((slot * band_count + band) * height + y) * stride + x, total)

    def slot_for(plane: int, z: int) -> int:
        """Find the slot that holds a plane, or else one whose plane is not needed at `z`."""
        free = 0
        for slot in range(length):
            if held[slot] == plane:
                return slot
            needed = False
            for t in range(length):
                needed |= held[slot] == z_taps[z, t]
            if not needed:
                free = slot
        return free

    done, slot_size = 0, band_count * height * stride
    for z in range(depth):
        for t in range(length):
            slots[t] = slot_for(z_taps[z, t], z)
            if held[slots[t]] != z_taps[z, t]:
                held[slots[t]] = z_taps[z, t]
                filter_along_x(z_taps[z, t])
                filter_along_y(slots[t])
        for y in range(height):
            count = 0
            for x in range(width):
                columns[uintp(count)] = x
                count += mask[z, y, x]
            if not count:
                continue
            for row in range(len(out)):
                start, f = (row // len(z_weights) * height + y) * stride, row % len(z_weights)
                for x in range(np.int64(columns[0]), np.int64(columns[count - 1]) + 1, LANES):
                    total = load(after_y, slots[0] * slot_size + start + x) * z_weights[f, z, 0]
                    for t in range(1, length):
                        total += load(after_y, slots[t] * slot_size + start + x) * z_weights[f, z, t]
                    store(after_z, x, total)
                for n in range(count):
                    out[row, uintp(done + n)] = after_z[columns[n]]
            done += count
