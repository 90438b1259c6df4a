"""Multi-sequence MR: naming a study's series by rules, carrying masks between them, and the wide table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from radharm import columns
from radharm.config.imaging import ImagingOptions, SequenceRule
from radharm.errors import InputError, Problem
from radharm.imaging.acquisition import Cell, mr_columns
from radharm.imaging.case import Mask
from radharm.imaging.dicom.header import matches
from radharm.imaging.dicom.stacks import b_value
from radharm.imaging.dicom.volume import Volume
from radharm.imaging.series import Series

if TYPE_CHECKING:
    import pandas as pd

SEQUENCE = "sequence"
_PER_SEQUENCE = ("series_uid", "series_description", "roi_voxels", "stack", columns.EXTRACTION)


class Choice(NamedTuple):
    """A volume of a study, with the masks to apply to it."""

    series: Series
    volume: Volume
    masks: Sequence[Mask]
    sequence: str = ""
    borrowed: Mapping[str, Cell] = MappingProxyType({})


def _fitting(rule: SequenceRule, study: Sequence[Choice]) -> list[Choice]:
    """The highest and lowest b-values are those of the study, which may have a series for each."""
    found = [choice for choice in study if matches(choice.volume.tags, rule.match)]
    if rule.b_value is None:
        return found
    found = [choice for choice in found if choice.series.b_values]
    values = [value for choice in found for value in choice.series.b_values]
    ends = {"highest": max(values, default=None), "lowest": min(values, default=None)}
    wanted = ends.get(str(rule.b_value), rule.b_value)
    return [choice for choice in found if b_value(choice.volume.tags) == wanted]


def name_sequences(study: Sequence[Choice], options: ImagingOptions) -> tuple[list[Choice], list[Problem]]:
    """The study's named sequences, each with all masks of its frame of reference, and what is lacking."""
    drawn = [choice for choice in study if choice.masks]
    if not drawn or not any(choice.series.first.modality == "MR" for choice in study):
        return list(study), []
    named: dict[str, Choice] = {}
    problems = []
    for name, rule in options.sequences.items():
        # A stack is one sequence only: the map "DWI_ADC" must not pass for the DWI as well.
        taken = {choice.volume for choice in named.values()}
        fitting = _fitting(rule, [choice for choice in study if choice.volume not in taken])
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


def widen(table: "pd.DataFrame", options: ImagingOptions) -> "pd.DataFrame":
    """With `wide: true`, one row for each study and ROI, with columns such as `T2_acq_te_ms`."""
    if not options.wide or table.empty or (options.sequences and SEQUENCE not in table):
        return table

    import pandas as pd

    if SEQUENCE not in table:
        raise InputError(
            "`wide: true` needs named sequences: `sequences` in the config, or in a manifest's column."
        )
    keys = [name for name in ("patient_id", "study_uid", "roi_name", columns.AUGMENTATION) if name in table]
    names = table[SEQUENCE].fillna("").astype(str)
    # A row of no sequence, such as a CT scan's in an MR cohort, stays a row of its own.
    alone = (names == "").cumsum().where(names == "", 0)
    row = table.groupby([*keys, alone], dropna=False, sort=False).ngroup()
    if (repeated := pd.DataFrame({"row": row, "name": names}).duplicated()).any():
        first = table[repeated].iloc[0]
        raise InputError(
            f"Patient {first['patient_id']} has several rows for ROI {first['roi_name']!r} and sequence "
            f"{names[repeated].iloc[0]!r}, so they do not fit in one wide row."
        )
    own = _per_sequence_columns(table, row, keys)
    order = [name for name in dict.fromkeys([*options.sequences, *names]) if (names == name).any()]
    common = [name for name in table if name != SEQUENCE and (name not in own or name in columns.IDENTITY)]
    ranked = table.iloc[names.map(order.index).argsort(kind="stable")]
    shared = ranked[common].groupby(row).first()
    if columns.NOTES in table:
        notes = table[columns.NOTES].fillna("").astype(str)
        shared[columns.NOTES] = (names + ": " + notes).where(notes != "", "").groupby(row).agg(_joined)
    parts = []
    for name in order:
        part = table.loc[names == name, own].set_axis(row[names == name])
        parts.append(
            part.add_prefix(f"{name}_") if name else part.drop(columns=shared.columns, errors="ignore")
        )
    return pd.concat([shared, *parts], axis=1).reset_index(drop=True)


def _per_sequence_columns(table: "pd.DataFrame", row: "pd.Series", keys: Sequence[str]) -> list[str]:
    """The features, which follow `status`, the scan parameters, and whatever else differs within a row."""
    names = list(table.columns)
    labels = names[: names.index(columns.STATUS)]
    varies = table[labels].groupby(row).nunique().max() > 1
    summarised = (*keys, SEQUENCE, "modality", columns.NOTES, columns.SOURCE_ROW)
    own = [name for name in labels if varies[name] or name in _PER_SEQUENCE or columns.is_acquisition(name)]
    return [name for name in own if name not in summarised] + names[len(labels) + 1 :]


def _joined(notes: Sequence[str]) -> str:
    return "; ".join(filter(None, notes))
