"""Making cases of the scans without a mask, for segmenters to work on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from radharm.data.columns import SEQUENCE
from radharm.io.case import Case
from radharm.io.cases.catalog import Catalog
from radharm.io.cases.sequences import StudyVolume, name_unmasked_sequences
from radharm.io.dicom.volume import Volume


def with_unmasked_cases(catalog: Catalog, wanted: Callable[[Case], bool]) -> Catalog:
    """Copy a catalog, with the wanted ones of its unmasked scans as cases and no longer as problems."""
    lacking = {problem.source for problem in catalog.lacking_masks}
    chosen = [case for case in catalog.unmasked if _series_source(case) in lacking and wanted(case)]
    cases = _named_by_sequence(chosen, catalog) if catalog.options.sequences else chosen
    segmented = {_series_source(case) for case in cases}
    unnamed = {_series_source(case) for case in chosen} - segmented
    solved = {problem for problem in catalog.lacking_masks if problem.source in segmented}
    skipped = {problem for problem in catalog.lacking_masks if problem.source in unnamed}
    problems = []
    for problem in catalog.problems:
        if problem in skipped:
            reason = "it is not the study's only series that fits one of the named sequences, or fits none"
            problems.append(replace(problem, reason=reason, failed=False))
        elif problem not in solved:
            problems.append(problem)
    settled = solved | skipped
    return replace(
        catalog,
        cases=[*catalog.cases, *cases],
        problems=problems,
        waiting=[problem for problem in catalog.waiting if problem not in settled],
        unmasked=[case for case in catalog.unmasked if _series_source(case) not in segmented],
        lacking_masks=[problem for problem in catalog.lacking_masks if problem not in settled],
    )


def _series_source(case: Case) -> str:
    """Where a case's series lies. The problem that it has no mask names the same place."""
    if "stack" in case.identity:
        return case.source.removesuffix(f", {case.identity['stack']}")
    return case.source


def _named_by_sequence(cases: Sequence[Case], catalog: Catalog) -> list[Case]:
    """Keep the DICOM scans that are one of the named sequences, each with its name, and all image files."""
    series_by_source = {series.source: series for series in catalog.series}
    named, case_of = [], {}
    studies = defaultdict(list)
    for case in cases:
        if isinstance(case.image, Volume) and not case.identity.get(SEQUENCE):
            series = series_by_source[_series_source(case)]
            case_of[case.image] = case
            studies[series.first.patient_id, series.first.study_uid].append(
                StudyVolume(series, case.image, ())
            )
        else:
            named.append(case)
    for study in studies.values():
        for one in name_unmasked_sequences(study, catalog.options):
            case = case_of[one.volume]
            if one.sequence:
                identity = {**case.identity, SEQUENCE: one.sequence}
                case = replace(case, identity=identity, borrowed=dict(one.borrowed))
            named.append(case)
    return named
