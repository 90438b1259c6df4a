"""The compiled mean of thin slices."""

import numpy as np

from radharm_plugins.extractors.kernels import kernel


@kernel("void(f8[:, :, ::1], b1[:, :, ::1], i8[::1], f8[::1], f8, b1, f8[:, ::1], b1[:, ::1])")
def thick_slice(
    slab: np.ndarray,
    padding: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    least_share: float,
    may_round: bool,
    mean: np.ndarray,
    unmeasured: np.ndarray,
) -> None:
    """Write the weighted mean of some of a slab's slices, and where under `least_share` of it is measured."""
    rows, columns = mean.shape
    total, share, fractions = np.empty(columns), np.empty(columns), np.empty(columns)
    nearest = indices[weights.argmax()]
    for y in range(rows):
        total[:], share[:], fractions[:] = 0, 0, 0
        for position in range(len(indices)):
            weight, line, is_padding = (
                weights[position],
                slab[indices[position], y],
                padding[indices[position], y],
            )
            for x in range(columns):
                value = line[x]
                value = 0.0 if is_padding[x] else value
                total[x] += weight * value
                share[x] += 0.0 if is_padding[x] else weight
                fractions[x] += abs(value - np.rint(value))
        for x in range(columns):
            value = total[x] / max(share[x], least_share)
            # A half must go the same way whatever the last digits of the positions are.
            rounded, kept = np.rint(np.rint(value * 1e6) / 1e6), slab[nearest, y, x]
            value = rounded if may_round & (fractions[x] == 0) else value
            mean[y, x] = kept if share[x] < least_share else value
        for x in range(columns):
            unmeasured[y, x] = share[x] < least_share
