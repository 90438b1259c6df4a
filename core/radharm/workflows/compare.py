"""`radharm compare`: which correction, if any, removes the scanner and keeps the biology."""

from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from radharm.config import ConfigSource, load_config
from radharm.evaluation.candidates import find_candidates, find_models
from radharm.evaluation.heldout import correct
from radharm.evaluation.method import collect
from radharm.evaluation.ranking import Comparison
from radharm.evaluation.study import prepare
from radharm.evaluation.trial import run_trial
from radharm.parallel import run_tasks
from radharm.report.compare import compare_page, packages
from radharm.report.page import Result, summarize, write, write_text
from radharm.report.recommendation import compare_verdict, recommended_yaml
from radharm.tables import TableSource, load_table, naming


def compare(
    table: TableSource,
    config: ConfigSource = None,
    output: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Score no correction, the config's chain and every corrector that applies, and recommend one.

    With `output`, write report.html, summary.json and recommended.yaml into that folder. The splits run on
    `jobs` processes (default: every core) or on the Dask cluster at `scheduler`, with the same result.
    """
    config = load_config(config)
    loaded = load_table(table, config)
    with naming(table):
        study = prepare(loaded, config)
        # A mistake in the config's own chain is an error, and no reason to advise against harmonizing.
        if config.correctors and not ((found := study.confounding(study.batch)) and found["confounded"]):
            correct(study, study.config, np.ones(len(study.table), bool))
    candidates, untried = find_candidates(study)
    models = find_models(study)
    trial = partial(run_trial, study, candidates, models)
    trials = list(run_tasks(trial, range(config.evaluate.repeats), jobs, scheduler, "Comparing methods"))
    methods, failed = collect(study, candidates, trials)
    comparison = Comparison(study, models, methods, failed, untried)
    verdict = compare_verdict(comparison)
    summary = summarize("compare", verdict, comparison.summary(), packages(comparison))
    if output is not None:
        write(Path(output), compare_page(comparison, verdict), summary)
        write_text(Path(output) / "recommended.yaml", recommended_yaml(comparison))
    return Result(summary, str(verdict))
