"""Finding the ROIs that a run holds twice: in a scan that the image correctors change, and in a reference."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any

import numpy as np

from radharm.data.columns import NOISE_HU, SEQUENCE
from radharm.data.labels import SEPARATOR
from radharm.data.noise import measure_noise
from radharm.data.planes import standard_turn
from radharm.data.scan import Grid, Roi, Scan
from radharm.errors import CaseError
from radharm.model.images import CorrectedScan, ImageChain
from radharm.plugin.fitting.rows import Rows, labels_or_blanks
from radharm.plugin.image_correctors.batch_image_corrector import BatchImageCorrector
from radharm.plugin.image_correctors.image_corrector import acquisition_after
from radharm.plugin.image_correctors.scans import Matched, OpenScan, Scans

#: Only so many patients with several scans are searched, and only so many pairs of a batch are kept.
MAX_PATIENTS, MAX_PAIRS = 30, 200
_KERNEL, _THICKNESS, _SPACING = "acq_kernel", "acq_slice_thickness_mm", "acq_slice_spacing_mm"
#: Two scans of one protocol are a pair of these names if their noise differs by more than this factor.
_DOSES, _NOISIER = ("Noisier scans", "quieter scans"), 1.15
#: Two scans that differ in one of these do not show the same thing.
_SAME_IN_A_PAIR = ("modality", SEQUENCE, "acq_contrast", "acq_tracer", "acq_spectral", "acq_kev")


@dataclass(frozen=True)
class Pair:
    """Two scans of a patient by their positions, and the positions of the ROIs that they share."""

    patient: str
    changed: int
    reference: int
    rois: list[tuple[int, int]]


def batch_labels(chain: ImageChain, scans: Scans) -> list[str]:
    """Name each scan's batch by the columns that the image correctors read."""
    rows = Rows(scans.rows.table, own_status=True)
    columns: dict[tuple[str, ...], list[str]] = {}
    for step in chain.steps:
        names = tuple(step.columns_needed())
        if isinstance(step, BatchImageCorrector):
            columns[names] = list(step.batching.read(rows))
        else:
            columns |= {(name,): _labels(rows, name) for name in names}
    return [SEPARATOR.join(column[row] for column in columns.values()) for row in range(len(rows))]


def _labels(rows: Rows, name: str) -> list[str]:
    """A column's labels. Image files state no slice thickness, so their slice spacing stands for it."""
    stated = _stated_labels(rows, name)
    if name != _THICKNESS:
        return stated
    spacings = _stated_labels(rows, _SPACING)
    return [thickness or spacing for thickness, spacing in zip(stated, spacings, strict=True)]


def _stated_labels(rows: Rows, name: str) -> list[str]:
    unit = " mm" if name.endswith("_mm") else ""
    return [text and text + unit for text in labels_or_blanks(rows, name)]


def match(chain: ImageChain, one: OpenScan, rois: list[Roi] | None = None) -> Matched:
    """Apply image correctors to one of a run's scans, and to some of its ROIs."""
    return chain.transform(one.scan, columns_of_scan(one), rois or [])


def protocol_steps(chain: ImageChain, one: OpenScan) -> ImageChain:
    """The chain without the steps that set the noise. Those change a reference too."""
    columns = columns_of_scan(one)
    steps = []
    for step in chain.steps:
        changed = acquisition_after(step, columns)
        columns |= changed
        if NOISE_HU not in changed:
            steps.append(step)
    return ImageChain(steps)


def sets_noise(chain: ImageChain, one: OpenScan) -> bool:
    """Whether any step of the chain sets this scan's noise."""
    return len(protocol_steps(chain, one).steps) < len(chain.steps)


def corrected_like(chain: ImageChain, one: OpenScan, reference: Scan) -> CorrectedScan:
    """Correct a scan so that any new slices show the same tissue as those of its pair's reference.

    New slices lie at fixed coordinates, so the scan is moved by as much as they would miss the reference's.
    """
    corrected = chain.correct(one.scan, columns_of_scan(one))
    if not corrected.regriddings:
        return corrected
    slices = _standard_grid(reference)
    miss = slices.to_index(np.array(corrected.scan.grid.origin))[0]
    x, y, z = (one.scan.grid.origin + (miss - round(miss)) * slices.spacing[0] * slices.axes[0]).tolist()
    grid = replace(one.scan.grid, origin=(x, y, z))
    moved = replace(one.scan, grid=grid, padded=(grid, one.scan.stated_padding))
    return chain.correct(moved, columns_of_scan(one))


def _standard_grid(scan: Scan) -> Grid:
    return standard_turn(scan).grid(scan.grid)


def columns_of_scan(one: OpenScan) -> dict[str, Any]:
    return {str(name): cell for name, cell in one.row.table.iloc[0].items()}


def find_pairs(chain: ImageChain, scans: Scans, labels: list[str]) -> dict[tuple[str, str], list[Pair]]:
    """Find the pairs, by the names of their two batches."""
    pairs: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for patient, positions in _repeated_scans(chain, scans, labels)[:MAX_PATIENTS]:
        for changed, reference in _candidates(chain, scans, positions, labels):
            names = _pair_names(chain, changed, reference, labels)
            room = MAX_PAIRS - sum(len(pair.rois) for pair in pairs.get(names, ()))
            rois = _spread_out(_shared_rois(changed, reference), room)
            if rois and names[0] == names[1] and _is_noisier(chain, changed, reference):
                first, second = (SEPARATOR.join(filter(None, [names[0], dose])) for dose in _DOSES)
                names = (first, second)
            if rois and names[0] != names[1]:
                pairs[names].append(Pair(patient, changed.index, reference.index, rois))
    return dict(sorted(pairs.items()))


def _repeated_scans(chain: ImageChain, scans: Scans, labels: list[str]) -> list[tuple[str, list[int]]]:
    """Group the scans that show the same thing in a patient, those with several protocols first."""
    rows = scans.rows
    same_columns = [*_SAME_IN_A_PAIR, *(name for step in chain.steps for name in step.only or ())]
    subjects = zip(scans.patients, *(_labels(rows, name) for name in same_columns), strict=True)
    protocols = list(zip(labels, _labels(rows, _KERNEL), _labels(rows, _THICKNESS), strict=True))
    groups = defaultdict(list)
    for position, subject in enumerate(subjects):
        groups[subject].append(position)
    repeated, rescanned = [], []
    for (patient, *_), positions in groups.items():
        if patient and len({protocols[position] for position in positions}) > 1:
            repeated.append((patient, positions))
        elif patient and len(positions) > 1:
            rescanned.append((patient, positions))
    return repeated + rescanned


def _candidates(
    chain: ImageChain, scans: Scans, positions: list[int], labels: list[str]
) -> Iterator[tuple[OpenScan, OpenScan]]:
    """Combine a patient's changed scans with the unchanged ones of their new protocol, then those by dose."""
    changed, unchanged = [], []
    for position in positions:
        try:
            one = scans.open(position)
            matched = match(protocol_steps(chain, one), one)
        except CaseError:
            continue
        if matched.scan is one.scan:
            unchanged.append(one)
        else:
            changed.append((one, matched.acquisition.get(_THICKNESS)))
    for (one, new_thickness), reference in product(changed, unchanged):
        if np.isclose(float(new_thickness or _thickness(one)), _thickness(reference), rtol=0.1):
            yield one, reference
    for one, reference in permutations([*unchanged, *(one for one, _ in changed)], 2):
        same = all(_labels(one.row, name) == _labels(reference.row, name) for name in (_KERNEL, _THICKNESS))
        if same and labels[one.index] == labels[reference.index]:
            yield one, reference


def _is_noisier(chain: ImageChain, one: OpenScan, other: OpenScan) -> bool:
    """Whether the chain sets the noise, and a scan has clearly more of it than another."""
    if not sets_noise(chain, one):
        return False
    first, second = (measure_noise(standard_turn(each.scan).scan(each.scan)) for each in (one, other))
    return bool(first and second and first.hu > _NOISIER * second.hu)


def _thickness(one: OpenScan) -> float:
    stated = one.row.numbers(_THICKNESS)[0] if _THICKNESS in one.row else np.nan
    return float(stated) if stated > 0 else _standard_grid(one.scan).spacing[0]


def _pair_names(
    chain: ImageChain, changed: OpenScan, reference: OpenScan, labels: list[str]
) -> tuple[str, str]:
    """Name the two batches, with the kernel and the thickness where they differ and are not yet named."""
    named = {name for step in chain.steps for name in step.columns_needed()}
    first, second = [labels[changed.index]], [labels[reference.index]]
    for name in (_KERNEL, _THICKNESS):
        if name not in named and _labels(changed.row, name) != _labels(reference.row, name):
            first += _labels(changed.row, name)
            second += _labels(reference.row, name)
    return SEPARATOR.join(filter(None, first)), SEPARATOR.join(filter(None, second))


def _shared_rois(changed: OpenScan, reference: OpenScan) -> list[tuple[int, int]]:
    """Find the ROIs that have one name in both scans, and centres within a voxel of each other."""
    slices = _standard_grid(reference.scan)
    tolerance_mm = max(*_standard_grid(changed.scan).spacing[1:], *slices.spacing[1:])
    positions = {roi.name: position for position, roi in enumerate(reference.rois)}
    shared = []
    for position, roi in enumerate(changed.rois):
        if roi.name not in positions:
            continue
        other = reference.rois[positions[roi.name]]
        offset = _centre(roi, changed.scan.grid) - _centre(other, reference.scan.grid)
        through_slices, *within_slices = np.abs(slices.axes @ offset)
        if through_slices <= slices.spacing[0] and max(within_slices) <= tolerance_mm:
            shared.append((position, positions[roi.name]))
    return shared


def _centre(roi: Roi, grid: Grid) -> np.ndarray:
    corner = np.array([part.start for part in roi.box])
    return grid.to_patient(corner + np.array([indices.mean() for indices in np.nonzero(roi.mask)]))


def _spread_out(rois: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    """Keep at most so many, evenly spread over the list."""
    kept = np.linspace(0, len(rois) - 1, min(most, len(rois))).round().astype(int)
    return [rois[position] for position in kept]
