"""From headers to cases: which masks belong to which volumes, and why the rest gives no row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from radharm.errors import CaseError, Problem
from radharm.io.case import Case, Mask
from radharm.io.cases.overview import overview
from radharm.io.cases.pairing import NoImageError, Pairing, link_label_map, volumes_for
from radharm.io.cases.people import told_apart
from radharm.io.cases.sequences import StudyVolume, name_sequences, with_ct_masks_on_pet
from radharm.io.dicom.header import Header
from radharm.io.dicom.mask_header import placed_on
from radharm.io.dicom.volume import Volume
from radharm.io.masks.files import fingerprint
from radharm.io.masks.references import places_of
from radharm.io.series import Series, group_series
from radharm.options.imaging import ImagingOptions

_FILES_NAMED = 10
_MOSAIC = (
    "it is a mosaic, with all slices as tiles of one picture. Convert it to NIfTI, as dcm2niix does, "
    "and draw the mask on that"
)


@dataclass
class Catalog:
    """The cases that were found in some input, and why the rest of it gives no rows.

    Attributes:
        waiting: Those of the `problems` that more files could solve, such as a series without a mask.
        unmasked: The scans without a mask, which give no row and may still serve image correctors.
        lacking_masks: Those of the `problems` that say so.
    """

    options: ImagingOptions
    cases: list[Case] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    waiting: list[Problem] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    unmasked: list[Case] = field(default_factory=list)
    lacking_masks: list[Problem] = field(default_factory=list)

    def extend(self, other: "Catalog") -> None:
        self.cases += other.cases
        self.problems += other.problems
        self.waiting += other.waiting
        self.series += other.series
        self.unmasked += other.unmasked
        self.lacking_masks += other.lacking_masks

    def wait(self, problem: Problem) -> None:
        self.problems.append(problem)
        self.waiting.append(problem)

    def inspect(self) -> list[dict[str, Any]]:
        """One row for each series or image file, and one for each file that belongs to none."""
        return overview(self.series, self.cases, self.problems, self.options)


def imaging_only(options: ImagingOptions | None) -> ImagingOptions:
    """Copy just the imaging keys from what may be a whole config, so that a case is small to pickle."""
    if options is None:
        # For its defaults, `model_construct` would leave a copy of `sys.modules` to the garbage collector.
        return ImagingOptions.model_validate({})
    return ImagingOptions.model_construct(**options.imaging_values())


def file_problem(header: Header, reason: str, failed: bool = True) -> Problem:
    return Problem(str(header.location), reason, header.patient_id, header.series_uid, failed=failed)


def _damage_problems(headers: Sequence[Header]) -> list[Problem]:
    """A problem for each damaged file, or one for many files of a series that have the same fault."""
    alike = defaultdict(list)
    for header in headers:
        if header.damage:
            alike[header.location.split()[0], header.series_uid, header.damage].append(header)
    problems = []
    for (_, _, damage), files in alike.items():
        if len(files) > _FILES_NAMED:
            problems.append(
                file_problem(files[0], f"{damage}; so it is with {len(files) - 1} files beside it")
            )
        else:
            problems += [file_problem(header, damage) for header in files]
    return problems


def assemble(
    headers: Iterable[Header],
    options: ImagingOptions | None = None,
    mask: Header | Sequence[Mask] | None = None,
    *,
    by_frame: bool = True,
) -> Catalog:
    """Group headers into cases, with a problem for whatever belongs to none.

    A `mask` replaces those among the headers. With `by_frame`, a mask whose images are not found may go to
    the only series in its frame of reference.
    """
    catalog = Catalog(imaging_only(options))
    distinct = {header.location: header for header in headers}
    ordered = [distinct[location] for location in sorted(distinct)]
    if mask is not None:
        ordered = [header for header in ordered if not header.is_mask]
    if isinstance(mask, Header):
        ordered.append(mask)
    if not catalog.options.trust_patient_ids:
        ordered = told_apart(ordered)
    catalog.problems += _damage_problems(ordered)
    catalog.series = group_series(header for header in ordered if not header.is_mask)
    if isinstance(mask, Sequence):
        links = [
            (series, one) for series in link_label_map(Path(mask[0].path), catalog.series) for one in mask
        ]
    else:
        intact_masks = [header for header in ordered if header.is_mask and not header.damage]
        links = _link(catalog, intact_masks, Pairing(catalog.series, by_frame))

    masks: dict[Volume, list[Mask]] = defaultdict(list)
    for series, linked in links:
        for volume in volumes_for(linked, series):
            masks[volume].append(linked)
    studies = defaultdict(list)
    for series in catalog.series:
        patient_id = series.first.patient_id
        # With `wide: patient`, a patient's studies count as one. Studies without an ID may be anyone's.
        merged = catalog.options.wide == "patient" and patient_id
        studies[patient_id, "" if merged else series.first.study_uid].append(series)
    for study in studies.values():
        volumes = []
        for series in study:
            volumes += [StudyVolume(series, volume, masks[volume]) for volume in series.volumes]
        if catalog.options.sequences:
            volumes, lacking = name_sequences(volumes, catalog.options)
            for problem in lacking:
                if problem.failed:
                    catalog.wait(problem)
                else:
                    catalog.problems.append(problem)
        else:
            volumes = with_ct_masks_on_pet(volumes)
        _add_study(catalog, study, volumes)
    return catalog


def _link(catalog: Catalog, headers: Sequence[Header], pairing: Pairing) -> list[tuple[Series, Mask]]:
    """Pair each mask with its series, and add a problem to the catalog for each that has none."""
    links, present = [], {series.first.series_uid for series in catalog.series}
    for header in _without_duplicates(headers):
        try:
            linked = pairing.link(header)
        except NoImageError as error:
            catalog.wait(file_problem(header, str(error)))
            continue
        except CaseError as error:
            catalog.problems.append(file_problem(header, str(error)))
            continue
        placed = placed_on(header, [image for series, _ in linked for image in series.headers])
        places = places_of(header, [series for series, _ in linked], present)
        for series, mask in linked:
            if series.volumes:
                links.append((series, replace(mask, source=placed, places=places)))
        if not any(series.volumes for series, _ in linked):
            series = linked[0][0]
            reason = f"its image series is not read: {series.label}"
            if series.has_mosaics:
                reason += " is a mosaic"
            catalog.problems.append(file_problem(header, reason, failed=series.first.kind == "image"))
    return links


def _without_duplicates(headers: Sequence[Header]) -> list[Header]:
    """One file for each mask. Files that share a UID but not their content are different masks."""
    by_uid = defaultdict(list)
    for header in headers:
        by_uid[header.patient_id, header.instance_uid].append(header)
    distinct = []
    for key in sorted(by_uid):
        copies = by_uid[key]
        if len(copies) > 1:
            by_content = {fingerprint(header): header for header in reversed(copies)}
            copies = [by_content[content] for content in sorted(by_content)]
        distinct += copies
    return distinct


def _add_study(catalog: Catalog, study: Sequence[Series], volumes: Sequence[StudyVolume]) -> None:
    """Add a case for each volume that has masks, and a problem for each series that gives no case."""
    masked = [one for one in volumes if one.masks]
    used = {one.series for one in masked}
    for series in study:
        catalog.problems += series.problems
        if series.has_mosaics:
            catalog.problems.append(series.problem(_MOSAIC, failed=not masked))
        if series.volumes and series not in used:
            if not masked:
                catalog.wait(series.problem("no mask was found for this series"))
                catalog.lacking_masks.append(catalog.problems[-1])
            elif catalog.options.sequences:
                catalog.problems.append(series.problem("it is none of the named sequences", failed=False))
            else:
                catalog.wait(series.problem("the study's masks are for other series", failed=False))
                catalog.lacking_masks.append(catalog.problems[-1])
    for series, volume, masks, sequence, borrowed in volumes:
        if not masks and series in used:
            continue
        direct_masks = [
            mask.source for mask in masks if isinstance(mask.source, Header) and not mask.drawn_on
        ]
        arrival = series.arrival(direct_masks)
        identity, source = dict(series.identity), series.source
        if volume.label:
            identity["stack"] = volume.label
            source += f", {volume.label}"
        if sequence:
            identity["sequence"] = sequence
        image = series.with_ends_checked(volume, arrival)
        case = Case(
            source, identity, image, tuple(masks), catalog.options, arrival, series.b_values, dict(borrowed)
        )
        if masks:
            catalog.cases.append(case)
        else:
            catalog.unmasked.append(case)
