"""The checks that `fit` and `adopt` share with `audit`. They write no report, so they warn in the log."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.labels import unify_labels
from radharm.errors import InputError
from radharm.evidence.cohort.heldout import Corrected
from radharm.evidence.cohort.parameters import MIN_ROWS, role_values
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.finding import Finding
from radharm.evidence.patients.harms import by_each_batch, find_harms
from radharm.evidence.patients.sizes import differing_sizes, size_loss_in_adoption
from radharm.model import Model
from radharm.model.chain import Chain
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.plugin.fitting.batches import batch_labels
from radharm.plugin.fitting.rows import Rows
from radharm.report.findings import worded

log = logging.getLogger(__name__)


def warn_after_fit(model: Model, table: pd.DataFrame, config: Config) -> None:
    """Warn if the model evens out batches that are confounded with the outcome, or that differ in size."""
    for group in model.groups_in(table, config):
        chain, rows, own = model.chains.get(group.name), group.table, group.config
        if chain is None or chain.failure:
            continue
        cohorts = _by_each_batch(
            rows, own, role_values(own.correctors, Role.BATCH, Role.PREDICTORS, Role.EXPOSURE)
        )
        corrected = None
        if any(any(differing_sizes(cohort)) for cohort in cohorts):
            corrected = Corrected.from_table(chain.transform(rows), cohorts[0].features).values
        _warn(find_harms(cohorts, corrected), chain, group.name)


def warn_after_adoption(model: Model, table: pd.DataFrame, config: Config) -> None:
    """Warn if a batch that the model just adopted from the table goes with one outcome, or lost its size."""
    for name, chain, rows in model.rows_by_group(table):
        just_adopted = chain.adoptions and chain.adoptions[-1].parent == model.parent
        last_gained = chain.adoptions[-1].batches if just_adopted else []
        for step, gained in zip(chain.steps, last_gained, strict=False):
            variables = step.role_values(Role.BATCH)
            if not (gained and variables and len(rows)):
                continue
            labels, findings = batch_labels(rows, variables), []
            if labels.nunique() > 1 and (config.evaluate.target or config.evaluate.survival):
                # The rows of the fit are not at hand, so this compares the table's own batches.
                own = config.model_copy(update={"correctors": [], "features": chain.features})
                findings = find_harms(_by_each_batch(rows, own, variables), None)
            target = None if findings else config.evaluate.target
            for batch in gained:
                findings += _harms_in_batch(chain, batch, rows[(labels == batch).to_numpy()], target)
            _warn(findings, chain, name)


def _harms_in_batch(chain: Chain, batch: str, rows: pd.DataFrame, target: str | None) -> Iterator[Finding]:
    if target and target in rows:
        outcomes = unify_labels(Rows(rows).cells(target))
        values, counts = np.unique(outcomes[outcomes != ""], return_counts=True)
        if len(values) == 1 and counts[0] >= MIN_ROWS:
            numbers = {"batch": batch, "outcome": target, "value": values[0], "rows": int(counts[0])}
            yield Finding("one_outcome", "warning", numbers)
    if chain.typical_volumes and len(rows):
        medians = {name: median for name, (median, _) in chain.typical.items()} | chain.typical_volumes
        loss = size_loss_in_adoption(batch, rows, chain.transform(rows), medians)
        if loss:
            yield Finding("removes_size", "warning", loss)


def _by_each_batch(table: pd.DataFrame, config: Config, variables: Sequence[str | Bins]) -> list[Cohort]:
    """Group the rows by the variables and by each corrector's batch. Empty if they form no two batches."""
    if not variables:
        return []

    def grouped(**keys: Any) -> list[Cohort]:
        settings = config.evaluate.model_copy(update=keys)
        cohort = prepare_cohort(table, config.model_copy(update={"evaluate": settings}))
        return by_each_batch(cohort, config.correctors)

    batch = list({str(variable): variable for variable in variables}.values())
    try:
        return grouped(batch=batch)
    except InputError as error:
        if config.evaluate.target or config.evaluate.survival:
            log.warning("Not checked: whether batch and outcome are confounded. %s", error)
    with suppress(InputError):
        # Size can be checked without the outcome.
        return grouped(batch=batch, target=None, survival=None, subject=None, parameters=())
    return []


def _warn(findings: Sequence[Finding], chain: Chain, group: str) -> None:
    names = "+".join(step.name for step in chain.steps)
    for finding in findings:
        log.warning("%s%s", f"{group}: " if group else "", worded(finding, names))
