"""Figures and findings as the reports word them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from radharm.columns import HARMONIZED_BY
from radharm.config import Config
from radharm.correction.labels import listed
from radharm.evaluation.association import associate
from radharm.evaluation.case_mix import OutcomeShift
from radharm.evaluation.outcome import Classes, Confounding
from radharm.evaluation.parameters import MIN_ROWS, Parameter
from radharm.evaluation.study import Study
from radharm.plugin.step import Step
from radharm.report.page import Table

NO_VALUE = "\N{EN DASH}"
ARROW = " \N{RIGHTWARDS ARROW} "


def number(value: float | None, form: str = ".2f") -> str:
    return NO_VALUE if value is None or math.isnan(value) else format(value, form)


def percent(value: float | None) -> str:
    return number(value, ".1%" if value is not None and 0 < abs(value) < 0.0995 else ".0%")


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value, ".3f")


def p_equals(value: float | None) -> str:
    text = p_value(value)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def interval(estimate: Mapping[str, Any] | None, form: str = ".2f") -> str:
    if estimate is None or math.isnan(estimate["mean"]):
        return NO_VALUE
    return "{} ({} to {})".format(*(format(estimate[key], form) for key in ("mean", "low", "high")))


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def reasons(counts: Mapping[str, int]) -> str:
    """The commonest few reasons, each with how often it was given."""
    return listed(
        (f"{reason} ({counts[reason]})" for reason in sorted(counts, key=lambda key: -counts[key])), 2
    )


def chain_in_full(steps: Sequence[Step]) -> str:
    """Each step with the options that were set."""
    options = (
        yaml.safe_dump(
            step.model_dump(mode="json"),
            default_flow_style=True,
            sort_keys=False,
            width=math.inf,
            allow_unicode=True,
        )
        for step in steps
    )
    return ", then ".join(text.strip() for text in options)


def settings(config: Config) -> str:
    """The config as YAML, without the node's part: that may hold secrets, and a report gets passed on."""
    data = {key: value for key, value in config.to_data().items() if key not in ("node", "routes")}
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, allow_unicode=True)


def subtitle(study: Study) -> str:
    parts = [count(len(study.table), "row"), count(len(study.features), "feature")]
    return " · ".join([*parts, count(len(study.batch.levels), "batch", "batches")])


def outcome_name(study: Study) -> str:
    assert study.outcome is not None
    return study.outcome.columns[0] if len(study.outcome.columns) == 1 else "survival"


def confounding_point(study: Study, found: Confounding) -> str:
    pair = f"{study.batch.name} and {outcome_name(study)}"
    figures = f"{found['measure']} {number(found['strength'])}, {p_equals(found['p'])}"
    if found["p"] < 0.05:
        figures += f"; {_outcome_counts(study)}"
    if found["confounded"]:
        return (
            f"{pair} are confounded ({figures}). No method can tell scanner from biology in these rows, and "
            "a model trained on them may learn the scanner. Add cases of each outcome to each batch, or "
            "analyse one batch at a time."
        )
    if math.isnan(found["p"]):
        return f"Too few rows have an outcome to tell whether {pair} are confounded."
    if found["p"] < 0.05:
        return (
            f"{pair} are related ({figures}): part of what looks like scanner may be biology, and the "
            "reverse."
        )
    return f"{pair} are not measurably related ({figures})."


def _outcome_counts(study: Study) -> str:
    batches = []
    for batch, sizes in (study.outcome_counts() or {}).items():
        parts = [f"{size:,} \N{MULTIPLICATION SIGN} {name}" for name, size in sizes.items()]
        batches.append(f"{batch} has {' and '.join(parts)}")
    return listed(batches, 4)


def outcome_count_tables(study: Study) -> list[Table]:
    """The table of each batch's rows by outcome; none without an outcome."""
    counts = study.outcome_counts()
    if not counts:
        return []
    classes = next(iter(counts.values()))
    rows = []
    for batch, sizes in counts.items():
        total = max(sum(sizes.values()), 1)
        rows.append([batch, *(f"{size:,} ({size / total:.0%})" for size in sizes.values())])
    name = outcome_name(study)
    header = [study.batch.name, *(f"{name}: {level}" for level in classes)]
    note = "Where the shares differ, a correction that evens out the batches also takes out some outcome."
    return [Table(f"Rows by {study.batch.name} and {name}", header, rows, note)]


def shift_phrase(shift: OutcomeShift) -> str:
    """What a chain does to a batch's patients, to follow the chain's name."""
    return (
        f"leaves the patients of {shift.batch} {shift.size:.2f} SD nearer to {shift.towards} than patients "
        "with the same outcome in another batch"
    )


def resample_points(drivers: Sequence[str]) -> list[str]:
    if not drivers:
        return []
    return [
        f"Voxel size ({listed(drivers)}) drives a fifth or more of the features. Resample first, unless you "
        "have: extract with `resampledPixelSpacing: [1, 1, 1]`, then correct what remains."
    ]


def _class_sizes(study: Study) -> dict[str, int]:
    if not isinstance(study.outcome, Classes):
        return {}
    labels = study.outcome.labels[study.real]
    return {level: int((labels == code).sum()) for code, level in enumerate(study.outcome.levels)}


def _outcome_sentence(study: Study) -> str:
    if study.outcome is None:
        return ""
    if classes := _class_sizes(study):
        sizes = (f"{name} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{size:,})" for name, size in classes.items())
        return f" The outcome was {outcome_name(study)}: {', '.join(sizes)}."
    labels = study.outcome.labels[study.real]
    events, rows = count(np.sum(labels == 1), "event"), count(np.sum(labels >= 0), "row")
    return f" The outcome was survival, with {events} in {rows}."


def caveats(study: Study) -> list[str]:
    """What a reader must know about the rows and the batch that the figures rest on."""
    points, facts = [], study.summary()
    if rows := facts["rows_without_batch"]:
        points.append(
            f"Left out: {count(rows, 'row')} whose {study.batch.name} is missing or shared by fewer than "
            f"{MIN_ROWS}."
        )
    if rows := facts["rows_without_outcome"]:
        points.append(f"Not scored for the outcome: {count(rows, 'row')} without {outcome_name(study)}.")
    if rare := {name: size for name, size in _class_sizes(study).items() if size < MIN_ROWS}:
        points.append(
            f"{outcome_name(study)} has classes of under {MIN_ROWS} rows: {reasons(rare)}. If one is a slip "
            "or stands for an empty cell, correct it or list it under `missing`."
        )
    grouped = facts["subjects"] < facts["rows"]
    if study.subject_column is None:
        points.append(
            "No column is named like a patient's ID, so each row counts as a subject. If a patient has "
            "several rows, the scores are too high: set `evaluate.subject`."
        )
    elif study.subject_column not in (study.config.evaluate.subject, "patient_id") and grouped:
        points.append(
            f"Rows with the same {study.subject_column} count as one subject, which makes "
            f"{facts['subjects']:,}. Set `evaluate.subject` to choose another column."
        )
    if rows := int((study.simulated & (study.batch.labels >= 0)).sum()):
        points.append(f"The figures for {study.batch.name} rest partly on {count(rows, 'simulated row')}.")
    if "modality" in study.table:
        kinds = study.table["modality"][study.batch.labels >= 0].dropna().astype(str).unique()
        if len(kinds) > 1:
            points.append(
                f"The rows mix {listed(sorted(kinds))}, whose features are not comparable, so these figures "
                "may show the modality and not the scanner. Analyse one modality at a time."
            )
    if study.batch.numbers is not None:
        points.append(f"{study.batch.name} was read as a quantity, and cut into {groups(study.batch, 3)}.")
    if study.batch_was_chosen:
        share = associate(study.values, study.batch.design, study.subjects).summary()["variance_share"]
        points.append(
            f"The config names no batch, so {study.batch.name} was taken from the scan parameters. It "
            f"explains {percent(share)} of the features' variance. Set `evaluate.batch` to choose another."
        )
    if HARMONIZED_BY in study.table:
        points.append(
            "The table was harmonized already. If that model was fitted on these rows, the figures flatter "
            "it: give the raw table, with the correctors in the config."
        )
    return points


def groups(parameter: Parameter, limit: int) -> str:
    sizes = zip(parameter.levels, parameter.sizes, strict=True)
    return listed(
        (f"{level} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{size:,})" for level, size in sizes), limit
    )


def cohort_sentence(study: Study) -> str:
    """How a methods paragraph starts."""
    facts = study.summary()
    simulated = f", {facts['rows_simulated']:,} of them simulated" if facts["rows_simulated"] else ""
    batches = groups(study.batch, 12)
    return (
        f"We analysed {count(facts['features'], 'radiomic feature')} in "
        f"{count(facts['rows'], 'row')}{simulated}, from {count(facts['subjects'], 'subject')}. Batches were "
        f"defined by {study.batch.name}: {batches}.{_outcome_sentence(study)}"
    )
