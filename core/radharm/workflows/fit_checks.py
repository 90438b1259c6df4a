"""The checks that `fit` and `adopt` share with `audit`. They write no report, so they warn in the log."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import scipy

from radharm.config import Config
from radharm.errors import InputError
from radharm.evidence.cohort.heldout import Corrected
from radharm.evidence.cohort.parameters import MIN_ROWS
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.finding import Finding
from radharm.evidence.patients.harms import by_each_batch, find_harms
from radharm.evidence.patients.sizes import size_is_at_stake, size_is_the_patients, size_loss_in_adoption
from radharm.model import Model
from radharm.model.chain import Chain
from radharm.model.model import titled
from radharm.model.scope.training_rows import count_outcomes
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.plugin.fitting.batches import batch_labels
from radharm.plugin.step import values_in_steps
from radharm.report.findings import worded

log = logging.getLogger(__name__)

# A new batch is confounded if an outcome's share exceeds the fit's by this much.
_OTHER_MIX = 0.4
# The share that counts instead, for a model that does not know the fit's.
_NEARLY_ALL = 0.95


def warn_after_fit(model: Model, table: pd.DataFrame, config: Config) -> None:
    """Warn if the model evens out batches that are confounded with the outcome, or that differ in size."""
    for group in model.groups_in(table, config):
        chain, rows, own = model.chains.get(group.name), group.table, group.config
        if chain is None or chain.failure:
            continue
        cohorts = _by_each_batch(
            rows, own, values_in_steps(own.correctors, Role.BATCH, Role.PREDICTORS, Role.EXPOSURE)
        )
        corrected = None
        if any(map(size_is_at_stake, cohorts)):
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
            confounded = bool(findings)
            # `false` is a choice only where it is not the corrector's default.
            declined = (
                getattr(step, "keep_size", None) is False and getattr(type(step), "keep_size", False) is None
            )
            for batch in gained:
                members = rows[(labels == batch).to_numpy()]
                if not confounded:
                    findings += _skewed_outcome(chain, batch, members, config.evaluate.target)
                if size_is_the_patients(config.correctors) and not declined:
                    findings += _size_removed(chain, batch, members)
            _warn(findings, chain, name)


def _skewed_outcome(chain: Chain, batch: str, rows: pd.DataFrame, target: str | None) -> Iterator[Finding]:
    """Find an outcome that nearly all rows of a new batch have, or far more of them than in the fit."""
    target = target or next(iter(chain.outcomes), None)
    if target is None or target not in rows:
        return
    fit = chain.outcomes.get(target)
    counts = count_outcomes(rows, target, fit["cut"] if fit else None)
    total = sum(counts.values())
    for value, count in counts.items() if total >= MIN_ROWS else ():
        skewed, fit_share = count >= _NEARLY_ALL * total, None
        if fit:
            fit_count = fit["counts"].get(value, fit["counts"].get("", 0))  # Rare classes have no name.
            fit_total = sum(fit["counts"].values())
            fit_share = fit_count / fit_total
            both = [[count, total - count], [fit_count, fit_total - fit_count]]
            skewed = count / total - fit_share >= _OTHER_MIX and scipy.stats.fisher_exact(both).pvalue < 0.01
        if skewed:
            numbers = {"value": value, "count": count, "rows": total, "fit_share": fit_share}
            yield Finding("one_outcome", "warning", {"batch": batch, "outcome": target, **numbers})


def _size_removed(chain: Chain, batch: str, rows: pd.DataFrame) -> Iterator[Finding]:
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
        log.warning("%s%s", titled(group, ":"), worded(finding, names))
