"""The whole job: extract, fit or apply a model, and report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from radharm.config import Config, ConfigSource
from radharm.data.columns import AUGMENTATION, EXTRACTION
from radharm.errors import InputError, Problem
from radharm.evidence.run import RunEvidence, evaluate_run
from radharm.io.cases import Catalog
from radharm.io.tables import load_table, write_table
from radharm.model import Model
from radharm.model.images import ImageChain
from radharm.model.reading import possible_tables
from radharm.model.rules import rules_of
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.registry import describe_failure
from radharm.recipe.arguments import Inputs, Params, PathArgument, Patterns, brief_log, input_paths, model_for
from radharm.recipe.augment import table_augmenters
from radharm.recipe.calibration import scans_to_correct
from radharm.recipe.case import CaseResult
from radharm.recipe.cohort import CohortRunner
from radharm.recipe.recipe import Recipe, config_for
from radharm.recipe.table import to_table
from radharm.report.images.gallery import make_gallery
from radharm.report.methods.extraction import MeasuredRows
from radharm.report.overview import parts_of
from radharm.report.page import Plot, summarize, verdict_html
from radharm.report.run import run_packages, run_page, run_verdict
from radharm.report.writing import protect_inputs, remove_report, write_report
from radharm.runtime.files import refuse_to_overwrite, sole_writer
from radharm.runtime.notebook import summary_repr

_OPTIONAL_TABLES = ("harmonized.csv", "matched.csv", "augmented.csv", "relative_shift.csv", "problems.csv")


@dataclass(frozen=True, repr=False)
class Run:
    """The result of `run`. A notebook shows its verdict and its main figure.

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
    _plots: Sequence[Plot] = field(default=(), compare=False)

    def __repr__(self) -> str:
        return summary_repr("radharm run", self.summary["verdict"])

    def _repr_html_(self) -> str:
        return verdict_html("radharm run", self.summary["verdict"], self._plots)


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
    config = config_for(config, model, rois, params)
    joined_tables = possible_tables(model) if model else []
    for name in ("features.csv", *_OPTIONAL_TABLES):
        refuse_to_overwrite(output / name, *inputs, *config.tables_named(), *joined_tables)
    protect_inputs(output, *inputs, *config.tables_named(), *joined_tables)
    job = RunJob(Recipe.from_config(config, model, pictures=True), output, note)
    runner = CohortRunner(jobs, scheduler, output / ".cache", brief_log(output / "problems.csv"))
    with sole_writer(output):
        return job.run(runner.find(inputs, config, mask, then=job.recipe.extraction), runner)


@dataclass(frozen=True)
class RunJob:
    """The steps of a run, which write to `output`. `note` is shown in its report."""

    recipe: Recipe
    output: Path
    note: str = ""

    def run(self, catalog: Catalog, runner: CohortRunner) -> Run:
        """Fit the image correctors unless the recipe has a model, extract, and `finish`."""
        recipe, config, frozen = self.recipe, self.recipe.config, self.recipe.model is not None
        corrects_images = bool(recipe.images if frozen else config.image_correctors)
        if not corrects_images or not (catalog.cases or catalog.unmasked):
            extracted = self._extract(catalog, runner)
            return self.finish(recipe.table(extracted), extracted)

        scans = scans_to_correct(catalog, recipe, learning=not frozen)
        job = self if frozen else replace(self, recipe=self._fit_images(scans, catalog, runner))
        if catalog.cases or frozen or config.feature_correctors:
            extracted = job._extract(catalog, runner)
        else:
            # A calibration whose scans have no masks gives a model and no rows.
            extracted = CaseResult(problems=catalog.problems)
            runner.tell(catalog.problems)
        return job.finish(recipe.table(extracted), extracted, scans)

    def finish(self, raw: pd.DataFrame, extracted: CaseResult, scans: Scans | None = None) -> Run:
        """Join, fit unless the recipe has a model, harmonize and report. `scans` go with image correctors."""
        recipe, config, frozen = self.recipe, self.recipe.config, self.recipe.model is not None
        self._write_extraction(raw, extracted, keep_model=frozen)
        harmonized, matched = None, None
        try:
            if not raw.empty:
                raw = load_table(raw, config)
            if config.join or config.missing:
                write_table(raw, self.output / "features.csv")
            if scans is not None:
                matched = _with_joined_columns(recipe.table(extracted, matched=True), config)
                write_table(matched, self.output / "matched.csv")
            uncorrected = raw if matched is None else matched
            if not frozen and config.correctors:
                fitted = Model.fit(uncorrected, config, recipe.images)
                recipe = replace(recipe, model=replace(fitted, rules=rules_of(raw, config)))
            if recipe.model and not raw.empty:
                harmonized = recipe.harmonize(uncorrected, joined=True)
        except Exception as error:
            self._report_failure(error, raw, extracted)
            raise

        if recipe.model and not frozen:
            recipe.model.save(self.output / "model.rhm")
        if harmonized is not None:
            write_table(harmonized, self.output / "harmonized.csv")
        if table_augmenters(config):
            write_table(recipe.harmonize(recipe.augment(raw), joined=True), self.output / "augmented.csv")
        findings = evaluate_run(
            raw,
            config,
            extracted.problems,
            model=recipe.model,
            harmonized=harmonized,
            frozen=frozen,
            matched=matched,
            scans=scans,
        )
        if AUGMENTATION in raw.columns:
            shifts = findings.relative_shift.reset_index(names="feature")
            write_table(shifts, self.output / "relative_shift.csv")
        summary, plots = self._report(findings, raw, extracted)
        return Run(raw, harmonized, recipe.model, extracted.problems, summary, matched, plots[:1])

    def _fit_images(self, scans: Scans, catalog: Catalog, runner: CohortRunner) -> Recipe:
        """Give the recipe with fitted image correctors. If the fit fails, still write the raw features."""
        try:
            return self.recipe.with_images(ImageChain.fit(self.recipe.config.image_correctors, scans))
        except Exception as error:
            extracted = CaseResult(problems=catalog.problems)
            if catalog.cases:
                extracted = self._extract(catalog, runner)
            raw = self.recipe.table(extracted)
            self._write_extraction(raw, extracted, keep_model=False)
            self._report_failure(error, raw, extracted)
            raise

    def _extract(self, catalog: Catalog, runner: CohortRunner) -> CaseResult:
        """Extract the cases. If that gives no row, write why before the error is raised."""
        failed = CaseResult()

        def on_problem(problem: Problem) -> None:
            runner.on_problem(problem)
            failed.problems.append(problem)

        try:
            return replace(runner, on_problem=on_problem).extract(catalog, self.recipe)
        except InputError as error:
            # A slip in an ROI's name must not cost the earlier run's features.
            _set_aside(self.output / "features.csv")
            self._replace_earlier_results(failed, keep_model=True)
            self._report_failure(error, self.recipe.table(failed), failed)
            raise

    def _write_extraction(self, raw: pd.DataFrame, extracted: CaseResult, keep_model: bool) -> None:
        """Write the raw table and the problems. This comes first, so that a failed fit does not lose them."""
        write_table(raw, self.output / "features.csv")
        self._replace_earlier_results(extracted, keep_model)

    def _replace_earlier_results(self, extracted: CaseResult, keep_model: bool) -> None:
        """Write the problems, and remove what an earlier run left, so that it cannot pass for this run's."""
        remove_report(self.output)
        for name in (*_OPTIONAL_TABLES, "outlines.zip"):
            (self.output / name).unlink(missing_ok=True)
        if not keep_model:
            # The earlier model may be the user's only copy.
            _set_aside(self.output / "model.rhm")
        if extracted.problems:
            failures_first = sorted(extracted.problems, key=lambda problem: not problem.failed)
            write_table(pd.DataFrame(map(asdict, failures_first)), self.output / "problems.csv")

    def _report_failure(self, error: Exception, raw: pd.DataFrame, extracted: CaseResult) -> None:
        findings = evaluate_run(raw, self.recipe.config, extracted.problems, failure=describe_failure(error))
        self._report(findings, raw, extracted)

    def _report(
        self, findings: RunEvidence, raw: pd.DataFrame, extracted: CaseResult
    ) -> tuple[dict[str, Any], Sequence[Plot]]:
        measured = _measured_rows(raw, extracted, bool(self.recipe.config.wide))
        return write_run_report(self.output, findings, extracted.pictures, self.note, measured)


def _set_aside(path: Path) -> None:
    if path.exists():
        path.replace(f"{path}.old")


def _with_joined_columns(matched: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Load the matched table as the raw one was. What a join has to say was said then."""
    if matched.empty:
        return matched
    return load_table(matched, config, wanted=(), labels=config.label_columns(), discreet=True)


def write_run_report(
    output: Path,
    findings: RunEvidence,
    pictures: Mapping[int, bytes],
    note: str = "",
    measured: MeasuredRows | None = None,
) -> tuple[dict[str, Any], Sequence[Plot]]:
    """Write a run's report.html and summary.json into `output`, and return the summary and the plots.

    `pictures` are keyed by the `measured` rows, which are by default the raw table's.
    """
    measured = measured or MeasuredRows(findings.raw)
    parts = parts_of(findings, measured.table)
    verdict = run_verdict(findings, parts)
    summary = summarize("run", verdict, {**findings.summary(), "note": note}, run_packages(findings))
    gallery = make_gallery(measured.table, pictures, output / "outlines.zip")
    page = run_page(findings, parts, verdict, gallery, note, measured)
    write_report(output, page, summary)
    return summary, page.plots


def _measured_rows(raw: pd.DataFrame, extracted: CaseResult, wide: bool) -> MeasuredRows:
    """Give the rows before they were merged into wide ones, so that the report shows each sequence."""
    table = to_table(extracted.rows, extracted.roles) if wide and extracted.rows else raw
    rescaled = set()
    for row, matched in zip(extracted.rows, extracted.matched, strict=False):
        if matched[EXTRACTION] != row[EXTRACTION]:
            rescaled.add(matched[EXTRACTION])
    return MeasuredRows(table, extracted.roles.features, sorted(rescaled))
