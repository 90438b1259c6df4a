"""Learn the filter from one reconstruction of an acquisition to another, by robust least squares.

The gain is a cubic spline in the frequency. Each of its basis functions is a kernel, so the fit is linear
and can leave out single voxels, such as clipped ones, which a ratio of spectra cannot.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from radharm import Scan
from radharm_plugins.image_correctors.kernel_match.transfer import (
    Curve,
    Transfer,
    kernel_radius,
    plane_kernel,
)
from radharm_plugins.image_correctors.values import (
    AIR_HU,
    body_mask,
    is_padding,
    read_slices,
    spread_evenly,
    storage_of,
    unreliable,
    with_air,
)

_SLICES = 6
_BLOCKS = 1800
_LEAST_BLOCKS = 20
_BLOCK_SIDE = 4
_ROUNDS = 8
_SMOOTHNESS = 0.003
#: The filter across slices is kept if it leaves less than this share of the typical squared error.
_AXIAL_GAIN = 0.9


@dataclass(frozen=True)
class PairFit:
    """A pair's filter, and the share of the target's finest detail that it cannot make from the source."""

    transfer: Transfer
    missing_detail: float


@dataclass(frozen=True)
class _Solution:
    spline: np.ndarray
    axial: np.ndarray
    residuals: np.ndarray

    @property
    def typical_error(self) -> float:
        return float(np.exp(np.log(np.mean(self.residuals**2, axis=1) + 1e-30).mean()))


def fit_pair(source: Scan, target: Scan, axial_reach_mm: float) -> PairFit | None:
    """Learn the filter that turns `source` into `target`, or give None if too little of them is usable."""
    slice_mm, row_mm, column_mm = source.grid.spacing
    pixel_mm = (row_mm, column_mm)
    axial_radius = min(int(axial_reach_mm / slice_mm), (source.grid.shape[0] - 1) // 2, 4)
    frequencies, basis = _spline_basis(pixel_mm)
    kernels = np.stack([plane_kernel(Curve(frequencies, gains), pixel_mm) for gains in basis])
    filtered, wanted = _sample_blocks(source, target, kernels, axial_radius)
    if len(wanted) < _LEAST_BLOCKS:
        return None
    solution = _solve(filtered[:1], wanted)
    axial, reach_mm = Curve(), 0.0
    if axial_radius:
        across = _solve(filtered, wanted)
        axial_frequencies = np.linspace(0, 0.5 / slice_mm, 65)
        axial = Curve(axial_frequencies, np.ones(65))
        if across.typical_error < _AXIAL_GAIN * solution.typical_error:
            solution, reach_mm = across, axial_radius * slice_mm
            phases = 2 * np.pi * slice_mm * np.outer(axial_frequencies, np.arange(1, axial_radius + 1))
            axial = Curve(axial_frequencies, 1 + 2 * (np.cos(phases) - 1) @ across.axial)
    gains = _settled(frequencies, solution.spline @ basis, nyquist=0.5 / max(pixel_mm))
    missing = np.median(_detail(solution.residuals) / (_detail(wanted) + 1e-30))
    in_plane = Curve(frequencies, gains)
    floor, depth = _clipping(source, target, plane_kernel(in_plane, pixel_mm))
    return PairFit(Transfer(in_plane, axial, reach_mm, floor, depth), float(missing))


def _settled(frequencies: np.ndarray, gains: np.ndarray, nyquist: float) -> np.ndarray:
    """Make a curve safe for finer pixels: beyond what the pair shows well, it only falls, to 1 or less."""
    gains[0] = 1.0
    beyond = frequencies >= nyquist
    falling = np.minimum.accumulate(gains[beyond])
    ceiling = np.linspace(max(falling[0], 1), 1, len(falling))
    gains[beyond] = np.clip(falling, np.linspace(min(falling[0], 0), 0, len(falling)), ceiling)
    return gains


def _clipping(source: Scan, target: Scan, kernel: np.ndarray) -> tuple[float | None, float]:
    """Where the source is clipped, and how far below that its clipped voxels in the body lie on average."""
    middle = source.grid.shape[0] // 2
    plane, goal = read_slices(source, middle)[0], read_slices(target, middle)[0]
    floor = storage_of(plane).floor
    if floor is None:
        return None, 0.0
    share = scipy.signal.fftconvolve(1.0 * (plane == floor), kernel, "same")
    excess = scipy.signal.fftconvolve(with_air(plane) - AIR_HU, kernel, "same") + AIR_HU - goal
    used = (share > 0.05) & body_mask(target, goal) & ~unreliable(goal)
    if np.count_nonzero(used) < 100:
        return floor, 0.0
    return floor, max(float(np.median(excess[used] / share[used])), 0.0)


def _spline_basis(pixel_mm: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and basis functions that sum to one. At zero, only the first is not 0."""
    highest = 0.5 * np.hypot(1 / pixel_mm[0], 1 / pixel_mm[1])
    # Closer knots would describe ripples that a kernel of this radius cannot make.
    step = 0.6 / min(kernel_radius(size) * size for size in pixel_mm)
    frequencies = np.linspace(0, 1.02 * highest, 200)
    count = int(frequencies[-1] / step) + 3
    splines = (
        scipy.interpolate.BSpline.design_matrix(frequencies / step, np.arange(-3.0, count + 2), 3).toarray().T
    )
    # The first three are centred at -1, 0 and 1 steps. They are joined so that the curve is even.
    mirrored, central = splines[0] + splines[2], splines[1]
    return frequencies, np.vstack([1.5 * central, mirrored - 0.5 * central, splines[3:]])


def _sample_blocks(
    source: Scan, target: Scan, kernels: np.ndarray, axial_radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Filter small blocks of the body with each kernel.

    Returns:
        The filtered source by slice distance, block, pixel and kernel, and the target by block and pixel.
        At a distance above 0, the source is the second difference across slices.
    """
    random = np.random.default_rng(0)
    indices = spread_evenly(source.grid.shape[0], _SLICES, axial_radius)
    margins = [(size // 2, size // 2) for size in kernels.shape[1:]]
    weights = kernels.reshape(len(kernels), -1).T
    down, across = np.indices((_BLOCK_SIDE, _BLOCK_SIDE)).reshape(2, -1)
    filtered, wanted = [], []
    for index in indices:
        slab, goal = read_slices(source, index, axial_radius), read_slices(target, index)[0]
        corners = np.argwhere(
            usable_corners(target, slab[axial_radius], goal, kernels.shape[1:], _BLOCK_SIDE)
        )
        corners = corners[random.permutation(len(corners))[: _BLOCKS // len(indices)]]
        slab = np.pad(with_air(slab), [(0, 0), *margins], mode="edge")
        planes = [slab[axial_radius]]
        for distance in range(1, axial_radius + 1):
            planes.append(slab[axial_radius - distance] + slab[axial_radius + distance] - 2 * planes[0])
        windows = [sliding_window_view(plane, kernels.shape[1:]) for plane in planes]
        for some in np.array_split(corners, len(corners) // 50 + 1):
            rows, columns = some[:, :1] + down, some[:, 1:] + across
            shape = (*rows.shape, len(weights))
            filtered.append(np.stack([view[rows, columns].reshape(shape) @ weights for view in windows]))
            wanted.append(goal[rows, columns])
    return np.concatenate(filtered, axis=1), np.concatenate(wanted)


def usable_corners(
    scan: Scan, source: np.ndarray, target: np.ndarray, size: tuple[int, ...], side: int
) -> np.ndarray:
    """Where a block may start: in the body, and away from clipped values, padding and the image's edge."""
    near_clipped = scipy.ndimage.maximum_filter(unreliable(source) | unreliable(target), 5)
    reach = np.minimum(size, np.array(source.shape) // 4 + 1)
    outside = is_padding(source) | ~np.isfinite(source)
    near_edge = scipy.ndimage.maximum_filter(outside, reach, mode="constant", cval=True)
    usable = body_mask(scan, target) & ~near_clipped & ~near_edge
    return scipy.ndimage.minimum_filter(usable, side, mode="constant", origin=-(side // 2))


def _solve(filtered: np.ndarray, wanted: np.ndarray) -> _Solution:
    """Fit the spline and the weights across slices by Gauss-Newton. Blocks that fit badly count less."""
    count, distances = filtered.shape[-1], len(filtered) - 1
    slopes, bends = (np.diff(np.eye(count, count + distances), order, axis=0) for order in (1, 2))
    roughness = slopes.T @ slopes + bends.T @ bends
    # The spline's coefficients, then the weights across slices. The start is the filter that does nothing.
    values = np.concatenate([np.ones(count), np.zeros(distances)])
    planes = filtered @ values[:count]
    residuals, block_weights = wanted - planes[0], np.ones(len(wanted))
    detail = np.median(_detail(wanted))
    noise, least_noise = 0.01 * detail, 1e-4 * detail + 1e-12 * np.mean(wanted**2) + 1e-30
    for _ in range(_ROUNDS):
        root = np.sqrt(block_weights / block_weights.mean() / wanted.size)[:, None]
        by_spline = filtered[0] + np.tensordot(values[count:], filtered[1:], 1)
        jacobian = (np.dstack([by_spline, *planes[1:]]) * root[..., None]).reshape(wanted.size, -1)
        penalty = _SMOOTHNESS * (noise + least_noise) * roughness
        normal = jacobian.T @ jacobian + penalty
        gradient = jacobian.T @ (residuals * root).ravel() - penalty @ values
        # The first coefficient is the gain at zero frequency, and stays 1.
        values[1:] += np.linalg.lstsq(normal[1:, 1:], gradient[1:], rcond=None)[0]
        planes = filtered @ values[:count]
        residuals = wanted - planes[0] - np.tensordot(values[count:], planes[1:], 1)
        errors = np.mean(residuals**2, axis=1)
        noise = np.median(errors)
        block_weights = 1 / (errors + noise + least_noise)
    return _Solution(values[:count], values[count:], residuals)


def _detail(blocks: np.ndarray) -> np.ndarray:
    """Each block's mean squared second difference between neighbouring pixels."""
    squares = blocks.reshape(-1, _BLOCK_SIDE, _BLOCK_SIDE)
    down, across = np.diff(squares, 2, axis=1), np.diff(squares, 2, axis=2)
    return np.mean(down**2, axis=(1, 2)) + np.mean(across**2, axis=(1, 2))
