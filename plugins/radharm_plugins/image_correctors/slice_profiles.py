"""Make thick slices from thin ones, and learn how much each thin slice counts."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from radharm import Rows, Scan, Scans
from radharm.toolkit import Box, Grid
from radharm_plugins.image_correctors.values import (
    body_mask,
    may_be_rounded,
    read_slices,
    spread_evenly,
    unreliable,
)

THICKNESS = "acq_slice_thickness_mm"
SPACING = "acq_slice_spacing_mm"

_SLICES = 4
_PIXELS_PER_SLICE = 20_000
_LEAST_PIXELS = 200
#: A profile is learned up to this many thick slices' widths from its centre.
_REACH = 1.3
#: A thick voxel is padding if less than this share of its weight lies on measured voxels.
_LEAST_MEASURED = 0.1
#: This many thick slices are made from one read of the thin ones, which neighbours share.
_SLAB = 8
#: Rounded positions are off by less than this share of a slice, and real ones hardly ever lie just there.
_POSITION_ERROR = 0.0437
#: A thick slice holds a whole number of thin ones if it misses that by less than this share of one.
_WHOLE_STEP = 0.003
#: A bell that is this many slices wide gives the same noise wherever it lies among them.
_EVEN_BELL = 1.4
#: The sinc that interpolates thin slices reaches this many of them to each side.
_LOBES = 3


@dataclass(frozen=True, eq=False)
class Profile:
    """The weight of a thin slice by its offset in mm from the centre of a thick one. It is 0 at both ends."""

    offsets: np.ndarray
    weights: np.ndarray

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """The weights of slices at some offsets, which sum to one."""
        weights = np.interp(offsets, self.offsets, self.weights, 0, 0)
        return weights / weights.sum()


def stated_length(rows: Rows, column: str, index: int = 0) -> float:
    """A row's value in a column of lengths, or 0 if it has none."""
    value = rows.where(np.array([index])).numbers(column)[0] if column in rows else 0.0
    return float(value) if value > 0 else 0.0


def slice_sizes(scans: Scans, index: int) -> tuple[float, float]:
    """A scan's slice thickness and spacing. It is opened only if its columns do not give the spacing."""
    spacing = stated_length(scans.rows, SPACING, index) or scans.open(index).scan.grid.spacing[0]
    return stated_length(scans.rows, THICKNESS, index) or spacing, spacing


def default_profile(thin_mm: float, spacing_mm: float, thick_mm: float) -> Profile:
    """A cos² bell that widens thin slices to the thick ones' FWHM, and is wide enough to miss no slice."""
    fwhm = max(math.sqrt(max(thick_mm**2 - thin_mm**2, 0)), spacing_mm)
    offsets = np.linspace(-fwhm, fwhm, 201)
    return Profile(offsets, (1 + np.cos(np.pi * offsets / fwhm)) / 2)


def even_profile(thin_mm: float, spacing_mm: float, thick_mm: float, tail: float) -> Profile:
    """The default profile, unless so few slices lie under it that thick ones would differ in noise.

    Then the thin slices are interpolated by a sinc, and widened by a Gaussian. It ends where its weights stay
    below the share `tail` of the largest, which spares reading those slices.
    """
    bell, step = default_profile(thin_mm, spacing_mm, thick_mm), thick_mm / spacing_mm
    if bell.offsets[-1] > _EVEN_BELL * spacing_mm or abs(step - round(step)) < _WHOLE_STEP:
        return bell
    slices = np.linspace(-_LOBES, _LOBES, 241)
    offsets = slices * spacing_mm
    sd_mm = math.sqrt((thick_mm**2 - thin_mm**2) / math.log(256))
    sinc = np.sinc(slices) * np.sinc(slices / _LOBES)
    weights = scipy.ndimage.gaussian_filter1d(sinc, sd_mm / (offsets[1] - offsets[0]), mode="constant")
    weights[[0, -1]] = 0
    first, last = np.flatnonzero(np.abs(weights) > tail * weights.max())[[0, -1]]
    return Profile(offsets[first - 1 : last + 2], np.pad(weights[first : last + 1], 1))


def thick_grid(thin: Grid, thick_mm: float) -> Grid:
    """The thick slices that a scan covers at least half of. Where they lie does not depend on its ends.

    One starts with the thin slice at each multiple of `thick_mm` from the patient coordinates' origin.
    """
    slices, rows, columns = thin.shape
    step = thick_mm / thin.spacing[0]
    start = -float(np.dot(thin.origin, thin.axes[0])) % thick_mm / thin.spacing[0]
    if abs(step - round(step)) < _WHOLE_STEP:  # Each thick slice can then hold whole thin ones.
        start = math.floor(start + _POSITION_ERROR)
    start -= step * math.floor(start / step + 0.501)
    x, y, z = thin.to_patient(np.array([start + (step - 1) / 2, 0, 0])).tolist()
    count = int((slices - start) / step + 0.501) if slices / step > 0.99 else 0
    return Grid((count, rows, columns), (thick_mm, *thin.spacing[1:]), (x, y, z), thin.axes)


def thickened(scan: Scan, grid: Grid, profile: Profile) -> Scan:
    """The scan on a grid of thick slices. Beyond its ends, the outermost slice is repeated.

    Padding has no weight, and a mean of whole numbers is rounded.
    """
    centres, spacing, may_round = _centres(scan.grid, grid), scan.grid.spacing[0], may_be_rounded(scan)

    #: The box that was last read, and its padding, which is usually asked for next.
    latest: list[tuple[Box, np.ndarray]] = []

    def thin_slices(centre: float) -> tuple[np.ndarray, np.ndarray]:
        first = math.floor(centre + profile.offsets[0] / spacing + 1e-6) + 1
        indices = np.arange(first, math.ceil(centre + profile.offsets[-1] / spacing - 1e-6))
        return indices.clip(0, scan.grid.shape[0] - 1), profile.at((indices - centre) * spacing)

    def read(box: Box) -> tuple[np.ndarray, np.ndarray]:
        from radharm_plugins.image_correctors.slice_loops import thick_slice

        result = np.empty([max(one.stop - one.start, 0) for one in box])
        unmeasured = np.zeros(result.shape, dtype=bool)
        sources = [thin_slices(centre) for centre in centres[box[0]]] if result.size else []
        for start in range(0, len(sources), _SLAB):
            group = sources[start : start + _SLAB]
            first = group[0][0][0]
            thin_box = (slice(first, group[-1][0][-1] + 1), box[1], box[2])
            slab = np.require(scan.read(thin_box), float, ["C", "W"])
            padding = np.ascontiguousarray(scan.padding(thin_box, slab))
            for place, (indices, weights) in enumerate(group, start):
                outputs = result[place], unmeasured[place]
                thick_slice(slab, padding, indices - first, weights, _LEAST_MEASURED, may_round, *outputs)
        latest[:] = [(box, unmeasured)]
        return result, unmeasured

    def padding(box: Box) -> np.ndarray:
        known = [mask for last, mask in latest if last == box]
        return known[0] if known else read(box)[1]

    return replace(scan, grid=grid, source=lambda box: read(box)[0], padded=(grid, padding))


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
