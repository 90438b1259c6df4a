"""The whole job: extract, fit or apply a model, and report."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from radharm.columns import AUGMENTATION, feature_columns
from radharm.config import Config, ConfigSource
from radharm.errors import Problem
from radharm.evaluation.heldout import describe_failure
from radharm.evaluation.shift import relative_shift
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
from radharm.report.run import write_run_report
from radharm.tables import load_table, write_table

_OPTIONAL_TABLES = ("harmonized.csv", "augmented.csv", "relative_shift.csv", "problems.csv")


@dataclass(frozen=True)
class Run:
    """What `run` wrote. `harmonized` and `model` are None where there was nothing to fit or apply."""

    raw: pd.DataFrame
    harmonized: pd.DataFrame | None
    model: Model | None
    problems: list[Problem]
    summary: dict[str, Any]


def harmonize_and_report(
    raw: pd.DataFrame,
    cohort: CaseResult,
    config: Config,
    output: Path,
    model: Model | None = None,
    note: str = "",
) -> Run:
    """All that follows extraction. `cohort` brings the problems, and the pictures of `raw`'s rows."""
    # The raw table goes first, so that a fit that fails loses no work and leaves no table of an earlier run.
    write_table(raw, output / "features.csv")
    for name in (*_OPTIONAL_TABLES, "report.html", "summary.json", "outlines.zip"):
        (output / name).unlink(missing_ok=True)
    if cohort.problems:
        write_table(pd.DataFrame(map(asdict, cohort.problems)), output / "problems.csv")
    frozen = model is not None
    if not frozen and (output / "model.rhm").exists():
        # An earlier run's model does not belong to the new table, but it may be the only copy.
        (output / "model.rhm").replace(output / "model.rhm.old")
    report = partial(
        write_run_report, output, config=config, problems=cohort.problems, pictures=cohort.pictures, note=note
    )
    try:
        raw = load_table(raw, config)
        if config.join or config.missing:
            write_table(raw, output / "features.csv")
        if not frozen and config.correctors:
            model = Model.fit(raw, config)
        harmonized = model.apply(raw, {} if config.join else None) if model else None
    except Exception as error:
        report(raw=raw, harmonized=None, model=None, failure=describe_failure(error))
        raise
    if model and not frozen:
        model.save(output / "model.rhm")
    if harmonized is not None:
        write_table(harmonized, output / "harmonized.csv")
    if table_augmenters(config):
        # A side study is in raw units, so copies are drawn first and harmonized like any other row.
        augmented = augment_table(raw, config)
        write_table(model.transform(augmented) if model else augmented, output / "augmented.csv")
    if AUGMENTATION in raw.columns:
        shift = relative_shift(raw, feature_columns(raw.columns, config.features, config.exclude))
        write_table(shift.reset_index(names="feature"), output / "relative_shift.csv")
    summary = report(raw=raw, harmonized=harmonized, model=model, frozen=frozen)
    return Run(raw, harmonized, model, cohort.problems, summary)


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
    """Extract, fit the config's correctors or apply `model`, and write tables and a report to `output`."""
    config, output, inputs = overridden(config, rois, params), Path(output), input_paths(inputs)
    for name in ("features.csv", *_OPTIONAL_TABLES):
        refuse_to_overwrite(output / name, *inputs, *config.tables_named())
    frozen = model if model is None or isinstance(model, Model) else load_model(model)
    cohort = extract_cohort(
        inputs, config, mask=mask, jobs=jobs, scheduler=scheduler, cache=output / ".cache", pictures=True
    )
    long = to_table(cohort.rows, cohort.roles)
    raw, _ = widen(long, cohort.roles, config)
    if raw is not long:
        cohort.pictures = _by_wide_row(cohort.pictures, long, raw)
    return harmonize_and_report(raw, cohort, config, output, frozen)


def _by_wide_row(pictures: dict[int, bytes], long: pd.DataFrame, wide: pd.DataFrame) -> dict[int, bytes]:
    """A wide row shows its ROI on the first of its sequences."""
    names = ["patient_id", "study_uid", "roi_name"]
    keys = list(long[names].itertuples(index=False))
    by_key = {keys[row]: pictures[row] for row in sorted(pictures, reverse=True)}
    return {row: by_key[key] for row, key in enumerate(wide[names].itertuples(index=False)) if key in by_key}
