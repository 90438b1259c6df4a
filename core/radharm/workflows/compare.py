"""`radharm compare`: which correction, if any, removes the scanner and keeps the biology."""

import math
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.parameters import acquisition_columns, corrected_variables
from radharm.evidence.cohort.preparation import prepare_cohort, with_named_parameters
from radharm.evidence.scoring.candidates import find_candidates, find_models
from radharm.evidence.scoring.left_out_site import choose_sites
from radharm.evidence.scoring.method import collect_methods, fit_on_all_rows
from radharm.evidence.scoring.ranking import Comparison
from radharm.evidence.scoring.site_scoring import collect_sites, score_site
from radharm.evidence.scoring.split import score_split
from radharm.evidence.sequences import table_to_compare
from radharm.io.tables import Tables, naming
from radharm.report.compare.page import compare_page, packages
from radharm.report.compare.recommendation import compare_verdict, recommended_yaml
from radharm.report.findings import why_it_lost
from radharm.report.page import Result, summarize
from radharm.report.writing import write_report, write_text
from radharm.runtime.parallel import run_tasks
from radharm.workflows.opening import table_to_evaluate


def compare(
    table: Tables,
    config: ConfigSource = None,
    output: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Score no correction, the config's chain and every corrector that applies, and recommend one.

    Beside the shared fields that `audit` describes, summary.json has:

    - `recommended`, `reason`: `none` or the chain's name, such as `adaptive` or `exposure+adaptive`; and
      `helps`, `confounded`, `shifts_outcome`, `no_scanner_effect`, `costs_signal`, `miscalibrates`,
      `removes_size`, `no_method_helps` or `not_compared`. Take the chain's options from `recommended.yaml`.
    - `methods`: By label (`recommended_method` is the chosen one): `correctors`, `objections`, `findings`,
      `moved_sd`, `lost_because`, `not_corrected`, `scanner_auc`, `scanner_auc_change`, `variance_share`,
      `order_kept`, `outcome`, `outcome_neutral`, `outcome_change` (of the score that `outcome_change_of`
      names), `outcome_shift`, `outcome_by_model`, `transfer`, `time_dependent_auc`, `log_rank_p`.
    - `split`: `subject` or `batch`. With `batch`, each method also has `site_shift`, `forecast_error`,
      `error_of_mean`, and each site's figures under `sites`.
    - `failed`, `not_tried`: Why each other method has no score.

    With `split: batch`, `forecast_error` is the Brier score for a class, the mean absolute error for a
    number, and for survival the Brier score at the median event time, weighted for censoring.
    `error_of_mean` compares the mean prediction with the observed share, the observed mean, or
    Kaplan-Meier's risk by that time. `site_shift` is how far a site's feature means lie from those of the
    other sites, in SDs.

    Args:
        table: Raw features, as a path or a DataFrame, or several in a list or in a dict by name.
        config: A config, as a path, a dict or a `Config`. Its `evaluate` section names the batch, the subject
            and the outcome. With `split: batch`, each batch in turn is left out, adopted and scored.
        output: A folder for report.html, summary.json, recommended.yaml, feature_effects.csv and the
            figures. By default nothing is written.
        jobs: The number of processes; by default, one for each core. The result does not depend on it.
        scheduler: The address of a Dask scheduler, to run the splits on a cluster.

    Returns:
        A result with `verdict`, the advice as text, and `summary`, the content of summary.json.

    Raises:
        InputError: The table has fewer than two batches or five subjects, or the config's correctors cannot
            be fitted on it.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> config = {"evaluate": {"batch": "acq_kernel", "methods": ["combat"], "repeats": 3}}
        >>> result = radharm.compare(example_table(), config, jobs=1)
        >>> list(result.summary["methods"])
        ['none', 'combat']
    """
    config = load_config(config)
    loaded = table_to_evaluate(table, config, output)
    with naming(table):
        part, part_config = table_to_compare(loaded, config)
        cohort = prepare_cohort(part, _with_possible_batches(part, part_config))
        if config.correctors and not cohort.is_confounded:
            # Fit once, so that a mistake in the user's chain raises an error instead of counting against it.
            correct(cohort, cohort.config, cohort.all_rows)
    candidates, untried = find_candidates(cohort)
    models = find_models(cohort)
    run_each = partial(run_tasks, jobs=jobs, scheduler=scheduler, join_in=True)
    fit_each = partial(run_each, partial(fit_on_all_rows, cohort), description="Fitting on all rows")
    if config.evaluate.split == "batch":
        with naming(table):
            sites = choose_sites(cohort)
        draws = max(2, math.ceil(config.evaluate.repeats / len(sites)))
        score_at = partial(score_site, cohort, candidates, models, draws)
        at_sites = list(run_each(score_at, sites, description="Leaving out each site"))
        methods, failed = collect_sites(candidates, list(fit_each(candidates)), sites, at_sites)
    else:
        score = partial(score_split, cohort, candidates, models)
        splits = list(run_each(score, range(config.evaluate.repeats), description="Comparing methods"))
        methods, failed = collect_methods(candidates, list(fit_each(candidates)), splits)
    comparison = Comparison(cohort, models, methods, failed, untried)
    verdict = compare_verdict(comparison)
    summary = summarize("compare", verdict, comparison.summary(why_it_lost), packages(comparison))
    if output is not None:
        write_report(Path(output), compare_page(comparison, verdict, 1 if scheduler else jobs), summary)
        write_text(Path(output) / "recommended.yaml", recommended_yaml(comparison, Path(output)))
    return Result(summary, str(verdict), partial(compare_page, comparison, verdict, 1))


def _with_possible_batches(table: pd.DataFrame, config: Config) -> Config:
    """Where nothing else gives a batch, let it be a column such as `site` or `source_table`."""
    settings = config.evaluate
    if (
        settings.batch
        or settings.parameters
        or corrected_variables(config.correctors)
        or acquisition_columns(table)
    ):
        return config
    return with_named_parameters(table, config)
