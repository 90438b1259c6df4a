"""Rigid registration of a phantom's scan to its template, and the checks that refuse a doubtful match."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from radharm import CaseError, Roi, Scan
from radharm.toolkit import Grid
from radharm_plugins.segmenters.refinement import Fit, Level
from radharm_plugins.segmenters.search import starting_motions
from radharm_plugins.segmenters.volumes import Motion, Volume, grid_points

# The finest step is the template's width divided by this. The other lengths here are in such steps.
_STEPS_ACROSS = 192
_SEARCH_STEP = 6
_BLURS_AND_POINTS = ((4, 2500), (2, 4000), (1, 12000))
_BLUR_FOR_TURNS = 2
_MOST_TURNS = 12
_LEAST_CORRELATION = 0.9
_GROSS_MISFIT = 4
_MOST_GROSS_MISFITS = 0.2
_MOST_OUTSIDE = 0.05
# The largest change in an ROI's mean, as a share of the template's contrast, that is no other material.
_MOST_CHANGE = 0.25
_POOR_MATCH = "the scan does not match the template"


class Reference:
    """A template, made ready for any number of registrations."""

    def __init__(self, scan: Scan, rois: Sequence[Roi]) -> None:
        self.grid, self.modality, self.rois = scan.grid, scan.modality, rois
        width = max(np.multiply(scan.grid.shape, scan.grid.spacing))
        self.step_mm = float(max(width / _STEPS_ACROSS, min(scan.grid.spacing[1:])))
        self.volume = Volume.of(scan, self.step_mm)
        if not np.ptp(self.volume.voxels):
            raise CaseError("its image is blank")
        self.roi_points = np.vstack([self.points_of(roi, most=2000) for roi in rois])
        rough = self.volume.shrunk(2 * self.step_mm).blurred(self.step_mm)
        near_rois = _near(self.roi_points, rough.grid, 6 * self.step_mm)
        in_rois = _near(self.roi_points, rough.grid, 0)
        solid = _solid_part(rough)
        body = _grown(solid, rough.grid, 6 * self.step_mm) | near_rois
        self.body = Volume(body.astype(np.float32), rough.grid)
        self.typical = float(np.median(rough.voxels[solid | near_rois]))
        self.solid = Volume((solid | in_rois).astype(np.float32), rough.grid)
        self.points = _sample(rough, _grown(solid, rough.grid, 2 * self.step_mm) | near_rois, near_rois)

    def points_of(self, roi: Roi, most: int) -> np.ndarray:
        """The centres of an ROI's voxels in the patient, or of a fixed sample of them."""
        voxels = np.flatnonzero(roi.mask)
        if len(voxels) > most:
            voxels = np.random.default_rng(0).choice(voxels, most, replace=False)
        index = np.column_stack(np.unravel_index(voxels, roi.mask.shape))
        return self.grid.to_patient(index + np.array([part.start for part in roi.box]))


def _grown(mask: np.ndarray, grid: Grid, by_mm: float) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * np.rint(by_mm / np.array(grid.spacing)).astype(int) + 1)


def _near(points: np.ndarray, grid: Grid, within_mm: float) -> np.ndarray:
    mask = np.zeros(grid.shape, dtype=bool)
    index = np.clip(np.rint(grid.to_index(points)).astype(int), 0, np.array(grid.shape) - 1)
    mask[tuple(index.T)] = True
    return _grown(mask, grid, within_mm)


def _solid_part(volume: Volume) -> np.ndarray:
    """What is denser than air, with its cavities, and without thin things such as a couch or a head rest."""
    dense = sitk.GetArrayFromImage(sitk.OtsuThreshold(sitk.GetImageFromArray(volume.voxels), 0, 1)) > 0
    # Thin things go first too, since a hollow couch would otherwise be filled.
    thick = ndimage.grey_opening(dense, (1, 5, 5))
    filled = np.array([ndimage.binary_fill_holes(plane) for plane in dense])
    pieces, _ = ndimage.label(ndimage.grey_opening(filled, (1, 5, 5)))
    return np.isin(pieces, np.unique(pieces[thick])) & (pieces > 0)


def _sample(volume: Volume, body: np.ndarray, near_rois: np.ndarray) -> np.ndarray:
    """Choose the points to compare: on edges, around the ROIs, and anywhere in the phantom."""
    points = grid_points(volume.grid)[body.ravel()]
    steepness = np.sqrt(np.linalg.norm(volume.slopes(points), axis=1)) + 1e-12
    near = near_rois[body]
    chances = 0.55 * steepness / steepness.sum() + 0.3 * near / near.sum() + 0.15 / len(points)
    generator = np.random.default_rng(0)
    count = _BLURS_AND_POINTS[-1][1]
    chosen = points[generator.choice(len(points), count, p=chances / chances.sum())]
    within_voxel = generator.uniform(-0.5, 0.5, (count, 3)) * (np.array(volume.grid.shape) > 1)
    return chosen + (within_voxel * volume.grid.spacing) @ volume.grid.axes


@dataclass(frozen=True, eq=False)
class Match:
    """A scan that has been registered to a template."""

    reference: Reference
    grid: Grid
    level: Level
    fit: Fit

    def carry(self, roi: Roi) -> Roi:
        """Move an ROI of the template to the scan. It takes the voxels whose centres lie in it."""
        points = self.reference.points_of(roi, most=20000)
        index = self.grid.to_index(self.fit.motion(points))
        inside = ((index >= -0.5) & (index <= np.array(self.grid.shape) - 0.5)).all(axis=1)
        outside = 1 - inside.mean()
        remark = f"{100 * outside:.3g}% of the ROI lies outside the image"
        if outside > _MOST_OUTSIDE:
            raise CaseError(remark)
        expected = self.level.template.at(points[inside])[0].mean()
        found = self.level.scan.at(self.fit.motion(points[inside]))[0].mean()
        if abs((found - self.fit.offset) / self.fit.gain - expected) > _MOST_CHANGE * self.level.contrast:
            raise CaseError(
                f"it holds another material: its mean is {found:.0f}, for {expected:.0f} in the template"
            )
        mask, corner = self._resampled(roi)
        return Roi.from_mask(roi.name, mask, corner, (remark,) if outside else ())

    def _resampled(self, roi: Roi) -> tuple[np.ndarray, tuple[int, int, int]]:
        template, motion = self.reference.grid, self.fit.motion
        first = np.array([part.start for part in roi.box])
        corners = first - 1 + np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(roi.mask.shape) + 1)
        reach = self.grid.to_index(motion(template.to_patient(corners)))
        start = np.maximum(np.floor(reach.min(axis=0)), 0).astype(int)
        stop = np.minimum(np.ceil(reach.max(axis=0)) + 1, self.grid.shape).astype(int)
        # Where the box's first voxel and its three neighbours lie in the ROI's mask.
        probes = self.grid.to_patient(start + np.vstack([np.zeros(3), np.eye(3)]))
        mapped = template.to_index(motion.undo(probes)) - first
        matrix, shape = (mapped[1:] - mapped[0]).T, tuple(stop - start)
        share = ndimage.affine_transform(
            roi.mask.astype(np.float32), matrix, mapped[0], shape, order=1, mode="grid-constant"
        )
        z, y, x = start.tolist()
        return share > 0.5, (z, y, x)


def register(reference: Reference, scan: Scan, max_degrees: float = 180) -> Match:
    """Find where the template lies in a scan. Raises `CaseError` if nowhere, or at several rotations."""
    volume = Volume.of(scan, reference.step_mm)
    if not np.ptp(volume.voxels):
        raise CaseError(f"{_POOR_MATCH}: it is blank")
    motions = _rough_motions(reference, volume, max_degrees)
    for blur, count in _BLURS_AND_POINTS:
        level = Level(reference.volume, volume, reference.points[:count], blur * reference.step_mm)
        fits = _ranked([fit for fit in map(level.refine, motions) if fit], reference)
        if not fits:
            raise CaseError(f"{_POOR_MATCH} anywhere")
        if blur == _BLUR_FOR_TURNS:
            fits = _ranked([*fits, *_other_turns(fits[0], level, reference, max_degrees)], reference)
        motions = [fit.motion for fit in fits]
    best = fits[0]
    if best.correlation < _LEAST_CORRELATION:
        raise CaseError(
            f"{_POOR_MATCH}: their correlation is {best.correlation:.2f}, and {_LEAST_CORRELATION} is needed"
        )
    unlike = np.mean(best.misfits(min(best.noise, 0.02 * level.contrast)) > _GROSS_MISFIT)
    if unlike > _MOST_GROSS_MISFITS:
        raise CaseError(f"{_POOR_MATCH}: {unlike:.0%} of the phantom differs")
    for rival in fits[1:]:
        _check_rival(best, rival, reference, level)
    return Match(reference, scan.grid, level, _centred_if_rods(best, level, reference))


def _centred_if_rods(fit: Fit, level: Level, reference: Reference) -> Fit:
    """If the phantom is the same all along one direction, keep the scans' middles together along it.

    Noise alone would otherwise decide the ROIs' depth.
    """
    slopes = level.jacobian[:, 3:]
    direction = np.linalg.eigh(np.einsum("pi,pj->ij", slopes, slopes)).eigenvectors[:, 0]

    def slid(millimetres: float) -> Fit | None:
        return level.assess(fit.motion.after(np.zeros(3), level.centre, millimetres * direction))

    off_centre = (fit.motion.undo(level.scan.centre) - level.template.centre) @ direction
    centred = slid(off_centre)
    for other in (centred, slid(3 * reference.step_mm), slid(-3 * reference.step_mm)):
        if other is None or _is_clearly_worse(other, fit, fit.covered & other.covered):
            return fit
    return centred or fit


def _is_clearly_worse(other: Fit, best: Fit, judged: np.ndarray) -> bool:
    """Compare two fits at the `judged` points, which both must cover."""
    ours, theirs = (fit.misfits(best.noise)[judged[fit.covered]] for fit in (best, other))
    worse_overall = np.log1p(theirs**2).sum() > 1.2 * np.log1p(ours**2).sum()
    worse_in_places = np.sum(theirs > _GROSS_MISFIT) > 2 * np.sum(ours > _GROSS_MISFIT) + 10
    return bool(worse_overall or worse_in_places)


def _rough_motions(reference: Reference, scan: Volume, max_degrees: float) -> list[Motion]:
    """Search on values that are compressed away from the phantom's usual one, so that faint inserts count."""
    step_mm = _SEARCH_STEP * reference.step_mm
    template, scan = (one.shrunk(step_mm / 3).blurred(step_mm / 2.5) for one in (reference.volume, scan))
    low, high = np.percentile(template.voxels, [0.5, 99.5])
    # Only CT, which has negative values, has the same scale in every scan.
    scan_high = np.percentile(scan.voxels, 99.5)
    if low >= 0 and scan_high > 0:
        scan = replace(scan, voxels=scan.voxels * (high / scan_high))
    width = max(0.02 * (high - low), 1e-12)
    template, scan = (
        replace(one, voxels=np.arcsinh((one.voxels - reference.typical) / width)) for one in (template, scan)
    )
    return starting_motions(template, reference.body, scan, step_mm, max_degrees)


def _other_turns(best: Fit, level: Level, reference: Reference, max_degrees: float) -> list[Fit]:
    """Turn the best fit about the phantom's own axis, and refine it wherever it fits again.

    In a nearly symmetric phantom, the rough search may have missed the one rotation that is right.
    """
    centre = grid_points(reference.solid.grid)[reference.solid.voxels.ravel() > 0].mean(axis=0)
    motions, costs = [], []
    for angle in np.radians(np.arange(0, 360, 5)):
        motion = best.motion.after(np.array([0, 0, angle]), centre, np.zeros(3))
        is_allowed = motion.degrees_from(Motion(np.eye(3), np.zeros(3))) <= max_degrees
        fit = level.assess(motion) if is_allowed else None
        motions.append(motion)
        costs.append(_cost(fit, best.noise) if fit and fit.correlation > 0.8 else np.inf)
    is_dip = (np.array(costs) < np.roll(costs, 1)) & (np.array(costs) <= np.roll(costs, -1))
    is_dip[0] = False
    dips = sorted(np.flatnonzero(is_dip).tolist(), key=costs.__getitem__)[:_MOST_TURNS]
    return [fit for fit in (level.refine(motions[position]) for position in dips) if fit]


def _cost(fit: Fit, noise: float) -> float:
    return float(np.log1p(fit.misfits(noise) ** 2).mean())


def _distance_mm(first: Fit, second: Fit, points: np.ndarray) -> float:
    return float(np.linalg.norm(first.motion(points) - second.motion(points), axis=1).max())


def _ranked(fits: Sequence[Fit], reference: Reference) -> list[Fit]:
    """Sort fits from the best. Drop those that repeat a better one, or that are far worse than the best."""
    noise = min((fit.noise for fit in fits), default=0)
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: _cost(fit, noise)):
        if kept and _cost(fit, noise) > 2 * _cost(kept[0], noise) + 0.3:
            break
        if all(_distance_mm(fit, other, reference.points[:200]) > reference.step_mm for other in kept):
            kept.append(fit)
    return kept


def _check_rival(best: Fit, rival: Fit, reference: Reference, level: Level) -> None:
    """Refuse the match if another rotation puts the ROIs elsewhere, and does not fit clearly worse."""
    degrees = best.motion.degrees_from(rival.motion)
    centres = np.array([reference.points_of(roi, most=2000).mean(axis=0) for roi in reference.rois])
    if degrees < 5 or _distance_mm(best, rival, centres) < 2 * reference.step_mm:
        return
    # The couch does not turn with the phantom, so only the phantom itself may decide.
    shared = best.covered & rival.covered & (reference.solid.at(level.points)[0] > 0.5)
    if not _is_clearly_worse(rival, best, shared):
        raise CaseError(
            f"the phantom matches as well when it is turned by {degrees:.0f} degrees, so its ROIs "
            "cannot be told apart. If it is always set up alike, lower `max_rotation_degrees`"
        )
