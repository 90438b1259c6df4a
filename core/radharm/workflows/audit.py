"""`radharm audit`: how much scanner is in a table, before and after a chain."""

from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from radharm.config import ConfigSource, load_config
from radharm.evaluation.association import associate
from radharm.evaluation.case_mix import outcome_shift
from radharm.evaluation.findings import Findings
from radharm.evaluation.heldout import correct
from radharm.evaluation.repeats import assess_repeats
from radharm.evaluation.scanner import measure
from radharm.evaluation.structure import cluster, sample
from radharm.evaluation.study import prepare
from radharm.report.audit import audit_page, audit_verdict
from radharm.report.page import Result, summarize, write
from radharm.tables import TableSource, load_table, naming

_MOST_CLASSIFIED = 4


def audit(
    table: TableSource, config: ConfigSource = None, output: str | PathLike[str] | None = None
) -> Result:
    """Measure each scan parameter's mark on the features, before and after the config's correctors.

    With `output`, write report.html and summary.json into that folder.
    """
    config = load_config(config)
    loaded = load_table(table, config)
    with naming(table):
        study = prepare(loaded, config)
        chain = partial(correct, study, study.config) if config.correctors else None
        stages = {"before": study.values}
        if chain:
            stages["after"] = chain(np.ones(len(study.table), bool)).values

    strongest = sorted(
        study.parameters, key=lambda each: -associate(study.values, each.design, study.subjects).affected
    )
    leading = list({each.name: each for each in (study.batch, *study.named, *strongest)}.values())
    measurement = measure(study, leading[: max(_MOST_CLASSIFIED, len(study.named) + 1)], chain)
    repeats = {each.name: assess_repeats(study, each, measurement.values) for each in study.parameters}
    chosen = sample(study, stages)
    findings = Findings(
        study,
        measurement,
        repeats={name: found for name, found in repeats.items() if found},
        sample=chosen,
        clusters=cluster(study, chosen) if chosen else None,
        corrected=bool(chain),
        shift=outcome_shift(study, stages["after"]) if chain else None,
    )
    verdict = audit_verdict(findings)
    summary = summarize("audit", verdict, findings.summary())
    if output is not None:
        write(Path(output), audit_page(findings, verdict), summary)
    return Result(summary, str(verdict))
