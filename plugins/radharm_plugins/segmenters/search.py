"""The first step of a registration: trying every shift, at every tenth degree about the scanner's axis.

Each rotation takes one masked normalised cross-correlation, which Fourier transforms give for all shifts.
"""

import itertools

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from radharm.toolkit import Grid
from radharm_plugins.segmenters.volumes import Motion, Volume, grid_points

_STEP_DEGREES = 10
_MOST_STARTS = 12
_LEAST_OVERLAP = 0.3
# A phantom of rods matches at any depth. These small preferences then keep the two scans' middles together.
_OVERLAP_BONUS, _COST_PER_SLICE = 0.03, 0.002
# A start whose correlation is further below the best one's is not worth refining.
_RIVAL_MARGIN = 0.15


def starting_motions(
    template: Volume, body: Volume, scan: Volume, step_mm: float, max_degrees: float
) -> list[Motion]:
    """Find the rough motions that are worth refining, the most promising first.

    Args:
        template: The template, blurred to suit `step_mm`.
        body: 1 where the template shows the phantom, and 0 on the couch and far out in the air.
        scan: The scan, blurred alike.
        step_mm: The step between the shifts.
        max_degrees: The largest rotation to try.
    """
    template_grid, scan_grid = _lattice(template, step_mm), _lattice(scan, step_mm)
    lags = np.add(template_grid.shape, scan_grid.shape) - 1
    size = [fft.next_fast_len(int(count), real=True) for count in lags]
    scan_spectra = _spectra(*scan.at(grid_points(scan_grid)), scan_grid, size)
    offsets = grid_points(template_grid) - template.centre
    last_index = np.array(template_grid.shape) - 1
    slices_off_centre = np.abs(np.arange(size[0]) - (lags[0] - 1) / 2)[:, None, None]

    scores, motions = [], []
    for degrees in range(-180, 180, _STEP_DEGREES):
        if abs(degrees) > max_degrees:
            continue
        rotation = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
        points = offsets @ rotation + template.centre
        values, inside = template.at(points)
        inside &= body.at(points)[0] > 0.25
        # Reversing the template turns the convolution into a correlation.
        spectra = _spectra(values[::-1], inside[::-1], template_grid, size)
        score = _correlations(spectra, scan_spectra, size) - _COST_PER_SLICE * slices_off_centre
        peak = np.array(np.unravel_index(score.argmax(), score.shape))
        centre_in_scan = scan_grid.to_patient(peak - last_index / 2)
        scores.append(float(score.max()))
        motions.append(Motion(rotation, centre_in_scan - rotation @ template.centre))
    return [motions[position] for position in _promising(np.array(scores))]


def _promising(scores: np.ndarray) -> list[int]:
    """Choose among the rotations: first those that beat both neighbours, and then the best of the rest."""
    is_peak = (scores >= np.roll(scores, 1)) & (scores >= np.roll(scores, -1))
    close = np.flatnonzero(scores >= scores.max() - _RIVAL_MARGIN).tolist()
    close.sort(key=lambda position: (not is_peak[position], -scores[position]))
    return close[: max(_MOST_STARTS, int(is_peak[close].sum()))]


def _lattice(volume: Volume, step_mm: float) -> Grid:
    """An axial grid of cubes that covers a volume, and has a voxel at its centre."""
    ends = [(0, size - 1) for size in volume.grid.shape]
    corners = volume.grid.to_patient(np.array(list(itertools.product(*ends))))
    half = np.floor(np.abs(corners - volume.centre).max(axis=0) / step_mm).astype(int)
    columns, rows, slices = (2 * half + 1).tolist()
    return Grid((slices, rows, columns), (step_mm, step_mm, step_mm), tuple(volume.centre - half * step_mm))


def _spectra(values: np.ndarray, inside: np.ndarray, grid: Grid, size: list[int]) -> list[np.ndarray]:
    """The Fourier transforms of a mask, of the values in it, and of their squares."""
    terms = [inside, inside * values, inside * values**2]
    return [fft.rfftn(term.reshape(grid.shape).astype(np.float32), size) for term in terms]


def _correlations(first: list[np.ndarray], second: list[np.ndarray], size: list[int]) -> np.ndarray:
    """Pearson's correlation over the overlap at each shift, or -1 where too little overlaps."""

    def total(first_power: int, second_power: int) -> np.ndarray:
        return fft.irfftn(first[first_power] * second[second_power], size)

    count = np.maximum(np.rint(total(0, 0)), 1)
    first_sum, second_sum = total(1, 0), total(0, 1)
    covariance = total(1, 1) - first_sum * second_sum / count
    first_spread = np.maximum(total(2, 0) - first_sum**2 / count, 0)
    second_spread = np.maximum(total(0, 2) - second_sum**2 / count, 0)
    # Without a floor, rounding errors in empty air would correlate.
    floor = 1e-3 * max(first_spread.max(), 1e-6)
    correlation = covariance / np.sqrt((first_spread + floor) * (second_spread + floor))
    overlap = count / count.max()
    return np.where(overlap >= _LEAST_OVERLAP, correlation + _OVERLAP_BONUS * overlap, -1)
