"""Filtering a volume along its axes.

The kernels filter many lines at once, and need those lines side by side in memory. A volume is therefore
copied into another memory order between passes. Results always have the axes (z, y, x), but keep the
memory order of the last pass.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radharm_plugins.extractors.kernels import lines

_SLAB_VOXELS = 2**16


def weighted_sums(data: np.ndarray, axis: int, taps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Filter along `axis`: plane `k` of the result is the sum of the planes `taps[k]` times `weights[k]`."""
    if axis == 2:
        return weighted_sums(data.swapaxes(1, 2), 1, taps, weights).swapaxes(1, 2)
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    folded = np.ascontiguousarray(data).reshape(math.prod(before), -1, math.prod(after))
    out = np.empty((len(folded), len(taps), folded.shape[2]), data.dtype)
    lines.weighted_sums(folded, taps, weights, out)
    return out.reshape(*before, len(taps), *after)


class Pass(NamedTuple):
    """A recursive filter along one axis.

    Attributes:
        axis: The axis to filter along.
        line: The indices of the input planes, in order. Repeating indices mirrors the image at its border.
        keep: The part of the filtered line to keep.
        coefficients: The filter, from `symmetric_filter`.
    """

    axis: int
    line: np.ndarray
    keep: slice
    coefficients: np.ndarray

    def run(self, data: np.ndarray) -> np.ndarray:
        """Filter a contiguous array that has this pass's axis in the middle."""
        out = np.empty((len(data), self.keep.stop - self.keep.start, data.shape[2]), data.dtype)
        lines.recursive(data, self.line, self.keep.start, self.coefficients, out)
        return out


def recursive(data: np.ndarray, passes: Sequence[Pass], dtype: type) -> np.ndarray:
    """Run three passes, one along each axis, and round the result of each to `dtype`.

    The first two passes work on a few planes at a time, so that their data stays in the CPU's cache.
    """
    first, second, third = passes
    kept_sizes = [step.keep.stop - step.keep.start for step in passes]
    input_dtype = dtype if np.can_cast(data.dtype, dtype) else float
    data = data.transpose(third.axis, first.axis, second.axis)
    planes, rows, columns = data.shape
    # The third axis goes in the middle, so that the last pass too works on one small plane after another.
    after_second: np.ndarray = np.empty((kept_sizes[1], planes, kept_sizes[0]), dtype)
    thickness = max(1, _SLAB_VOXELS // (rows * columns))
    for start in range(0, planes, thickness):
        slab = first.run(np.require(data[start : start + thickness], input_dtype, ["C", "W"]))
        slab = second.run(np.ascontiguousarray(slab.swapaxes(1, 2), dtype))
        after_second[:, start : start + thickness] = slab.swapaxes(0, 1)
    out, layout = third.run(after_second), [second.axis, third.axis, first.axis]
    return out.transpose([layout.index(axis) for axis in range(3)])


def symmetric_filter(poles: np.ndarray, residues: np.ndarray) -> np.ndarray:
    """Design a recursive filter with the impulse response sum(residues * poles ** abs(n)).

    Returns:
        Three rows of five coefficients, enough for four poles: the forward numerator, the backward
        numerator and the denominator.
    """
    coefficients = np.zeros((3, 5))
    denominator = np.ones(1)
    numerator = np.zeros(1)
    for pole, residue in zip(poles, residues, strict=True):
        numerator = np.convolve(numerator, (1, -pole)) + residue * np.append(denominator, 0)
        denominator = np.convolve(denominator, (1, -pole))
    coefficients[:, : denominator.size] = np.real(
        [numerator, numerator - numerator[0] * denominator, denominator]
    )
    return coefficients
