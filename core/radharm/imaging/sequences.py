"""Sequences and phases: naming a study's series by rules and carrying masks between them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from radharm.errors import Problem
from radharm.imaging.acquisition import Cell, mr_columns
from radharm.imaging.case import Mask
from radharm.imaging.dicom.diffusion import b_value, is_original, is_unweighted_part
from radharm.imaging.dicom.header import matches
from radharm.imaging.dicom.volume import Volume
from radharm.imaging.series import Series
from radharm.modality import find_modality
from radharm.options.imaging import ImagingOptions, SequenceRule


class Choice(NamedTuple):
    """A volume of a study, with the masks to apply to it."""

    series: Series
    volume: Volume
    masks: Sequence[Mask]
    sequence: str = ""
    borrowed: Mapping[str, Cell] = MappingProxyType({})


def _fitting(rule: SequenceRule, study: Sequence[Choice], taken: Collection[Volume] = ()) -> list[Choice]:
    """The highest and lowest b-values are those of the study, which may have a series for each."""
    found = [
        choice for choice in study if choice.volume not in taken and matches(choice.volume.tags, rule.match)
    ]
    if rule.b_value is None:
        return found
    weighted = [choice.volume.tags for choice in study if b_value(choice.volume.tags)]
    stacks: dict[float | None, list[Choice]] = {}
    for choice in found:
        if choice.series.b_values:
            stacks.setdefault(b_value(choice.volume.tags), []).append(choice)
    if 0 not in stacks:
        unlabelled = [choice for choice in found if not choice.series.b_values]
        stacks[0] = [choice for choice in unlabelled if is_unweighted_part(choice.volume.tags, weighted)]
    values = [value for choice in found for value in choice.series.b_values] + ([0] if stacks[0] else [])
    if not values:
        return []
    unknown = [choice for choice in stacks.get(None, []) if is_original(choice.volume.tags)]
    if rule.b_value == "lowest" and min(values) > 0 and unknown:
        return []  # A stack that states no b-value may well have the lowest.
    ends = {"highest": max(values), "lowest": min(values)}
    return stacks.get(ends[rule.b_value] if isinstance(rule.b_value, str) else rule.b_value, [])


def _are_meant_for(study: Sequence[Choice], rules: Iterable[SequenceRule]) -> bool:
    """Whether the rules concern this study. Those of an MR cohort leave its CT studies alone."""
    for choice in study:
        record = find_modality(choice.series.first.modality)
        if record and record.has_sequences:
            return True
    for rule in rules:
        modality = {"Modality": rule.match.get("Modality", [])}
        if _fitting(rule, study) or any(matches(choice.volume.tags, modality) for choice in study):
            return True
    return False


def name_sequences(study: Sequence[Choice], options: ImagingOptions) -> tuple[list[Choice], list[Problem]]:
    """The study's named sequences, each with all masks of its frame of reference, and what is lacking."""
    drawn = [choice for choice in study if choice.masks]
    if not drawn:
        return list(study), []
    if not _are_meant_for(study, options.sequences.values()):
        reason = "no series of this study fits any of the named sequences, so its rows have no sequence"
        return list(study), [drawn[0].series.problem(reason, failed=False)]
    named: dict[str, Choice] = {}
    problems = []
    for name, rule in options.sequences.items():
        # A stack is one sequence only: the map "DWI_ADC" must not pass for the DWI as well.
        taken = {choice.volume for choice in named.values()}
        fitting = _fitting(rule, study, taken)
        reached = [choice._replace(masks=_masks_for(choice, drawn), sequence=name) for choice in fitting]
        reached = [choice for choice in reached if choice.masks]
        with_own = [choice for choice in reached if not choice.masks[0].drawn_on]
        candidates = with_own or reached
        if len(candidates) == 1:
            named[name] = candidates[0]
        elif candidates:
            listed = "; ".join(f"{one.series.source} {one.volume.label}".strip() for one in candidates[:6])
            problems.append(
                drawn[0].series.problem(f"several stacks fit sequence {name}: {listed}. Narrow its rule")
            )
        elif fitting:
            reason = (
                f"sequence {name} shares no frame of reference with a mask, and images are not registered"
            )
            problems.append(fitting[0].series.problem(reason))
        else:
            problems.append(drawn[0].series.problem(f"no series of this study fits sequence {name}"))
    for name, choice in named.items():
        if lender := options.sequences[name].parameters_from:
            named[name] = choice._replace(borrowed=_parameters(named.get(lender)))
    taken = {choice.volume for choice in named.values()}
    whole_series = {choice.series for choice in named.values()}
    unnamed = [choice for choice in drawn if choice.volume not in taken and choice.series not in whole_series]
    return [*named.values(), *([] if options.wide else unnamed)], problems


def _parameters(lender: Choice | None) -> dict[str, Cell]:
    if lender is None:
        return dict.fromkeys(mr_columns([{}], ()))
    return mr_columns([copies[0].tags for copies in lender.volume.stack.slices], lender.series.b_values)


def _masks_for(target: Choice, drawn: Sequence[Choice]) -> list[Mask]:
    """The volume's own masks, then those of the other series in its frame of reference."""
    masks = {mask.path: mask for mask in target.masks}
    space = target.series.first.frame_of_reference
    for home in drawn:
        if space and home.series.first.frame_of_reference == space:
            runs = tuple(volume for volume in home.series.volumes if volume.stack is home.volume.stack)
            for mask in home.masks:
                masks.setdefault(mask.path, replace(mask, drawn_on=runs))
    return list(masks.values())
