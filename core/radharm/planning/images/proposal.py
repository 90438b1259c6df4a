"""Putting the plan for a cohort of images together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from radharm.data.columns import SEQUENCE
from radharm.data.modality import CT, MR, PT
from radharm.data.parameters import PROTOCOL, Kind, scan_parameters
from radharm.errors import InputError, counted, from_to, listed
from radharm.io.cases import Catalog, index
from radharm.io.cases.manifest import is_manifest
from radharm.planning.images.ct import CtTarget
from radharm.planning.images.features import common_spacing, plan_feature_corrector
from radharm.planning.images.mr import plan_mr
from radharm.planning.images.pet import plan_pet
from radharm.planning.images.rois import may_be_tumour, plan_rois
from radharm.planning.images.series import plan_series
from radharm.planning.images.survey import Surveyed, grouped, kept, lose, patients, survey, tally, with_counts
from radharm.planning.plan import Choice, Plan
from radharm.runtime.progress import track

_RANGES = ("acq_pixel_spacing_mm", "acq_exposure_mas")
_NO_MASKS = (
    "No usable scan has a mask, so `run` can extract nothing yet. Add RTSTRUCT or SEG files, give --mask, "
    "list images and masks in a manifest, or add `segmenters`."
)
_UNKNOWN_MODALITY = (
    "If the image files are CT, MR or PT, say so in a manifest's column `modality`, and plan again."
)
_NOTHING_DIFFERS = "Nothing differs that calls for a correction, so features.csv will be the result."


def plan_images(inputs: Sequence[Path], mask: Path | None, jobs: int | None) -> Plan:
    """Propose a config from the headers, the masks and a few slices."""
    first = catalog = index(inputs, mask, jobs=jobs)
    if not (catalog.series or catalog.cases or catalog.unmasked):
        cause = f" {catalog.problems[0]}" if catalog.problems else ""
        raise InputError(f"No image series was found.{cause}")
    series: list[Choice] = []
    if catalog.cases and mask is None and not any(map(is_manifest, inputs)):
        catalog, series = plan_series(catalog)
    scans = [survey(case, may_be_tumour) for case in track(catalog.cases, "Reading masks")]
    unmasked = kept(survey(case, may_be_tumour) for case in catalog.unmasked)
    masked = f"{counted(len(scans), 'scan')} with a mask, of {counted(patients(scans), 'patient')}."
    found = [masked if scans else "No usable scan with a mask."]
    if unmasked:
        found.append(f"{counted(len(unmasked), 'scan')} without a mask.")
    protocols, counts = _protocols(scans or unmasked)
    found += protocols
    names, choices = plan_rois(scans)
    names += _several_rows(kept(scans))

    if scans:
        noise, steps = _image_correctors(kept(scans), unmasked)
        wide = any(choice.key == "wide" for choice in series)
        corrections = [
            *_voxel_sizes(kept(scans), series),
            *steps,
            *_feature_correctors(kept(scans), steps, wide),
        ]
        choices += [*series, *(corrections or [Choice(_NOTHING_DIFFERS)]), *_thin_rois(kept(scans))]
    else:
        # Scans without masks can still calibrate a model.
        noise, steps = _image_correctors([scan for scan in unmasked if scan.modality == CT.name], [])
        choices, wide = [Choice(_NO_MASKS), *steps], False
    lost = _lost(first, scans, wide)
    return Plan([*found, *noise, *names], choices, lost, lacks_masks=not scans, counts=counts)


def _several_rows(scans: Sequence[Surveyed]) -> list[str]:
    """Name the patients who get several rows for one structure, which an analysis must allow for."""
    rows = Counter((scan.patient, scan.kind, name) for scan in scans for name in scan.rois if scan.patient)
    several = sorted({patient for (patient, *_), count in rows.items() if count > 1})
    return [f"Several scans or outlines of one ROI: {listed(several)}."] if several else []


def _protocols(scans: Sequence[Surveyed]) -> tuple[list[str], dict[str, dict[str, int]]]:
    """A line for each kind of scan or each parameter in which its scans differ, and the values' counts."""
    kinds = grouped(scans, [scan.kind or "Image" for scan in scans])
    lines, counts = [], {"Scans": {kind: len(members) for kind, members in kinds.items()}}
    for kind, members in kinds.items():
        own = []
        for parameter in scan_parameters(Kind.SCANNER, *PROTOCOL, Kind.PER_SCAN):
            stated = [scan for scan in members if scan.label(parameter.column)]
            if parameter.is_label:
                labels = [scan.label(parameter.column) for scan in members]
            elif parameter.kind in PROTOCOL or parameter.column in _RANGES:
                labels = [
                    f"{round(scan.number(parameter.column), 2):g} {parameter.unit}".strip() for scan in stated
                ]
            else:
                continue
            if len(set(map(parameter.key, filter(None, labels)))) < 2:
                continue
            values = with_counts(labels)
            if parameter.column in _RANGES:
                numbers = [scan.number(parameter.column) for scan in stated]
                values = f"{from_to(numbers, '.3g')} {parameter.unit}"
            else:
                counts[f"{kind} {parameter.label}"] = tally(labels)
            own.append(f"{kind} {parameter.label}: {values}.")
        lines += own or [f"{kind}: one protocol, as far as the headers tell."]
    return lines, counts


def _image_correctors(
    scans: Sequence[Surveyed], unmasked: Sequence[Surveyed]
) -> tuple[list[str], list[Choice]]:
    """Give what was measured in the images, and each modality's steps."""
    modalities = grouped(scans, [scan.modality for scan in scans])
    is_mixed = len({scan.case.identity.get("modality") for scan in [*scans, *unmasked]}) > 1
    found, choices = [], []
    for modality, members in sorted(modalities.items()):
        only = {"only": {"modality": modality}} if is_mixed else {}
        others = [scan for scan in unmasked if scan.modality == modality]
        if modality == MR.name:
            choices += plan_mr(members, only, all(scan.label(SEQUENCE) for scan in scans))
        elif modality == PT.name:
            choices += plan_pet(members, others, only)
        elif not modality and is_mixed:
            choices.append(Choice(_UNKNOWN_MODALITY))
        else:
            target = CtTarget(members, others, only)
            found += target.found()
            # Only a CT has noise that can be measured in HU.
            choices += target.choices() if modality or target.noise else [Choice(_UNKNOWN_MODALITY)]
    if is_mixed and any(choice.key for choice in choices):
        lose(
            modalities.get("", ()), "its modality is not stated. Give it in the manifest's column `modality`."
        )
    return found, choices


def _voxel_sizes(scans: Sequence[Surveyed], series: list[Choice]) -> list[Choice]:
    """Choose a voxel size for each kind of scan. A named sequence's goes into its rule in `series`."""
    rules: dict[str, Any] = series[0].value if series else {}
    by_modality: dict[str, list[float]] = {}
    sizes = []
    keys = [scan.kind if scan.label(SEQUENCE) in rules else scan.modality for scan in scans]
    for name, members in sorted(grouped(scans, keys).items()):
        kinds = grouped(members, [scan.kind for scan in members]).values()
        spacing = common_spacing(members) if any(map(common_spacing, kinds)) else None
        if spacing:
            sizes.append(f"{name} {' x '.join(f'{mm:g}' for mm in spacing)} mm".strip())
            if name in rules:
                rules[name] = {**rules[name], "extractor": {"spacing": spacing}}
            else:
                by_modality[name] = spacing
    if not sizes:
        return []
    reason = f"Voxel sizes differ, so measure at one: {'; '.join(sizes)}. A size of 0 keeps that axis."
    if not by_modality:
        series[0] = replace(series[0], reason=f"{series[0].reason} {reason}")
        return []
    return [Choice(reason, "extractor", {"spacing": by_modality.get("") or by_modality})]


def _feature_correctors(scans: Sequence[Surveyed], image_steps: Sequence[Choice], wide: bool) -> list[Choice]:
    kinds = grouped(scans, [scan.kind for scan in scans])
    choices = []
    for kind, members in sorted(kinds.items()):
        steps = [choice.value[0] for choice in image_steps if choice.key]
        modality = members[0].modality
        own = [step for step in steps if step.get("only", {}).get("modality", modality) == modality]
        features = f"{kind}_" if wide else "" if len(kinds) == 1 else None
        choices += plan_feature_corrector(members, own, features)
    return choices


def _thin_rois(scans: Sequence[Surveyed]) -> list[Choice]:
    """Name the ROIs that may vanish in thicker slices, in scans that have several."""
    thin = []
    for scan in scans:
        if len(scan.chosen) > 1 and scan.thickness_mm < round(scan.spacing[0], 2):
            heights_mm = survey(scan.case, scan.chosen.__contains__).heights_mm
            names = [name for name, mm in heights_mm.items() if mm < scan.spacing[0]]
            thin += [f"{name} of {scan.patient}" for name in names]
    reason = f"These ROIs are thinner than a matched slice, so their rows may stay empty: {listed(thin, 20)}."
    return [Choice(reason)] if thin else []


def _lost(catalog: Catalog, scans: Sequence[Surveyed], wide: bool) -> dict[str, str]:
    """The patients without a harmonized row. In a wide row, one refused scan is enough."""
    reasons = {}
    for problem in sorted(catalog.problems, key=lambda problem: problem.failed):
        if problem.patient_id:
            reasons[problem.patient_id] = problem.reason
    whole = {scan.patient for scan in kept(scans)}
    for scan in scans:
        if scan.loss:
            is_partial = wide and scan.patient in whole and scan.rois
            reasons[scan.patient] = f"only the {scan.kind} is lost: {scan.loss}" if is_partial else scan.loss
    if wide:
        whole -= {scan.patient for scan in scans if scan.loss and scan.rois}
    return {patient: reason for patient, reason in sorted(reasons.items()) if patient not in whole}
