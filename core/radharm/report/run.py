"""The report of `radharm run` and `radharm demo`."""

import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from radharm.columns import AUGMENTATION, EXTRACTION, EXTRAPOLATED, NOT_CORRECTED, STATUS, feature_columns
from radharm.config import Config
from radharm.correction.labels import listed
from radharm.errors import InputError, Problem, RadharmError
from radharm.evaluation.case_mix import outcome_shift
from radharm.evaluation.findings import Findings
from radharm.evaluation.heldout import Corrected, correct
from radharm.evaluation.scanner import Measurement, measure
from radharm.evaluation.shift import relative_shift
from radharm.evaluation.structure import sample
from radharm.evaluation.study import Study, prepare
from radharm.files import atomic
from radharm.model import Model
from radharm.model.fingerprints import row_fingerprints
from radharm.report import effect, wording
from radharm.report.effect_plots import shift_curves
from radharm.report.page import Page, Plot, Table, Verdict, summarize, write
from radharm.report.wording import count

_MOST_LISTED = 2000
_MOST_PICTURED = 300


def write_run_report(
    output: str | PathLike[str],
    *,
    raw: pd.DataFrame,
    harmonized: pd.DataFrame | None,
    model: Model | None,
    config: Config,
    problems: Sequence[Problem],
    pictures: Mapping[int, bytes],
    note: str = "",
    frozen: bool = False,
    failure: str = "",
) -> dict[str, Any]:
    """Write report.html and summary.json, and return the summary.

    `harmonized` has the rows of `raw` in their order. Unless the model is `frozen`, which means that it was
    fitted elsewhere, the config's correctors are fitted again on folds to measure what they leave.
    `failure` is why there is no harmonized table, where one was asked for.
    """
    chain = "+".join(step.name for step in model.steps) if model else ""
    refit = bool(chain and config.correctors and not frozen)
    statuses = Counter(harmonized[STATUS].astype(str)) if harmonized is not None and chain else Counter()
    done = _work_done(raw, model, statuses, problems)
    lost = _patients_without_rows(raw, problems)
    figures: dict[str, Any] = {
        "rows": len(raw),
        "model": model and model.id,
        "status": statuses,
        "problems": [asdict(problem) for problem in problems],
        "patients_without_rows": lost,
        "failure": failure or None,
        "scanner_effect": None,
        "note": note,
    }
    tables = [
        _problem_table(problems, lost),
        Table("Status of the harmonized rows", ["Status", "Rows"], statuses.most_common(_MOST_LISTED)),
        Table(
            "What the model learned",
            [""],
            [[line] for line in model.describe().splitlines()] if model else [],
            folded=True,
        ),
    ]
    stated = raw[EXTRACTION].dropna().unique() if EXTRACTION in raw else []
    methods = f"Features were extracted with radharm's {config.extractor.use} extractor"
    methods += f" and the settings {listed(stated, 3)}." if len(stated) else "."
    if model and chain:
        methods += (
            f" They were harmonized by {chain} (model "
            f"{model.id}){'' if refit else ', which was fitted beforehand'}."
        )

    try:
        findings = _findings(raw, harmonized if chain else None, model, config, refit)
    except RadharmError as error:
        subtitle, plots = count(len(raw), "row"), []
        verdict = Verdict(
            done[0],
            "warning" if raw.empty else "neutral",
            [*done[1:], f"The scanner's effect was not measured. {error}"],
        )
    else:
        subtitle, plots = wording.subtitle(findings.study), effect.effect_plots(findings)
        verdict = effect.effect_verdict(findings, chain)
        advice = "`radharm compare` tests whether biology survives correction, and ranks the methods."
        verdict = replace(verdict, points=[*verdict.points, *done, advice])
        tables = [
            effect.parameter_table(findings),
            *wording.outcome_count_tables(findings.study),
            *tables,
            effect.feature_table(findings),
        ]
        methods += " " + effect.effect_methods(findings, refit)
        figures |= findings.summary()

    verdict = _with_losses(verdict, problems, lost, failure)

    shift = pd.DataFrame() if failure else _shift(raw, config)
    if not shift.empty:
        figures["relative_shift"] = shift.to_dict()
        caption = (
            "How far each feature moves in the simulated scans, against its spread between the real ones."
        )
        plots.append(
            Plot("Simulated scans", caption, shift_curves({name: shift[name].to_numpy() for name in shift}))
        )
    gallery = _gallery(raw, pictures, Path(output) / "outlines.zip")
    summary = summarize("run", verdict, figures)
    page = Page("run", subtitle, verdict, plots, tables, methods, wording.settings(config), note, *gallery)
    write(Path(output), page, summary)
    return summary


def _findings(
    raw: pd.DataFrame, harmonized: pd.DataFrame | None, model: Model | None, config: Config, refit: bool
) -> Findings:
    if raw.empty:
        raise InputError("There are no rows.")
    study = prepare(raw, config)
    stages = {"before": study.values}
    if harmonized is None or model is None:
        return Findings(study, measure(study, [study.batch], None), sample=sample(study, stages))
    applied = Corrected.of(harmonized.iloc[: len(raw)], study.features)
    if refit:
        measurement = measure(study, [study.batch], partial(correct, study, study.config))
    else:
        measurement = _measure_frozen(study, model, applied)
    outcome = study.outcome.columns if study.outcome else ()
    return Findings(
        study,
        replace(measurement, reads_outcome=not set(model.columns_needed()).isdisjoint(outcome)),
        sample=sample(study, stages | {"after": applied.values}),
        corrected=True,
        shift=outcome_shift(study, applied.values),
    )


def _measure_frozen(study: Study, model: Model, applied: Corrected) -> Measurement:
    """Measure a model that was fitted beforehand, on the rows that it is known not to have seen."""
    if model.training_rows is None:
        why = "its file does not record which rows it was fitted on. Fit it again to have it checked."
        return replace(measure(study, [study.batch], None), failure=why)
    seen = np.isin(row_fingerprints(study.table, model.features), model.training_rows)
    if seen[study.real].all():
        why = "it was fitted on these very rows. `radharm audit` with its config tests it on folds."
        return replace(measure(study, [study.batch], None), failure=why)
    refusals = applied.refusals | dict.fromkeys(np.flatnonzero(seen).tolist(), "the model was fitted on it")
    unseen = Corrected(np.where(seen[:, None], np.nan, applied.values), refusals)
    return measure(study, [study.batch], lambda train: unseen)


def _patients_without_rows(raw: pd.DataFrame, problems: Sequence[Problem]) -> list[str]:
    """The patients who were found and are not in the table. One without an ID goes by the ROI's source."""
    patients = set(raw["patient_id"].astype(str)) if "patient_id" in raw else set()
    series = set(raw["series_uid"].dropna()) if "series_uid" in raw else set()
    lost = []
    for problem in problems:
        if problem.patient_id:
            if problem.patient_id not in patients:
                lost.append(problem.patient_id)
        elif problem.roi_name and problem.series_uid and problem.series_uid not in series:
            lost.append(problem.source)
    return list(dict.fromkeys(lost))


def _with_losses(verdict: Verdict, problems: Sequence[Problem], lost: Sequence[str], failure: str) -> Verdict:
    """Put first what the run did not deliver. Such a run is never green."""
    if lost:
        patients = count(len(lost), "patient")
        point = f"Missing from the table: {listed(lost)}. The report lists why."
        verdict = Verdict(f"{verdict.headline} {patients} gave no row.", "warning", [point, *verdict.points])
    elif any(problem.failed for problem in problems):
        verdict = replace(verdict, tone="warning")
    if failure:
        headline = "Harmonization failed, so there are only raw features."
        verdict = Verdict(headline, "warning", [failure, verdict.headline, *verdict.points])
    return verdict


def _shift(raw: pd.DataFrame, config: Config) -> pd.DataFrame:
    if AUGMENTATION not in raw:
        return pd.DataFrame()
    return relative_shift(raw, feature_columns(raw.columns, config.features, config.exclude))


def _work_done(
    raw: pd.DataFrame, model: Model | None, statuses: Counter[str], problems: Sequence[Problem]
) -> list[str]:
    refused, marked = (
        {status.removeprefix(prefix): rows for status, rows in statuses.items() if status.startswith(prefix)}
        for prefix in (NOT_CORRECTED, EXTRAPOLATED)
    )
    fate = f"harmonized {statuses.total() - sum(refused.values()):,}" if statuses else "left the features raw"
    done = [f"Extracted {count(len(raw), 'row')} and {fate}."]
    if model and all(step.untouched.all() and not step.dropped_ for step in model.steps):
        done.append("The model leaves every feature alone, so the harmonized values equal the raw ones.")
    if refused:
        done.append(f"Not corrected, and left empty: {wording.reasons(refused)}.")
    if marked:
        done.append(f"Corrected beyond what the model has seen: {wording.reasons(marked)}.")
    if failed := sum(problem.failed for problem in problems):
        done.append(
            f"{count(failed, 'series or ROI', 'series or ROIs')} failed and gave no row; the report lists "
            "why."
        )
    return done


def _problem_table(problems: Sequence[Problem], lost: Sequence[str]) -> Table:
    missing = set(lost)
    ordered = sorted(problems, key=lambda each: (not each.failed, each.patient_id not in missing))[
        :_MOST_LISTED
    ]
    rows = [
        ["failed" if each.failed else "skipped", each.patient_id, each.source, each.roi_name, each.reason]
        for each in ordered
    ]
    note = f"The first {_MOST_LISTED:,}; summary.json has all." if len(problems) > _MOST_LISTED else ""
    folded = not (lost or any(problem.failed for problem in problems))
    return Table("What gave no row", ["Result", "Patient", "Source", "ROI", "Reason"], rows, note, folded)


def _gallery(
    raw: pd.DataFrame, pictures: Mapping[int, bytes], archive: Path
) -> tuple[list[tuple[str, bytes]], str]:
    """The pictures for the page, and a note on them. Where they are too many, `archive` gets them all."""
    rows, note = sorted(pictures), ""
    archive.unlink(missing_ok=True)
    if len(rows) > _MOST_PICTURED:
        with atomic(archive) as draft, zipfile.ZipFile(draft, "w") as everything:
            for row in rows:
                name = re.sub(r"[^\w-]+", "_", _row_label(raw, row))[:60]
                everything.writestr(f"{row + 1:06}_{name}.png", pictures[row])
        note = f"Here are {_MOST_PICTURED} of {len(rows):,}, evenly spread; {archive.name} has all."
        rows = [rows[at * len(rows) // _MOST_PICTURED] for at in range(_MOST_PICTURED)]
    return [(_row_label(raw, row), pictures[row]) for row in rows], note


def _row_label(raw: pd.DataFrame, row: int) -> str:
    cells = (raw[name].iloc[row] for name in ("patient_id", "modality", "roi_name") if name in raw)
    return " · ".join(str(cell) for cell in cells if pd.notna(cell) and cell != "") or f"row {row + 1}"
