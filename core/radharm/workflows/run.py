"""The whole job: extract, fit or apply a model, and report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from radharm.columns import AUGMENTATION
from radharm.config import Config, ConfigSource
from radharm.errors import Problem
from radharm.evaluation.heldout import describe_failure
from radharm.evaluation.run import RunFindings, evaluate_run
from radharm.files import refuse_to_overwrite
from radharm.model import Model, load_model
from radharm.pipeline.augment import augment_table, table_augmenters
from radharm.pipeline.case import CaseResult
from radharm.pipeline.cohort import (
    Inputs,
    Params,
    PathArgument,
    Patterns,
    extract_cohort,
    input_paths,
    overridden,
)
from radharm.pipeline.table import to_table, widen
from radharm.report.gallery import make_gallery
from radharm.report.page import summarize, write_report
from radharm.report.run import run_page, run_verdict
from radharm.tables import load_table, write_table

_OPTIONAL_TABLES = ("harmonized.csv", "augmented.csv", "relative_shift.csv", "problems.csv")


@dataclass(frozen=True)
class Run:
    """The result of `run`.

    Attributes:
        raw: The extracted features, as in features.csv.
        harmonized: The corrected features, as in harmonized.csv; None without correctors or a model.
        model: The model that was fitted or given; None if there was neither.
        problems: The series and ROIs that gave no row, each with its reason.
        summary: The content of summary.json.
    """

    raw: pd.DataFrame
    harmonized: pd.DataFrame | None
    model: Model | None
    problems: list[Problem]
    summary: dict[str, Any]


def harmonize_and_report(
    raw: pd.DataFrame,
    extracted: CaseResult,
    config: Config,
    output: Path,
    model: Model | None = None,
    note: str = "",
) -> Run:
    """Do the part of a run that follows extraction.

    Args:
        raw: The extracted table.
        extracted: The extraction's problems, and the pictures of the rows of `raw`.
        config: The run's config.
        output: The folder to write to.
        model: A model to apply. Without one, the config's correctors are fitted.
        note: A remark to show in the report.
    """
    frozen = model is not None
    # The raw table is written first, so that a failed fit does not lose the extraction.
    write_table(raw, output / "features.csv")
    _clear_earlier_results(output, keep_model=frozen)
    if extracted.problems:
        write_table(pd.DataFrame(map(asdict, extracted.problems)), output / "problems.csv")
    harmonized = None
    try:
        raw = load_table(raw, config)
        if config.join or config.missing:
            write_table(raw, output / "features.csv")
        if not frozen and config.correctors:
            model = Model.fit(raw, config)
        if model:
            # The config's joins are made already, and replace those that the model would make.
            harmonized = model.apply(raw, {} if config.join else None)
    except Exception as error:
        findings = evaluate_run(raw, config, extracted.problems, failure=describe_failure(error))
        write_run_report(output, findings, extracted.pictures, note)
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
        raw, config, extracted.problems, model=model, harmonized=harmonized, frozen=frozen
    )
    if AUGMENTATION in raw.columns:
        write_table(findings.relative_shift.reset_index(names="feature"), output / "relative_shift.csv")
    summary = write_run_report(output, findings, extracted.pictures, note)
    return Run(raw, harmonized, model, extracted.problems, summary)


def _clear_earlier_results(output: Path, keep_model: bool) -> None:
    """Remove what an earlier run left in the folder, so that it cannot pass for this run's result."""
    for name in (*_OPTIONAL_TABLES, "report.html", "summary.json", "outlines.zip"):
        (output / name).unlink(missing_ok=True)
    if not keep_model and (output / "model.rhm").exists():
        # The earlier model may be the user's only copy.
        (output / "model.rhm").replace(output / "model.rhm.old")


def write_run_report(
    output: Path, findings: RunFindings, pictures: Mapping[int, bytes], note: str = ""
) -> dict[str, Any]:
    """Write a run's report.html and summary.json into `output`, and return the summary."""
    verdict = run_verdict(findings)
    summary = summarize("run", verdict, {**findings.summary(), "note": note})
    gallery = make_gallery(findings.raw, pictures, output / "outlines.zip")
    write_report(output, run_page(findings, verdict, gallery, note), summary)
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
) -> Run:
    """Extract features, harmonize them, and write the tables and a report.

    Args:
        inputs: One or more folders, image files or manifests.
        config: A config, as a path, a dict or a `Config`. Its correctors are fitted unless `model` is given.
        output: The folder for features.csv, harmonized.csv, model.rhm, report.html and summary.json.
        model: A fitted model, or the path of its file, to apply as it is.
        mask: A mask file to use for the images, as in `extract`.
        rois: Names or patterns of the ROIs to measure, in place of the config's.
        params: Extraction parameters, in place of the config's, as in `extract`.
        jobs: The number of processes; by default, one for each core.
        scheduler: The address of a Dask scheduler, to extract on a cluster.

    Returns:
        A result with the `raw` and `harmonized` tables, the `model`, the `problems` and the `summary`.

    Raises:
        InputError: An input cannot be used, or the fit fails. After a failed fit, features.csv and the report
            are still written.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> result = radharm.run(example_dicom("scans", patients=2), output="results", jobs=1)
        >>> result.raw["patient_id"].nunique()
        2
    """
    config, output, inputs = overridden(config, rois, params), Path(output), input_paths(inputs)
    for name in ("features.csv", *_OPTIONAL_TABLES):
        refuse_to_overwrite(output / name, *inputs, *config.tables_named())
    if model is not None and not isinstance(model, Model):
        model = load_model(model)
    extracted = extract_cohort(
        inputs, config, mask=mask, jobs=jobs, scheduler=scheduler, cache=output / ".cache", pictures=True
    )
    long = to_table(extracted.rows, extracted.roles)
    raw, _ = widen(long, extracted.roles, config, extracted.rows)
    if raw is not long:
        extracted.pictures = _pictures_by_wide_row(extracted.pictures, long, raw)
    return harmonize_and_report(raw, extracted, config, output, model)


def _pictures_by_wide_row(
    pictures: dict[int, bytes], long: pd.DataFrame, wide: pd.DataFrame
) -> dict[int, bytes]:
    """Give each row of a wide table the picture of its ROI in the first sequence."""
    key_columns = ["patient_id", "study_uid", "roi_name"]
    long_keys = list(long[key_columns].itertuples(index=False))
    first_pictures: dict[tuple[Any, ...], bytes] = {}
    for row in sorted(pictures):
        first_pictures.setdefault(long_keys[row], pictures[row])
    wide_keys = wide[key_columns].itertuples(index=False)
    return {row: first_pictures[key] for row, key in enumerate(wide_keys) if key in first_pictures}
