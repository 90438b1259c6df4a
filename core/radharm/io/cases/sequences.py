"""Naming a study's series by rules, and carrying masks between them, as from a CT to its PET."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from radharm.data.modality import CT, find_modality
from radharm.errors import Problem, listed
from radharm.io.case import Mask
from radharm.io.dicom.header import is_pet, matches
from radharm.io.dicom.parameters.acquisition import Cell, mr_columns
from radharm.io.dicom.parameters.diffusion import b_value, is_original, is_unweighted_part
from radharm.io.dicom.volume import Volume
from radharm.io.series import Series
from radharm.options.imaging import ImagingOptions, SequenceRule


class StudyVolume(NamedTuple):
    """A volume of a study, with the masks to apply to it."""

    series: Series
    volume: Volume
    masks: Sequence[Mask]
    sequence: str = ""
    borrowed: Mapping[str, Cell] = MappingProxyType({})


def _fitting(
    rule: SequenceRule, study: Sequence[StudyVolume], taken: Collection[Volume] = ()
) -> list[StudyVolume]:
    """Return the volumes of a study that fit a rule, other than those that are `taken`."""
    matched = [one for one in study if one.volume not in taken and matches(one.volume.tags, rule.match)]
    if rule.b_value is None:
        return matched
    # A study may have one series for each b-value, so the highest and lowest are sought across series.
    by_b_value = _by_b_value(matched, study)
    b_values: list[float] = []
    for one in matched:
        b_values += one.series.b_values
    if by_b_value[0]:
        b_values.append(0)
    if not b_values:
        return []
    if rule.b_value == "highest":
        return by_b_value[max(b_values)]
    if rule.b_value == "lowest":
        has_unknown = any(is_original(one.volume.tags) for one in by_b_value[None])
        if has_unknown and min(b_values) > 0:
            return []  # A stack that states no b-value may well have the lowest.
        return by_b_value[min(b_values)]
    return by_b_value[rule.b_value]


def _by_b_value(
    matched: Sequence[StudyVolume], study: Sequence[StudyVolume]
) -> defaultdict[float | None, list[StudyVolume]]:
    """Group diffusion volumes by b-value. If none states b=0, look for it in a series without b-values."""
    groups = defaultdict(list)
    for one in matched:
        if one.series.b_values:
            groups[b_value(one.volume.tags)].append(one)
    if 0 not in groups:
        weighted = [one.volume.tags for one in study if b_value(one.volume.tags)]
        for one in matched:
            if not one.series.b_values and is_unweighted_part(one.volume.tags, weighted):
                groups[0].append(one)
    return groups


def _rules_apply_to(study: Sequence[StudyVolume], rules: Iterable[SequenceRule]) -> bool:
    """Whether the rules concern this study. Those of an MR cohort leave its CT studies alone."""
    for one in study:
        record = find_modality(one.series.first.modality)
        if record and record.has_sequences:
            return True
    for rule in rules:
        modality = {"Modality": rule.match.get("Modality", [])}
        if _fitting(rule, study) or any(matches(one.volume.tags, modality) for one in study):
            return True
    return False


def _by_study(volumes: Sequence[StudyVolume]) -> dict[str, list[StudyVolume]]:
    studies = defaultdict(list)
    for one in volumes:
        studies[one.series.first.study_uid].append(one)
    return studies


def competing_reason(sequence: str, studies: Sequence[str]) -> str:
    """Say that a patient's row could take a sequence from each of several studies."""
    return (
        f"{len(studies)} studies of this patient compete for sequence {sequence}: {listed(studies)}. "
        "Narrow its rule, leave a study out, or use `wide: true` for a row for each study"
    )


def lacking_reason(sequence: str, options: ImagingOptions) -> str:
    """Say that no series fits a sequence."""
    whose = "patient" if options.wide == "patient" else "study"
    return f"no series of this {whose} fits sequence {sequence}"


def name_sequences(
    study: Sequence[StudyVolume], options: ImagingOptions
) -> tuple[list[StudyVolume], list[Problem]]:
    """Name the sequences of one study, and give each all masks of its frame of reference.

    With `wide: patient`, `study` holds all studies of one patient.

    Returns:
        The volumes to extract, and a problem for each sequence that no volume or several volumes fit.
    """
    drawn = [one for one in study if one.masks]
    if not drawn:
        return list(study), []
    if not _rules_apply_to(study, options.sequences.values()):
        reason = "no series of this study fits any of the named sequences, so its rows have no sequence"
        return list(study), [drawn[0].series.problem(reason, failed=False)]
    named: dict[str, StudyVolume] = {}
    problems = []
    for name, rule in options.sequences.items():
        # A stack is one sequence only: the map "DWI_ADC" must not pass for the DWI as well.
        taken = {one.volume for one in named.values()}
        fitting = []
        for volumes in _by_study(study).values():
            fitting += _fitting(rule, volumes, taken)
        candidates = _with_masks(fitting, drawn)
        studies = _by_study(candidates)
        if len(candidates) == 1:
            named[name] = candidates[0]._replace(sequence=name)
        elif len(studies) > 1:
            problems.append(candidates[0].series.problem(competing_reason(name, list(studies))))
        elif candidates:
            stacks = "; ".join(f"{one.series.source} {one.volume.label}".strip() for one in candidates[:6])
            problems.append(
                drawn[0].series.problem(f"several stacks fit sequence {name}: {stacks}. Narrow its rule")
            )
        elif fitting:
            reason = (
                f"sequence {name} shares no frame of reference with a mask, and images are not registered"
            )
            problems.append(fitting[0].series.problem(reason))
        else:
            problems.append(drawn[0].series.problem(lacking_reason(name, options)))
    _borrow_parameters(named, options)
    volumes = list(named.values())
    if not options.wide:
        named_series = {one.series for one in volumes}
        volumes += [one for one in drawn if one.series not in named_series]
    return volumes, problems


def name_unmasked_sequences(study: Sequence[StudyVolume], options: ImagingOptions) -> list[StudyVolume]:
    """Name the sequences of a study that has no mask. One that several volumes fit is left out."""
    if not _rules_apply_to(study, options.sequences.values()):
        return list(study)
    named: dict[str, StudyVolume] = {}
    for name, rule in options.sequences.items():
        fitting = _fitting(rule, study, taken={one.volume for one in named.values()})
        if len(fitting) == 1:
            named[name] = fitting[0]._replace(sequence=name)
    _borrow_parameters(named, options)
    return list(named.values())


def _borrow_parameters(named: dict[str, StudyVolume], options: ImagingOptions) -> None:
    for name, one in named.items():
        source = options.sequences[name].parameters_from
        if source:
            named[name] = one._replace(borrowed=_parameters(named.get(source)))


def _with_masks(volumes: Sequence[StudyVolume], drawn: Sequence[StudyVolume]) -> list[StudyVolume]:
    """Give volumes their masks. Return those that were drawn on or, if none was, those that got any mask."""
    drawn_on, carried_to = [], []
    for one in volumes:
        masks = masks_for(one, drawn)
        if one.masks:
            drawn_on.append(one._replace(masks=masks))
        elif masks:
            carried_to.append(one._replace(masks=masks))
    return drawn_on or carried_to


def _parameters(source: StudyVolume | None) -> dict[str, Cell]:
    if source is None:
        return dict.fromkeys(mr_columns([{}], ()))
    return mr_columns([copies[0].tags for copies in source.volume.stack.slices], source.series.b_values)


def masks_for(target: StudyVolume, drawn: Sequence[StudyVolume]) -> list[Mask]:
    """The volume's own masks, then those of the other series in its frame of reference."""
    masks = {mask.path: mask for mask in target.masks}
    space = target.series.first.frame_of_reference
    for drawn_volume in drawn:
        if space and drawn_volume.series.first.frame_of_reference == space:
            runs = tuple(
                volume for volume in drawn_volume.series.volumes if volume.stack is drawn_volume.volume.stack
            )
            for mask in drawn_volume.masks:
                masks.setdefault(mask.path, replace(mask, drawn_on=runs))
    return list(masks.values())


def with_ct_masks_on_pet(study: Sequence[StudyVolume]) -> list[StudyVolume]:
    """Give each PET series without a mask of its own those of the CT in its study and frame of reference."""
    drawn_on = {one.series for one in study if one.masks}
    volumes = []
    for one in study:
        if is_pet(one.volume.tags) and one.series not in drawn_on:
            one = one._replace(masks=masks_for(one, _drawn_cts(study, one.series.first.study_uid)))
        volumes.append(one)
    return volumes


def _drawn_cts(volumes: Sequence[StudyVolume], study_uid: str) -> list[StudyVolume]:
    drawn = []
    for one in volumes:
        if one.masks and (one.series.first.modality, one.series.first.study_uid) == (CT.name, study_uid):
            drawn.append(one)
    return drawn
