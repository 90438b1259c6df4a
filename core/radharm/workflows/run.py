"""The whole job: extract, fit or apply a model, and report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from radharm.config import Config, ConfigSource
from radharm.data.columns import AUGMENTATION, EXTRACTION
from radharm.errors import InputError, Problem
from radharm.evidence.cohort.heldout import describe_failure
from radharm.evidence.run import RunFindings, evaluate_run
from radharm.io.cases import Catalog
from radharm.io.tables import load_table, write_table
from radharm.model import Model
from radharm.model.images import ImageChain
from radharm.model.joins import possible_tables
from radharm.model.rules import explaining_absent_features, rules_of
from radharm.plugin.image_correctors.scans import Scans
from radharm.recipe.augment import augment_table, table_augmenters
from radharm.recipe.case import CaseResult, Plan
from radharm.recipe.cohort import (
    Inputs,
    Params,
    PathArgument,
    Patterns,
    extract_catalog,
    find_cases,
    input_paths,
    log_problem,
    model_for,
    overridden,
    warm_up_for,
)
from radharm.recipe.image_steps import matched_table, scans_for_image_steps
from radharm.recipe.table import to_table, widen
from radharm.report.images.gallery import make_gallery
from radharm.report.methods.extraction import MeasuredRows
from radharm.report.page import summarize
from radharm.report.run import run_packages, run_page, run_verdict
from radharm.report.writing import protect_inputs, remove_report, write_report
from radharm.runtime.files import refuse_to_overwrite, sole_writer

_OPTIONAL_TABLES = ("harmonized.csv", "matched.csv", "augmented.csv", "relative_shift.csv", "problems.csv")


@dataclass(frozen=True)
class Run:
    """The result of `run`.

    Attributes:
        raw: The extracted features, as in features.csv.
        harmonized: The corrected features, as in harmonized.csv; None without correctors or a model.
        model: The model that was fitted or given; None if there was neither.
        problems: The series and ROIs that gave no row, each with its reason.
        summary: The content of summary.json.
        matched: The features after the image correctors alone, as in matched.csv; None without any.
    """

    raw: pd.DataFrame
    harmonized: pd.DataFrame | None
    model: Model | None
    problems: list[Problem]
    summary: dict[str, Any]
    matched: pd.DataFrame | None = None


@dataclass(frozen=True)
class ImageStage:
    """What a run's image correctors gave.

    Attributes:
        scans: The scans as they were acquired.
        images: The fitted correctors.
        matched: The features after them, in the rows of the raw table.
    """

    scans: Scans
    images: ImageChain
    matched: pd.DataFrame


def harmonize_and_report(
    raw: pd.DataFrame,
    extracted: CaseResult,
    config: Config,
    output: Path,
    model: Model | None = None,
    note: str = "",
    stage: ImageStage | None = None,
) -> Run:
    """Do the part of a run that follows extraction.

    Args:
        raw: The extracted table.
        extracted: The extraction's problems, and the pictures of the rows of `raw`.
        config: The run's config.
        output: The folder to write to.
        model: A model to apply. Without one, the config's correctors are fitted.
        note: A remark to show in the report.
        stage: What the image correctors gave, if there are any.
    """
    frozen = model is not None
    _write_extraction(raw, extracted, output, keep_model=frozen)
    harmonized, matched = None, None
    try:
        # A calibration whose scans have no masks gives a model and no rows.
        if not raw.empty:
            raw = load_table(raw, config)
        if config.join or config.missing:
            write_table(raw, output / "features.csv")
        if stage:
            matched = _with_joined_columns(stage.matched, config)
            write_table(matched, output / "matched.csv")
        uncorrected = raw if matched is None else matched
        if not frozen and config.correctors:
            model = Model.fit(uncorrected, config, stage.images if stage else None)
            model = replace(model, rules=rules_of(raw, config))
        if model and not raw.empty:
            # The config's joins are made already, and replace those that the model would make.
            with explaining_absent_features(model, uncorrected):
                harmonized = model.apply(uncorrected, {} if config.join else None)
    except Exception as error:
        _report_failure(error, raw, extracted, config, output, note)
        raise

    if model and not frozen:
        model.save(output / "model.rhm")
    if harmonized is not None:
        write_table(harmonized, output / "harmonized.csv")
    if table_augmenters(config):
        # A side study is in raw units, so copies are drawn first and harmonized like any other row.
        augmented = augment_table(raw, config)
        write_table(model.transform(augmented) if model else augmented, output / "augmented.csv")
    findings = evaluate_run(
        raw,
        config,
        extracted.problems,
        model=model,
        harmonized=harmonized,
        frozen=frozen,
        matched=matched,
        scans=stage.scans if stage else None,
    )
    if AUGMENTATION in raw.columns:
        write_table(findings.relative_shift.reset_index(names="feature"), output / "relative_shift.csv")
    summary = write_run_report(
        output, findings, extracted.pictures, note, _measured_rows(raw, extracted, config)
    )
    return Run(raw, harmonized, model, extracted.problems, summary, matched)


def _write_extraction(raw: pd.DataFrame, extracted: CaseResult, output: Path, keep_model: bool) -> None:
    """Write the raw table and the problems. This comes first, so that a failed fit does not lose them."""
    write_table(raw, output / "features.csv")
    _replace_earlier_results(extracted, output, keep_model)


def _with_joined_columns(matched: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Load the matched table as the raw one was. What a join has to say was said then."""
    if matched.empty:
        return matched
    return load_table(matched, config, wanted=(), labels=config.label_columns(), discreet=True)


def _report_failure(
    error: Exception, raw: pd.DataFrame, extracted: CaseResult, config: Config, output: Path, note: str = ""
) -> None:
    findings = evaluate_run(raw, config, extracted.problems, failure=describe_failure(error))
    write_run_report(output, findings, extracted.pictures, note, _measured_rows(raw, extracted, config))


def _replace_earlier_results(extracted: CaseResult, output: Path, keep_model: bool) -> None:
    """Write the problems, and remove what an earlier run left, so that it cannot pass for this run's."""
    remove_report(output)
    for name in (*_OPTIONAL_TABLES, "outlines.zip"):
        (output / name).unlink(missing_ok=True)
    if not keep_model and (output / "model.rhm").exists():
        # The earlier model may be the user's only copy.
        (output / "model.rhm").replace(output / "model.rhm.old")
    if extracted.problems:
        write_table(pd.DataFrame(map(asdict, extracted.problems)), output / "problems.csv")


def write_run_report(
    output: Path,
    findings: RunFindings,
    pictures: Mapping[int, bytes],
    note: str = "",
    measured: MeasuredRows | None = None,
) -> dict[str, Any]:
    """Write a run's report.html and summary.json into `output`, and return the summary.

    `pictures` are keyed by the `measured` rows, which are by default the raw table's.
    """
    verdict = run_verdict(findings)
    summary = summarize("run", verdict, {**findings.summary(), "note": note}, run_packages(findings))
    measured = measured or MeasuredRows(findings.raw)
    gallery = make_gallery(measured.table, pictures, output / "outlines.zip")
    write_report(output, run_page(findings, verdict, gallery, note, measured), summary)
    return summary


def run(
    inputs: Inputs,
    config: ConfigSource = None,
    *,
    output: PathArgument,
    model: Model | PathArgument | None = None,
    mask: PathArgument | None = None,
    rois: Patterns = None,
    params: Params = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    note: str = "",
) -> Run:
    """Extract features, harmonize them, and write the tables and a report.

    Args:
        inputs: One or more folders, image files or manifests.
        config: A config, as a path, a dict or a `Config`. Its correctors are fitted unless `model` is given.
        output: The folder for features.csv, harmonized.csv, model.rhm, report.html and summary.json.
            With image correctors, matched.csv has the features after them alone.
        model: A fitted model, or the path of its file, to apply as it is. It supplies the ROI,
            sequence and extractor keys that the config lacks.
        mask: A mask file to use for the images, as in `extract`.
        rois: Names or patterns of the ROIs to measure, in place of the config's.
        params: Extraction parameters, in place of the config's, as in `extract`.
        jobs: The number of processes; by default, one for each core.
        scheduler: The address of a Dask scheduler, to extract on a cluster.
        note: A remark to show under the report's verdict.

    Returns:
        A result with the `raw` and `harmonized` tables, the `model`, the `problems` and the `summary`.

    Raises:
        InputError: An input cannot be used, or the fit fails. After a failed fit, features.csv and the report
            are still written. If nothing is extracted, problems.csv and the report say why.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> result = radharm.run(example_dicom("scans", patients=2), output="results", jobs=1)
        >>> result.raw["patient_id"].nunique()
        2
    """
    output, inputs = Path(output), input_paths(inputs)
    model = None if model is None else model_for(model, inputs)
    config = overridden(config, rois, params, model)
    joined_tables = possible_tables(model) if model else []
    for name in ("features.csv", *_OPTIONAL_TABLES):
        refuse_to_overwrite(output / name, *inputs, *config.tables_named(), *joined_tables)
    protect_inputs(output, *inputs, *config.tables_named(), *joined_tables)
    plan = Plan.from_config(config, pictures=True)
    with sole_writer(output):
        return _extract_and_harmonize(inputs, mask, config, plan, model, output, note, jobs, scheduler)


def _extract_and_harmonize(
    inputs: list[Path],
    mask: PathArgument | None,
    config: Config,
    plan: Plan,
    model: Model | None,
    output: Path,
    note: str,
    jobs: int | None,
    scheduler: str | None,
) -> Run:
    cache = output / ".cache"
    catalog = find_cases(inputs, mask, config, jobs, scheduler, warm_up_for(plan, cache))
    extract = partial(
        _extract_or_report,
        config=config,
        output=output,
        note=note,
        jobs=jobs,
        scheduler=scheduler,
        cache=cache,
    )
    corrects_images = bool(model.images if model else config.image_correctors)
    if not corrects_images or not (catalog.cases or catalog.unmasked):
        extracted = extract(catalog, plan)
        return harmonize_and_report(_raw_table(extracted, config), extracted, config, output, model, note)

    scans = scans_for_image_steps(catalog, plan, config, model, learning=model is None)
    try:
        images = model.images if model else ImageChain.fit(config.image_correctors, scans)
    except Exception as error:
        extracted = extract(catalog, plan) if catalog.cases else CaseResult(problems=catalog.problems)
        raw = _raw_table(extracted, config)
        _write_extraction(raw, extracted, output, keep_model=False)
        _report_failure(error, raw, extracted, config, output, note)
        raise
    if catalog.cases or model or config.feature_correctors:
        extracted = extract(catalog, replace(plan, images=images))
    else:
        extracted = CaseResult(problems=catalog.problems)
        for problem in catalog.problems:
            log_problem(problem)
    stage = ImageStage(scans, images, matched_table(extracted, config))
    return harmonize_and_report(
        _raw_table(extracted, config), extracted, config, output, model, note, stage=stage
    )


def _extract_or_report(
    catalog: Catalog, plan: Plan, *, config: Config, output: Path, note: str, **options: Any
) -> CaseResult:
    """Extract the cases. If that gives no row, write why before the error is raised."""
    failed = CaseResult()

    def on_problem(problem: Problem) -> None:
        log_problem(problem)
        failed.problems.append(problem)

    try:
        return extract_catalog(catalog, plan, config, on_problem=on_problem, **options)
    except InputError as error:
        if (output / "features.csv").exists():
            # A slip in an ROI's name must not cost the earlier run's features.
            (output / "features.csv").replace(output / "features.csv.old")
        _replace_earlier_results(failed, output, keep_model=True)
        _report_failure(error, _raw_table(failed, config), failed, config, output, note)
        raise


def _raw_table(extracted: CaseResult, config: Config) -> pd.DataFrame:
    """Make the table of raw features."""
    raw, _ = widen(to_table(extracted.rows, extracted.roles), extracted.roles, config, extracted.rows)
    return raw


def _measured_rows(raw: pd.DataFrame, extracted: CaseResult, config: Config) -> MeasuredRows:
    """Give the rows before they were merged into wide ones, so that the report shows each sequence."""
    table = to_table(extracted.rows, extracted.roles) if config.wide and extracted.rows else raw
    rescaled = set()
    for row, matched in zip(extracted.rows, extracted.matched, strict=False):
        if matched[EXTRACTION] != row[EXTRACTION]:
            rescaled.add(matched[EXTRACTION])
    return MeasuredRows(table, extracted.roles.features, sorted(rescaled))
