"""The report of `radharm run` and `radharm demo`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata

import pandas as pd

from radharm.data.status import EXTRAPOLATED, NOT_CORRECTED, count_reasons
from radharm.errors import Problem, counted, listed
from radharm.evidence.feature_effects import feature_effects, pair_effects
from radharm.evidence.run import RunEvidence
from radharm.evidence.sequences import SequenceEvidence
from radharm.model.groups import WHOLE
from radharm.report import wording
from radharm.report.effect import sections as effect
from radharm.report.effect.verdict import HELD_OUT, effect_verdict
from radharm.report.images.gallery import Gallery
from radharm.report.images.sections import image_methods, image_plots, image_tables, with_image_verdict
from radharm.report.joining import joint_verdict, with_sequences
from radharm.report.methods.corrections import model_paragraphs, packages_of
from radharm.report.methods.extraction import MeasuredRows, extraction_paragraphs
from radharm.report.overview import Part, run_overview
from radharm.report.page import Page, Plot, Table, Verdict

_MAX_LISTED = 2000
_NOT_MEASURED = "The scanner's effect was not measured."
_IMAGE_LIBRARIES = ("pydicom", "SimpleITK", "numba", "PyWavelets")


def run_verdict(run: RunEvidence, parts: Mapping[str, Part]) -> Verdict:
    """Say what the run delivered, and what its model did to the scanner's effect."""

    work_done = _work_done(run)
    if run.sequences:
        verdict = _verdict_on_sequences(run, parts)
        verdict = replace(verdict, points=[*verdict.points, *work_done])
    elif run.scanner_effect is None:
        not_measured = f"{_NOT_MEASURED} {run.why_not_measured}"
        verdict = Verdict(
            work_done[0], "warning" if run.raw.empty else "neutral", [*work_done[1:], not_measured]
        )
    else:
        verdict = effect_verdict(run.scanner_effect, parts[WHOLE].chain, _scored_on(run))
        if not run.refitted and "after" in run.scanner_effect.measurement.values:
            work_done.append(
                "The model recognises its training rows only as a whole table, by their values. If some of "
                "them are mixed in here, or were extracted anew, the figures after correction flatter it."
            )
        advice = "`radharm compare` tests whether biology survives correction, and ranks the methods."
        if run.images:
            advice = "`radharm compare` on matched.csv tests whether a feature corrector would add anything."
        verdict = replace(verdict, points=[*verdict.points, *work_done, advice])
    if run.images:
        verdict = with_image_verdict(
            verdict, run.images, judges_scanner=bool(run.scanner_effect or run.sequences)
        )
    return _in_words(_with_losses(verdict, run))


def _scored_on(run: RunEvidence) -> str:
    """Say which correctors had seen the rows that the scanner's effect is measured on."""
    if not run.refitted:
        return "on rows that it does not recognise from its fit"
    if not run.images:
        return HELD_OUT
    if run.config.feature_correctors:
        return "with the image correctors fitted on all these scans and the rest on other rows"
    return "fitted on all these scans"


def run_page(
    run: RunEvidence,
    parts: Mapping[str, Part],
    verdict: Verdict,
    gallery: Gallery,
    note: str,
    measured: MeasuredRows,
) -> Page:
    """Lay out the report of a run. `note` is shown under the verdict."""
    subtitle, plots, effects = counted(len(run.raw), "row"), [], pd.DataFrame()
    methods = [*extraction_paragraphs(measured, run), *model_paragraphs(run)]
    tables = [
        _problem_table(run.problems, run.patients_without_rows),
        Table("Status of the harmonized rows", ["Status", "Rows"], run.statuses.most_common(_MAX_LISTED)),
    ]
    if run.model:
        lines = [[line] for line in run.model.describe().splitlines()]
        tables.append(Table("What the model learned", [""], lines, folded=True))
    evidence = run.scanner_effect
    if evidence:
        subtitle, plots = wording.subtitle(evidence.cohort), effect.effect_plots(evidence)
        tables = [
            effect.parameter_table(evidence),
            replace(effect.affected_table(evidence), folded=True),
            *wording.outcome_count_tables(evidence.cohort),
            *tables,
            effect.feature_table(evidence),
        ]
        methods.append(effect.effect_methods(evidence, run.refitted))
        effects = feature_effects(evidence, parts[WHOLE].chain)
    if run.images:
        plots = [*image_plots(run.images), *plots]
        tables = [*image_tables(run.images), *tables]
        methods += image_methods(run.images)
        effects = pd.concat([effects, *pair_effects(run.images)], ignore_index=True)
    if not run.relative_shift.empty:
        from radharm.report.effect.plots import shift_curves  # Only a plot needs matplotlib.

        caption = (
            "How far each feature moves in the simulated scans, against its spread between the real ones."
        )
        shifts = {name: column.to_numpy() for name, column in run.relative_shift.items()}
        plots.append(Plot("Simulated scans", caption, shift_curves(shifts)))
    settings = wording.settings(run.config)
    page = Page(
        "run",
        subtitle,
        verdict,
        plots,
        tables,
        methods,
        settings,
        note,
        gallery.pictures,
        gallery.note,
        effects,
        run_overview(run, parts, measured.table),
    )
    pages = {name: _sequence_page(run, one, parts[name].chain) for name, one in run.sequences.items()}
    return with_sequences(page, pages)


def run_packages(run: RunEvidence) -> Iterator[tuple[str, str]]:
    """Give the name and version of each package that read the images, measured them or corrected them."""
    yield from packages_of(step.plugin for step in run.config.extraction_steps)
    if run.model:
        yield from packages_of(map(type, [*run.model.images.steps, *run.model.steps]))
    for name in _IMAGE_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)


def _verdict_on_sequences(run: RunEvidence, parts: Mapping[str, Part]) -> Verdict:
    """Join the verdicts of the sequences that could be judged, and say why the others could not."""
    verdicts, unjudged = {}, defaultdict(list)
    for name, sequence in run.sequences.items():
        if sequence.scanner_effect is None:
            unjudged[sequence.why_not_measured].append(name)
        else:
            verdicts[name] = _sequence_verdict(run, sequence, parts[name].chain)
    points = [f"{', '.join(names)}: {_NOT_MEASURED} {why}" for why, names in unjudged.items()]
    if not verdicts:
        return Verdict(_NOT_MEASURED, "neutral", points)
    if len(verdicts) == 1:
        ((name, verdict),) = verdicts.items()
        verdict = replace(verdict, headline=f"{name}: {verdict.headline}")
    else:
        verdict = joint_verdict(verdicts)
    tone = "neutral" if unjudged and verdict.tone == "good" else verdict.tone
    return Verdict(verdict.headline, tone, [*verdict.points, *points])


def _sequence_verdict(run: RunEvidence, sequence: SequenceEvidence, chain: str) -> Verdict:
    if sequence.scanner_effect is None:
        return Verdict(_NOT_MEASURED, "neutral", [sequence.why_not_measured])
    return effect_verdict(sequence.scanner_effect, chain, _scored_on(run))


def _sequence_page(run: RunEvidence, sequence: SequenceEvidence, chain: str) -> Page:
    """Lay out what the report shows of one sequence or modality."""
    verdict, evidence = _in_words(_sequence_verdict(run, sequence, chain)), sequence.scanner_effect
    tables = [Table("Status", ["Status", "Rows"], sequence.statuses.most_common(_MAX_LISTED))]
    if evidence is None:
        return Page("run", counted(sequence.rows, "row"), verdict, [], tables, [], "")
    tables += [effect.parameter_table(evidence), effect.feature_table(evidence)]
    plots, methods = effect.effect_plots(evidence), [effect.effect_methods(evidence, run.refitted)]
    effects = feature_effects(evidence, chain)
    subtitle = wording.subtitle(evidence.cohort)
    return Page("run", subtitle, verdict, plots, tables, methods, "", feature_effects=effects)


def _in_words(verdict: Verdict) -> Verdict:
    """A run's user has not seen the table's columns, so scan parameters go by their usual names."""
    headline, *points = map(wording.parameters_in_words, [verdict.headline, *verdict.points])
    return Verdict(headline, verdict.tone, points)


def _with_losses(verdict: Verdict, run: RunEvidence) -> Verdict:
    """Put what the run failed to deliver at the top of the verdict, and make the verdict a warning."""
    missing = run.patients_without_rows
    if missing and not _is_calibration_alone(run):
        headline = f"{verdict.headline} {counted(len(missing), 'patient')} gave no row."
        point = f"Missing from the table: {listed(missing)}. The report lists why."
        verdict = Verdict(headline, "warning", [point, *verdict.points])
    elif any(problem.failed for problem in run.problems):
        verdict = replace(verdict, tone="warning")
    if run.failure and run.raw.empty:
        verdict = Verdict(
            "Nothing was extracted.", "warning", [run.failure.removeprefix("Nothing was extracted. ")]
        )
    elif run.failure:
        headline = "Harmonization failed, so there are only raw features."
        verdict = Verdict(headline, "warning", [run.failure, verdict.headline, *verdict.points])
    return verdict


def _is_calibration_alone(run: RunEvidence) -> bool:
    """Whether the run fitted image correctors on scans that all lack masks."""
    return run.raw.empty and run.model is not None


def _work_done(run: RunEvidence) -> list[str]:
    """Say how many rows were extracted, harmonized, refused and lost."""
    if run.model and _is_calibration_alone(run):
        chain = "+".join(step.name for step in run.model.images.steps)
        return [f"Fitted {chain}. The scans have no masks, so no features were extracted."]
    refused = count_reasons(run.statuses, NOT_CORRECTED)
    extrapolated = count_reasons(run.statuses, EXTRAPOLATED)
    harmonization = "left the features raw"
    if run.statuses:
        harmonization = f"harmonized {run.statuses.total() - refused.total():,}"
    if run.statuses and run.sequences:
        counts = []
        for name, sequence in run.sequences.items():
            left_empty = count_reasons(sequence.statuses, NOT_CORRECTED).total()
            counts.append(f"{name} in {sequence.statuses.total() - left_empty:,}")
        harmonization = f"harmonized {', '.join(counts)}"
    points = [f"Extracted {counted(len(run.raw), 'row')} and {harmonization}."]
    if run.model and all(step.untouched.all() and not step.dropped_ for step in run.model.steps):
        if not run.model.images:
            points.append(
                "The model leaves every feature alone, so the harmonized values equal the raw ones."
            )
        elif run.model.steps:
            points.append("The feature correctors leave every feature as the image correctors gave it.")
    if refused:
        points.append(f"Not corrected, and left empty: {wording.reasons(refused)}.")
    if extrapolated:
        points.append(f"Corrected beyond what the model has seen: {wording.reasons(extrapolated)}.")
    failed = sum(problem.failed for problem in run.problems)
    if failed:
        cases = counted(failed, "series or ROI", "series or ROIs")
        points.append(f"{cases} could not be measured; the report lists why.")
    return points


def _problem_table(problems: Sequence[Problem], patients_without_rows: Sequence[str]) -> Table:
    """List the problems: failures first, and among them those that cost a patient's only row."""
    missing = set(patients_without_rows)
    ordered = sorted(problems, key=lambda problem: (not problem.failed, problem.patient_id not in missing))
    rows = []
    for problem in ordered[:_MAX_LISTED]:
        result = "failed" if problem.failed else "skipped"
        rows.append([result, problem.patient_id, problem.source, problem.roi_name, problem.reason])
    note = "Folders are left out here; problems.csv has the full paths."
    if len(problems) > _MAX_LISTED:
        note = f"The first {_MAX_LISTED:,}. {note}"
    folded = not (missing or any(problem.failed for problem in problems))
    return Table(
        "What was not measured", ["Result", "Patient", "Source", "ROI", "Reason"], rows, note, folded
    )
