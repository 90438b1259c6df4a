"""Which series are the same sequence or phase, and whether a patient's series share a row."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from radharm.data.columns import SEQUENCE
from radharm.data.modality import CT, MR, PT
from radharm.io.cases import Case, Catalog, assemble
from radharm.io.dicom.header import Header, number, text
from radharm.options.imaging import ImagingOptions
from radharm.planning.images.survey import with_counts
from radharm.planning.plan import Choice

ADC = "ADC"
_CONTRAST = r"\+ ?c\b|\b(c\+|ce|gd|gad\w*|post\w*|km|contrast|t1c|t1ce|dce)(?![a-z])"
#: Patterns of series descriptions. The first that fits names the series.
_KINDS: dict[str, dict[str, str]] = {
    MR.name: {
        ADC: r"adc\b|apparent",
        "DWI": r"dwi|diff|trace",
        "FLAIR": r"^(?!.*t1).*(flair|dark.?fluid)",
        "T2fs": r"stir|tirm|t2.*(fs\b|fat.?sat|spair|spir)",
        "T2": r"t2",
        "T1c": rf"^(?!.*\b(pre|non?|without)\b)(?=.*(t1|mprage|vibe|lava|thrive|spgr)).*({_CONTRAST})",
        "T1": r"t1|mprage|vibe|lava|thrive|spgr",
    },
    CT.name: {
        "unenhanced": r"\bnati[vf]|plain|unenhanced|\b(ncct|nect|basale?)\b|\bw/o\b"
        r"|\b(non?|pre|without|ohne|sans|sin|senza).?(contrast|con\b|enh|km|inj|iv\b|mdc)",
        "arterial": r"\bart([eé]ri(al|el|os)\w*)?\b",
        "venous": r"portal|\bven(ous|[oö]e?s\w*)?\b|veineu|\bpvp?\b",
        "delayed": r"delay|\blate\b|equilibrium|\bsp(ä|ae)t|tardi",
    },
}
_LONGEST_T1_REPETITION_MS = 1000
_SHORTEST_T2_ECHO_MS = 60


def plan_series(catalog: Catalog) -> tuple[Catalog, list[Choice]]:
    """Name the sequences of a DICOM cohort if it needs that, and give its catalog with these names."""
    kinds = _kinds(catalog)
    names = set(kinds.values())
    of_modality = Counter(modality for modality, _ in {(_modality(case), kinds[case]) for case in kinds})
    in_study = Counter((_patient(case), case.identity["study_uid"], kinds[case]) for case in _series(kinds))
    of_patient = Counter((patient, kind) for patient, _, kind in in_study)
    repeated = Counter(kind for (_, _, kind), count in in_study.items() if count > 1)
    shares_rows = len(of_patient) > len({patient for patient, _ in of_patient}) and not repeated
    if not shares_rows:
        # No rule can single out a series that most studies have twice.
        having = Counter(kind for *_, kind in in_study)
        names = {kinds[case] for case in kinds if of_modality[_modality(case)] > 1}
        names = {name for name in names if 2 * repeated[name] <= having[name]}
    if not names:
        return catalog, []

    rules = {
        name: _rule([case for case in kinds if kinds[case] == name], of_modality) for name in sorted(names)
    }
    reason = (
        f"Name the series, to compare like with like: {with_counts(kind for *_, kind in in_study)}. "
        "A mask is carried to the others in its frame of reference, so check the outlines in the report."
    )
    choices = [Choice(reason, "sequences", rules)]
    if shares_rows:
        studies = {(patient, study) for patient, study, _ in in_study}
        by_patient = max(of_patient.values()) == 1 and len(studies) > len(dict(studies))
        reason = f"Put the series of one {'patient' if by_patient else 'study'} into one row."
        choices.append(Choice(reason, "wide", "patient" if by_patient else True))
    options = ImagingOptions.model_validate({choice.key: choice.value for choice in choices})
    masks = [mask.source for case in catalog.cases for mask in case.masks if isinstance(mask.source, Header)]
    images = [header for series in catalog.series for header in series.headers]
    named = assemble([*images, *masks], options)
    if shares_rows and _uids(catalog.cases) - _uids([one for one in named.cases if SEQUENCE in one.identity]):
        # A wide table has no place for a series that no rule singles out.
        return assemble([*images, *masks], options.model_copy(update={"wide": False})), choices[:1]
    return named, choices


def _kinds(catalog: Catalog) -> dict[Case, str]:
    """Name the scans with masks, and those that most patients have beside them in one frame of reference."""
    beside = _beside_one_mask(catalog)
    by_description: dict[tuple[str, str], str] = {}
    kinds = {}
    for case in [*catalog.cases, *beside]:
        kinds[case] = by_description.setdefault((_modality(case), _description(case).casefold()), _kind(case))

    having, series = defaultdict(set), Counter((_frame(case), kinds[case]) for case in _series(kinds))
    for case, kind in kinds.items():
        having[kind].add(_patient(case))
    everyone = {_patient(case) for case in catalog.cases}
    for case in beside:
        is_known = kinds[case] in _KINDS.get(_modality(case), ())
        is_usual = is_known and 2 * len(having[kinds[case]]) > len(everyone)
        is_one_image = "stack" not in case.identity or len(case.b_values) > 1
        if not (is_usual and is_one_image and series[_frame(case), kinds[case]] == 1):
            del kinds[case]

    # A phase in a description means little unless patients have several.
    phases = {(_patient(case), kind) for case, kind in kinds.items() if kind in _KINDS[CT.name]}
    if len(phases) == len(dict(phases)):
        masked = set(catalog.cases)
        kinds = {case: kind for case, kind in kinds.items() if case in masked or _modality(case) != CT.name}
        kinds |= {case: CT.name for case in kinds if _modality(case) == CT.name}
    return kinds


def _beside_one_mask(catalog: Catalog) -> list[Case]:
    """The unmasked scans in whose frame of reference just one series has masks, and is of their modality."""
    drawn_on: dict[str, dict[str, str]] = defaultdict(dict)
    for case in catalog.cases:
        if _frame(case) and not case.masks[0].drawn_on:
            drawn_on[_frame(case)][case.identity["series_uid"]] = _modality(case)
    return [case for case in catalog.unmasked if list(drawn_on[_frame(case)].values()) == [_modality(case)]]


def _kind(case: Case) -> str:
    """Name a series by its description, or an MR also by its times."""
    modality, words = _modality(case), _description(case).casefold().replace("_", " ")
    for kind, pattern in _KINDS.get(modality, {}).items():
        if re.search(pattern, words):
            return kind
    if modality == MR.name:
        if ADC in text(case.tags, "ImageType"):
            return ADC
        if any(case.b_values):
            return "DWI"
        if (number(case.tags, "EchoTime") or 0) >= _SHORTEST_T2_ECHO_MS:
            return "T2"
        if 0 < (number(case.tags, "RepetitionTime") or 0) <= _LONGEST_T1_REPETITION_MS:
            return "T1"
    return "PET" if modality == PT.name else modality


def _rule(cases: Sequence[Case], kinds_of_modality: Counter[str]) -> dict[str, Any]:
    modality = _modality(cases[0])
    rule: dict[str, Any] = {"match": {"Modality": modality}}
    if kinds_of_modality[modality] > 1:
        rule["match"]["SeriesDescription"] = sorted({glob.escape(_description(case)) for case in cases})
    if all("stack" in case.identity and len(case.b_values) > 1 for case in cases):
        rule["b_value"] = "highest"
    return rule


def _series(kinds: dict[Case, str]) -> list[Case]:
    """The cases, with the b-values of a diffusion series counted once."""
    keys = [case.identity["series_uid"] if len(case.b_values) > 1 else case for case in kinds]
    return list(dict(zip(keys, kinds, strict=True)).values())


def _uids(cases: Sequence[Case]) -> set[tuple[str, str]]:
    return {(_patient(case), case.identity["series_uid"]) for case in cases}


def _patient(case: Case) -> str:
    return str(case.identity["patient_id"] or case.identity["study_uid"])


def _modality(case: Case) -> str:
    return str(case.identity["modality"])


def _description(case: Case) -> str:
    return text(case.tags, "SeriesDescription")


def _frame(case: Case) -> str:
    return case.headers[0].frame_of_reference
