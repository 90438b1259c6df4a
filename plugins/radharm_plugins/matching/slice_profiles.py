"""Make thick slices from thin ones, and learn how much each thin slice counts."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from radharm import Scan
from radharm.toolkit import Box, Grid
from radharm_plugins.matching.values import (
    AIR_HU,
    Storage,
    body_mask,
    is_padding,
    read_slices,
    spread_evenly,
    unreliable,
)

_SLICES = 4
_PIXELS_PER_SLICE = 20_000
_LEAST_PIXELS = 200
#: A profile is learned up to this many thick slices' widths from its centre.
_REACH = 1.3


@dataclass(frozen=True, eq=False)
class Profile:
    """The weight of a thin slice by its offset in mm from the centre of a thick one. It is 0 at both ends."""

    offsets: np.ndarray
    weights: np.ndarray

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """The weights of slices at some offsets, which sum to one."""
        weights = np.interp(offsets, self.offsets, self.weights, 0, 0)
        return weights / weights.sum()


def default_profile(thin_mm: float, spacing_mm: float, thick_mm: float) -> Profile:
    """A cos² bell that widens thin slices to the thick ones' FWHM, and is wide enough to miss no slice."""
    fwhm = max(math.sqrt(max(thick_mm**2 - thin_mm**2, 0)), spacing_mm)
    offsets = np.linspace(-fwhm, fwhm, 201)
    return Profile(offsets, (1 + np.cos(np.pi * offsets / fwhm)) / 2)


def thick_grid(thin: Grid, thick_mm: float) -> Grid:
    """The grid of whole thick slices that starts at the thin grid's first edge."""
    slices, rows, columns = thin.shape
    step = thick_mm / thin.spacing[0]
    x, y, z = thin.to_patient(np.array([(step - 1) / 2, 0, 0])).tolist()
    shape = (int(slices / step + 0.01), rows, columns)
    return Grid(shape, (thick_mm, *thin.spacing[1:]), (x, y, z), thin.axes)


def thickened(scan: Scan, grid: Grid, profile: Profile, storage: Storage) -> Scan:
    """The scan on a grid of thick slices. Beyond its ends, the outermost slice is repeated."""
    centres, spacing = _centres(scan.grid, grid), scan.grid.spacing[0]

    def source(box: Box) -> np.ndarray:
        result = np.zeros([max(part.stop - part.start, 0) for part in box])
        if not result.size:
            return result
        for plane, centre in zip(result, centres[box[0]], strict=True):
            first = math.floor(centre + profile.offsets[0] / spacing + 1e-6) + 1
            indices = np.arange(first, math.ceil(centre + profile.offsets[-1] / spacing - 1e-6))
            weights = profile.at((indices - centre) * spacing)
            indices = indices.clip(0, scan.grid.shape[0] - 1)
            slab = scan.read((slice(indices[0], indices[-1] + 1), box[1], box[2]))
            for weight, index in zip(weights, indices - indices[0], strict=True):
                plane += weight * np.where(is_padding(slab[index]), AIR_HU, slab[index]).astype(np.float64)
            storage.imitate(plane)
            heaviest = slab[indices[weights.argmax()] - indices[0]]
            np.copyto(plane, heaviest, where=is_padding(heaviest))
        return result

    return replace(scan, grid=grid, source=source)


def covered_part(thin: Grid, thick: Scan) -> Scan | None:
    """The thick slices that lie well within the thin ones. None if there are none, or the pixels differ."""
    rows, columns = thick.grid.shape[1:]
    corners = np.array([[0, 0, 0], [0, rows, 0], [0, 0, columns], [1, 0, 0]])
    moved = thin.to_index(thick.grid.to_patient(corners)) - [_centres(thin, thick.grid)[0], 0, 0]
    moved[3, 0] = 1
    if tuple(thin.shape[1:]) != (rows, columns) or np.abs(moved - corners).max() > 0.05:
        return None
    centres, margin = _centres(thin, thick.grid), 0.5 * thick.grid.spacing[0] / thin.spacing[0] - 0.51
    inside = np.flatnonzero((centres >= margin) & (centres <= thin.shape[0] - 1 - margin))
    if not len(inside):
        return None
    first = int(inside[0])
    x, y, z = thick.grid.to_patient(np.array([first, 0, 0])).tolist()

    def source(box: Box) -> np.ndarray:
        return thick.read((slice(box[0].start + first, box[0].stop + first), box[1], box[2]))

    grid = replace(thick.grid, shape=(len(inside), rows, columns), origin=(x, y, z))
    return replace(thick, grid=grid, source=source)


def fit_profile(thin: Scan, thick: Scan, thick_mm: float) -> tuple[Profile, float] | None:
    """Learn a pair's profile by robust least squares, with the typical squared error that it leaves."""
    centres, spacing = _centres(thin.grid, thick.grid), thin.grid.spacing[0]
    radius = math.ceil(_REACH * thick_mm / spacing)
    room = np.minimum(centres, thin.grid.shape[0] - 1 - centres)
    inner = np.flatnonzero(room >= min(radius, room.max() - 0.01))
    chosen = inner[spread_evenly(len(inner), _SLICES)]
    # The knots lie on thin slices. Where each thick slice meets them elsewhere, they are twice as dense.
    phases = centres[chosen] - centres[chosen[0]]
    density = 1 if np.allclose(phases, np.rint(phases), atol=0.05) else 2
    phase = np.rint(centres[chosen[0]]) - centres[chosen[0]]
    knots = (np.arange(-radius * density, radius * density + 1) / density + phase) * spacing
    tents = np.eye(len(knots))[1:-1]

    designs, sums = [], []
    for index in chosen:
        indices = round(centres[index]) + np.arange(-radius, radius + 1)
        shares = np.array([np.interp((indices - centres[index]) * spacing, knots, tent) for tent in tents])
        indices = indices.clip(0, thin.grid.shape[0] - 1)
        slab = thin.read((slice(indices[0], indices[-1] + 1), slice(None), slice(None)))
        goal = read_slices(thick, int(index))[0]
        spoiled = scipy.ndimage.maximum_filter(unreliable(slab).any(axis=0) | unreliable(goal), 3)
        pixels = np.flatnonzero(body_mask(thick, goal) & ~spoiled)
        pixels = pixels[:: len(pixels) // _PIXELS_PER_SLICE + 1]
        # As differences from the thick slice, the right weights give 0 whatever they sum to.
        differences = slab.reshape(len(slab), -1)[:, pixels][indices - indices[0]] - goal.ravel()[pixels]
        designs.append((shares @ differences).T)
        sums.append(shares.sum(axis=1))
    design = np.concatenate(designs)
    if len(design) < _LEAST_PIXELS:
        return None
    weights, error = _least_error(design, np.array(sums))
    return Profile(knots, np.pad(weights, 1)), error


def _least_error(design: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights that bring `design @ weights` nearest to 0, while `sums @ weights` stays at 1."""
    bends = np.diff(np.eye(design.shape[1] + 2), 2, axis=0)[:, 1:-1]
    pixel_weights, least = np.ones(len(design)), 1e-9 * np.mean(design**2) + 1e-30
    noise = 0.0
    for _ in range(5):
        normal = design.T @ (design * pixel_weights[:, None]) / pixel_weights.sum()
        stiffness = 1e4 * (np.trace(normal) + least) / len(normal)
        normal += (0.01 * noise + least) * bends.T @ bends + stiffness * sums.T @ sums
        weights = np.linalg.solve(normal, stiffness * sums.sum(axis=0))
        errors = (design @ weights) ** 2
        noise = float(np.median(errors))
        pixel_weights = 1 / (errors + 20 * noise + least)
    return weights, noise + least


def mean_profile(fits: list[tuple[Profile, float]]) -> Profile:
    """Average the profiles of several pairs. A pair that also differs in its kernel counts little."""
    best = min(fits, key=lambda fit: fit[1])[0]
    weights = [profile.at(best.offsets) for profile, _ in fits]
    mean = np.average(weights, axis=0, weights=[error**-2 for _, error in fits])
    mean[[0, -1]] = 0
    return Profile(best.offsets, mean)


def _centres(thin: Grid, thick: Grid) -> np.ndarray:
    """Where the thick slices lie, as fractional indices of thin ones."""
    indices = np.arange(thick.shape[0])[:, None] * np.array([1, 0, 0])
    return thin.to_index(thick.to_patient(indices))[:, 0]
