"""Number formats and sentences that several reports use."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from radharm.config import Config
from radharm.data.columns import HARMONIZED_BY
from radharm.data.parameters import PARAMETERS, without_sequence
from radharm.errors import counted, from_to, joined, listed, listed_with_sizes
from radharm.evidence.cohort.outcome import ClassOutcome, Confounding, ContinuousOutcome
from radharm.evidence.cohort.parameters import MIN_ROWS, Parameter
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.covariates import Adjustment
from radharm.options.section import with_changed_paths
from radharm.options.yaml_file import to_yaml, to_yaml_line
from radharm.plugin.fitting.batches import columns_of
from radharm.plugin.step import Step
from radharm.report.page import Table

# A methods text names up to this many labels, and counts more.
MAX_NAMED = 3
NO_VALUE = "\N{EN DASH}"
ARROW = " \N{RIGHTWARDS ARROW} "
AGREEMENT_TEXT = (
    "Agreement across settings is the ICC(2,1) and Lin's CCC of each subject's mean at each setting. "
    "With more than two settings, a feature's CCC is the median over their pairs."
)


def number(value: float | None, form: str = ".2f") -> str:
    """Format a number, or a dash if it is missing."""
    return NO_VALUE if value is None or math.isnan(value) else format(value, form)


def percent(value: float | None) -> str:
    """Format a share as a percentage, with one decimal under 10%."""
    return number(value, ".1%" if value is not None and 0 < abs(value) < 0.0995 else ".0%")


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value, ".3f")


def p_equals(value: float | None) -> str:
    text = p_value(value)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def interval(estimate: Mapping[str, Any] | None, form: str = ".2f") -> str:
    """Format an estimate as `0.71 (0.62 to 0.80)`."""
    if estimate is None or math.isnan(estimate["mean"]):
        return NO_VALUE
    return "{} ({} to {})".format(*(format(estimate[key], form) for key in ("mean", "low", "high")))


def capitalized(text: str) -> str:
    """Put the first letter in upper case. Unlike `str.capitalize`, this keeps the capitals of `AUC`."""
    return text[:1].upper() + text[1:]


def in_words(columns: Iterable[str]) -> str:
    """List columns as a sentence would: `CT_acq_model` and `acq_kvp` are `scanner model and tube voltage`."""
    names = [without_sequence(column).removeprefix("acq_") for column in columns]
    labels = {column.removeprefix("acq_"): parameter.label for column, parameter in PARAMETERS.items()}
    return joined(dict.fromkeys(labels.get(name, name.replace("_", " ")) for name in names))


def parameters_in_words(text: str) -> str:
    """Write `exposure` for `CT_acq_exposure_mas`, and so on. What stands between backticks stays."""

    def words(found: re.Match[str]) -> str:
        parameter = PARAMETERS.get(without_sequence(found[0]))
        return parameter.label if parameter else found[0]

    return re.sub(r"`[^`]*`|\b(?:\w+_)?acq_\w+", words, text)


def label_counts(sizes: Mapping[str, int], limit: int = 60) -> str:
    """List labels with their sizes, such as `SOFT, n = 6; SHARP, n = 4`."""
    texts = [f"{label}, n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{size:,}" for label, size in sizes.items()]
    rest = [f"{len(texts) - limit:,} more"] if len(texts) > limit else []
    return "; ".join([*texts[:limit], *rest])


def reasons(counts: Mapping[str, int]) -> str:
    """List the two commonest reasons, each with its count."""
    return listed_with_sizes(dict(Counter(counts).most_common()), 2)


def chain_in_full(steps: Sequence[Step]) -> str:
    """Write each step with the options that were set, as YAML on one line."""
    return ", then ".join(to_yaml_line(step.model_dump(mode="json")) for step in steps)


def settings(config: Config, shown_path: Callable[[Path], Path] = lambda path: Path(path.name)) -> str:
    """The config as YAML, without the node's secrets. A report gets passed on, so it shows no folders."""
    given = config.model_dump(exclude={"node", "routes"}, exclude_unset=True, by_alias=True)
    data = TypeAdapter(dict[str, Any]).dump_python(with_changed_paths(given, shown_path), mode="json")
    return to_yaml(data)


def subtitle(cohort: Cohort) -> str:
    parts = [counted(len(cohort.table), "row"), counted(len(cohort.features), "feature")]
    return " · ".join([*parts, counted(len(cohort.batch.levels), "batch", "batches")])


def outcome_name(cohort: Cohort) -> str:
    assert cohort.outcome is not None
    return cohort.outcome.columns[0] if len(cohort.outcome.columns) == 1 else "survival"


def confounding_point(cohort: Cohort, confounding: Confounding) -> str:
    """Say how far batch and outcome are related, and what follows from it."""
    pair = f"{cohort.batch.name} and {outcome_name(cohort)}"
    figures = f"{confounding['measure']} {number(confounding['strength'])}, {p_equals(confounding['p'])}"
    if confounding["p"] < 0.05:
        figures += f"; {_outcome_counts(cohort)}"
    if confounding["confounded"]:
        return (
            f"{pair} are confounded ({figures}). No method can tell scanner from biology in these rows, and "
            "a model trained on them may learn the scanner. Add cases of each outcome to each batch, or "
            "analyse one batch at a time."
        )
    if math.isnan(confounding["p"]):
        return f"Too few rows have an outcome to tell whether {pair} are confounded."
    if confounding["p"] < 0.05:
        return (
            f"{pair} are related ({figures}): part of what looks like scanner may be biology, and the "
            "reverse."
        )
    return f"{pair} are not measurably related ({figures})."


def _outcome_counts(cohort: Cohort) -> str:
    batches = []
    if isinstance(cohort.outcome, ContinuousOutcome):
        for code, batch in enumerate(cohort.batch.levels):
            rows = cohort.real & (cohort.batch.labels == code) & (cohort.outcome.labels >= 0)
            if rows.any():
                batches.append(f"{batch} has a median of {np.median(cohort.outcome.numbers[rows]):.3g}")
        return listed(batches, 4)
    for batch, sizes in (cohort.outcome_counts() or {}).items():
        parts = [f"{size:,} \N{MULTIPLICATION SIGN} {name}" for name, size in sizes.items()]
        batches.append(f"{batch} has {' and '.join(parts)}")
    return listed(batches, 4)


def outcome_count_tables(cohort: Cohort) -> list[Table]:
    """The table of each batch's rows by outcome; none without an outcome."""
    counts = cohort.outcome_counts()
    if not counts:
        return []
    classes = next(iter(counts.values()))
    rows = []
    for batch, sizes in counts.items():
        total = max(sum(sizes.values()), 1)
        rows.append([batch, *(f"{size:,} ({size / total:.0%})" for size in sizes.values())])
    name = outcome_name(cohort)
    header = [cohort.batch.name, *(f"{name}: {level}" for level in classes)]
    note = "Where the shares differ, a correction that evens out the batches also takes out some outcome."
    return [Table(f"Rows by {cohort.batch.name} and {name}", header, rows, note)]


def resample_points(drivers: Sequence[str]) -> list[str]:
    """Advise resampling if voxel-size parameters drive the features."""
    if not drivers:
        return []
    return [
        f"Voxel size ({listed(drivers)}) drives a fifth or more of the features. Resample first, unless you "
        "have: extract with `resampledPixelSpacing: [1, 1, 1]`, then correct what remains."
    ]


def _class_sizes(cohort: Cohort) -> dict[str, int]:
    if not isinstance(cohort.outcome, ClassOutcome):
        return {}
    labels = cohort.outcome.labels[cohort.real]
    return {level: int((labels == code).sum()) for code, level in enumerate(cohort.outcome.levels)}


def _outcome_sentence(cohort: Cohort) -> str:
    if cohort.outcome is None:
        return ""
    name = in_words([outcome_name(cohort)])
    if isinstance(cohort.outcome, ContinuousOutcome):
        numbers = cohort.outcome.numbers[cohort.real]
        low, median, high = np.nanquantile(numbers, [0.25, 0.5, 0.75])
        quartiles = f"quartiles {low:.3g} and {high:.3g}"
        return f" The outcome was {name} (median {median:.3g}, {quartiles})."
    classes = _class_sizes(cohort)
    if classes:
        return f" The outcome was {name} ({label_counts(classes, len(classes))})."
    labels = cohort.outcome.labels[cohort.real]
    events, rows = counted(np.sum(labels == 1), "event"), counted(np.sum(labels >= 0), "row")
    return f" The outcome was survival, with {events} in {rows}."


def adjustment_points(covariates: list[str]) -> list[str]:
    """Say which covariates were kept from counting as the scanner, if any."""
    if not covariates:
        return []
    return [
        f"The batches' patients differ in {listed(covariates)}. The figures for the batch allow for that, so "
        "that it does not count as the scanner's effect."
    ]


def adjustment_text(adjustment: Adjustment) -> str:
    """Say the same for the methods paragraph, in sentences that follow others."""
    if not adjustment.names:
        return ""
    text = " The log of the ROI's volume was a covariate of the regression." if adjustment.volumes else ""
    covariates = adjustment.names[adjustment.volumes :]
    if covariates:
        text += (
            f" Before the scanner's effect was measured, the effect of {in_words(covariates)} was estimated "
            "within batches, and subtracted from each feature in which it was significant."
        )
    return (
        f"{text} In the AUC for each batch, a row was weighted by its probability of being on the other side "
        "(overlap weights), from a logistic regression on the covariates and their squares."
    )


def caveats(cohort: Cohort) -> list[str]:
    """List the limits of the rows and the batch that a reader must know."""
    points, facts = [], cohort.summary()
    if facts["rows_without_batch"]:
        rows = facts["rows_without_batch"]
        points.append(
            f"Left out: {counted(rows, 'row')} whose {cohort.batch.name} is missing or shared by fewer than "
            f"{MIN_ROWS}."
        )
    if facts["rows_without_outcome"]:
        rows = facts["rows_without_outcome"]
        points.append(f"Not scored for the outcome: {counted(rows, 'row')} without {outcome_name(cohort)}.")
    rare = {name: size for name, size in _class_sizes(cohort).items() if size < MIN_ROWS}
    if rare:
        points.append(
            f"{outcome_name(cohort)} has classes of under {MIN_ROWS} rows: {reasons(rare)}. If one is a slip "
            "or stands for an empty cell, correct it or list it under `missing`."
        )
    grouped = facts["subjects"] < facts["rows"]
    if cohort.subject_column is None:
        points.append(
            "No column is named like a patient's ID, so each row counts as a subject. If a patient has "
            "several rows, the scores are too high: set `evaluate.subject`."
        )
    elif cohort.subject_column not in (cohort.config.evaluate.subject, "patient_id") and grouped:
        points.append(
            f"Rows with the same {cohort.subject_column} count as one subject, which makes "
            f"{facts['subjects']:,}. Set `evaluate.subject` to choose another column."
        )
    simulated = int((cohort.simulated & (cohort.batch.labels >= 0)).sum())
    if simulated:
        points.append(
            f"The figures for {cohort.batch.name} rest partly on {counted(simulated, 'simulated row')}."
        )
    if "modality" in cohort.table:
        kinds = cohort.table["modality"][cohort.batch.labels >= 0].dropna().astype(str).unique()
        kinds = kinds[kinds != ""]
        # A wide row, such as `CT+MR`, keeps its modalities in separate columns.
        if len(kinds) > 1 and not any("+" in kind for kind in kinds):
            points.append(
                f"The rows mix {listed(sorted(kinds))}, whose features are not comparable, so these figures "
                "may show the modality and not the scanner. Analyse one modality at a time."
            )
    if cohort.batch.numbers is not None:
        points.append(f"{cohort.batch.name} was read as a quantity, and cut into {groups(cohort.batch, 3)}.")
    if cohort.batch_was_chosen:
        share = cohort.batch_association.summary()["variance_share"]
        points.append(
            f"The config names no batch, so {cohort.batch.name} was taken from the scan parameters. It "
            f"explains {percent(share)} of the features' variance. Set `evaluate.batch` to choose another."
        )
    if HARMONIZED_BY in cohort.table:
        points.append(
            "The table was harmonized already. If that model was fitted on these rows, the figures flatter "
            "it: give the raw table, with the correctors in the config."
        )
    return points


def groups(parameter: Parameter, limit: int) -> str:
    """List up to `limit` of a parameter's groups with their sizes."""
    sizes = zip(parameter.levels, parameter.sizes, strict=True)
    return listed(
        (f"{level} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{size:,})" for level, size in sizes), limit
    )


def cohort_sentence(cohort: Cohort) -> str:
    """Describe the cohort, for the start of a methods paragraph."""
    facts = cohort.summary()
    simulated = f", {facts['rows_simulated']:,} of them simulated" if facts["rows_simulated"] else ""
    sizes = cohort.batch.sizes
    batches = f"{counted(len(sizes), 'batch', 'batches')} by {in_words(columns_of(cohort.batch.variables))}"
    spread = from_to(sizes, ",")
    rest = len(cohort.table) - sum(sizes)
    return (
        f"We analysed {counted(facts['features'], 'feature')} in {counted(facts['rows'], 'row')}{simulated} "
        f"from {counted(facts['subjects'], 'subject')}, in {batches} ({spread} rows each"
        f"{f'; {rest:,} in no batch' if rest else ''}).{_outcome_sentence(cohort)}"
    )


def cohort_details(cohort: Cohort) -> list[tuple[str, str]]:
    """List the batches, for the table below a methods text."""
    sizes = dict(zip(cohort.batch.levels, cohort.batch.sizes, strict=True))
    return [(f"Batches of {cohort.batch.name}", label_counts(sizes))]
