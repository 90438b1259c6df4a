"""`radharm audit`: how strong the scanner's effect is, before and after correction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import cast

import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.errors import InputError
from radharm.evidence.audit import EffectEvidence, audit_cohort
from radharm.evidence.cohort.preparation import prepare_cohort, with_named_parameters
from radharm.io.tables import Tables, naming
from radharm.model.groups import WHOLE, Group, split_table
from radharm.report import wording
from radharm.report.audit import audit_page, audit_verdict
from radharm.report.joining import joint_verdict, with_sequences
from radharm.report.methods.corrections import packages_of
from radharm.report.page import Page, Result, Verdict, summarize
from radharm.report.summaries import sites_figures, sites_page, sites_verdict
from radharm.report.writing import protect_inputs, write_report
from radharm.summaries.pool import Summaries, summaries_in
from radharm.summaries.sites import audit_summaries
from radharm.workflows.opening import table_to_evaluate


def audit(
    table: Tables | Summaries,
    config: ConfigSource = None,
    output: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
) -> Result:
    """Measure each scan parameter's effect on the features, before and after the config's correctors.

    The correctors are scored on rows that they were not fitted on.

    In summary.json, what could not be computed is `null`. An estimate is `{"mean", "low", "high"}`.
    `audit`, `run` and `compare` write:

    - `format`, `command`, `verdict`, `versions`: The file's version (1), the verdict as text, and package
      versions.
    - `rows`, `subject`, `subjects`, `features`, `batch`, `batches`, `outcome`, `outcome_by_batch`: What was
      analysed; `rows_simulated`, `rows_without_batch` and `rows_without_outcome` count the rest.
    - `confounding`: `measure`, `strength`, `p`, `confounded`.

    `audit` and `run` add:

    - `scanner_effect`: `before` and `after`, each with `auc`, `auc_within_subjects`, `features_affected`,
      `features_tested`, `median_r2` and `variance_share`; `change` is `removed`, `reduced`, `inconclusive`
      (nothing found, by a test that could have missed it), `means_only` (the AUC did not fall), `unchanged`
      or `raised`.
    - `outcome_shift`, `do_not_use`: The shift's `size` and `batch`; and an objection or `null`.
    - `findings`, `moved`: Each finding's `code`, `severity` and `numbers`; and how many of the `features`
      were `moved`, and their `typical_sd`.
    - `parameters`, `all_parameters`: The same for each scan parameter (the AUC for the leading few) with
      its `repeats` and the names of its `affected_features`, and one regression on all.
    - `ranking`: The batch and the parameters, by the variance that they explain.
    - `held_out_not_corrected`, `resample_first`: Refused rows by reason; the voxel-size parameters that a
      fifth of the features depend on, unless the table's settings resample them.

    `audit` alone adds:

    - `clusters`: `purity` and `parameter_q` before and after, `share_changed`, `sensitivity`.

    `run` alone adds:

    - `image_correction`: The image correctors' `curves` and `views`, each CT's `noise`, and the `agreement`
      of pairs. `radharm.evidence.images.results` describes the fields.
    - `patients_without_rows`, `failure`: The patients who gave no row, and why a fit failed.
    - `model`, `status`, `problems`, `relative_shift`: The model's ID, rows by status, what gave no row, and
      the shift in simulated scans. Without two batches, `scanner_effect` is `null` and the fields that rest
      on it are absent.

    Args:
        table: Raw features, as a path or a DataFrame, or several in a list or in a dict by name.
            Or summaries from `summarize`, which allow fewer checks.
        config: A config, as a path, a dict or a `Config`. Its `evaluate` section names the batch, the subject
            and the outcome.
        output: A folder for report.html, summary.json, feature_effects.csv and the figures. By default
            nothing is written.
        jobs: 1 keeps the work in this process. By default, a large table gets a second one.

    Returns:
        A result with `verdict`, the finding as text, and `summary`, the content of summary.json.

    Raises:
        InputError: The table has fewer than two batches or five subjects, or the config's correctors cannot
            be fitted on it.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> result = radharm.audit(example_table(), {"evaluate": {"batch": "acq_kernel"}})
        >>> result.summary["scanner_effect"]["before"]["features_affected"] > 0
        True
    """
    config = load_config(config)
    if summaries := summaries_in(table):
        if output is not None:
            protect_inputs(Path(output), *(name for name, _ in summaries))
        sites = audit_summaries(summaries, config)
        page = partial(sites_page, sites, wording.settings(config))
        return _result(sites_verdict(sites), sites_figures(sites), page, config, output)
    table = cast(Tables, table)
    loaded = table_to_evaluate(table, config, output)
    with naming(table):
        groups = split_table(loaded, config)
        if groups[0].name != WHOLE:
            return _audit_sequences(groups, config, output, jobs)
        evidence = _audit_table(loaded, config, jobs)
    verdict = audit_verdict(evidence)
    return _result(verdict, evidence.summary(), partial(audit_page, evidence, verdict), config, output)


def _result(
    verdict: Verdict,
    figures: Mapping[str, object],
    page: Callable[[], Page],
    config: Config,
    output: str | PathLike[str] | None,
) -> Result:
    summary = summarize("audit", verdict, figures, _packages(config))
    if output is not None:
        write_report(Path(output), page(), summary)
    return Result(summary, str(verdict), page)


def _packages(config: Config) -> Iterator[tuple[str, str]]:
    return packages_of(step.plugin for step in config.correctors)


def _audit_table(table: pd.DataFrame, config: Config, jobs: int | None) -> EffectEvidence:
    return audit_cohort(prepare_cohort(table, with_named_parameters(table, config)), jobs)


def _audit_sequences(
    groups: Sequence[Group], config: Config, output: str | PathLike[str] | None, jobs: int | None
) -> Result:
    """Audit each sequence or modality by itself. It is an error only if none can be audited."""
    evidence, verdicts = {}, {}
    for group in groups:
        try:
            evidence[group.name] = _audit_table(group.table, group.config, jobs)
            verdicts[group.name] = audit_verdict(evidence[group.name])
        except InputError as error:
            verdicts[group.name] = Verdict(f"Not audited. {error}", "warning")
    if not evidence:
        raise InputError("\n".join(f"{name}: {one.headline}" for name, one in verdicts.items()))
    verdict = joint_verdict(verdicts)
    figures = {name: {"verdict": str(verdicts[name]), **one.summary()} for name, one in evidence.items()}
    page = partial(_sequences_page, evidence, verdicts, config)
    return _result(verdict, {"scanner_effect": None, "sequences": figures}, page, config, output)


def _sequences_page(
    evidence: Mapping[str, EffectEvidence], verdicts: Mapping[str, Verdict], config: Config
) -> Page:
    pages = {name: audit_page(one, verdicts[name]) for name, one in evidence.items()}
    page = Page("audit", ", ".join(verdicts), joint_verdict(verdicts), [], [], [], wording.settings(config))
    return with_sequences(page, pages)
