"""What a chain does to the patients: what it takes from them, and how far it moves their features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pandas as pd

from radharm.evidence.cohort.parameters import combine_variables, distinct_by_name, read_parameter
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.finding import Finding
from radharm.evidence.patients.case_mix import OutcomeShift, outcome_shift
from radharm.evidence.patients.sizes import size_is_the_patients, size_loss, size_unknown, sizes_apart
from radharm.options.roles import Role
from radharm.plugin.fitting.batches import columns_of
from radharm.plugin.step import Step


def by_each_batch(cohort: Cohort, steps: Sequence[Step]) -> list[Cohort]:
    """Give the cohort, and then the same with each other grouping that a step evens out as its batch."""
    batches = []
    for step in steps:
        labels, quantities = step.role_values(Role.BATCH), step.role_values(Role.PREDICTORS, Role.EXPOSURE)
        if not set(columns_of([*labels, *quantities])) <= set(cohort.table.columns):
            continue
        # A combination's groups may be too small to show what one of its columns does.
        for variables in filter(None, [labels, *([variable] for variable in labels)]):
            batches.append(combine_variables(cohort.table, variables, cohort.real))
        batches += [read_parameter(cohort.table, variable, cohort.real) for variable in quantities]
    others = [one for one in distinct_by_name(batches) if one.varies and not one.splits_like(cohort.batch)]
    return [cohort, *(replace(cohort, batch=batch) for batch in others)]


def confounded_batches(cohorts: Sequence[Cohort]) -> Iterator[Finding]:
    """Find the batches that coincide with the outcome, the one of fewest columns first."""
    for cohort in sorted(cohorts, key=lambda cohort: len(cohort.batch.variables)):
        confounding = cohort.confounding(cohort.batch)
        if confounding and confounding["confounded"]:
            names = {"batch": cohort.batch.name, "outcome": list(cohort.outcome_columns)}
            yield Finding("confounded", "do_not_use", {**names, **confounding})


def find_harms(cohorts: Sequence[Cohort], corrected: np.ndarray | None) -> list[Finding]:
    """Check the result of `by_each_batch` for confounding and, given the chain's output, for size removed."""
    harms = [*confounded_batches(cohorts)][:1]
    if corrected is not None and cohorts and size_is_the_patients(cohorts[0].config.correctors):
        losses = [loss for cohort in cohorts if (loss := size_loss(cohort, corrected))]
        if losses:
            harms.append(Finding("removes_size", "warning", max(losses, key=lambda loss: loss["removed_sd"])))
        elif unknown := next(filter(None, (size_unknown(cohort, corrected) for cohort in cohorts)), None):
            harms.append(Finding("size_unknown", "warning", unknown))
    return harms


def find_limits(cohort: Cohort) -> list[Finding]:
    """Find what the rows cannot show, whatever the chain."""
    apart = sizes_apart(cohort) if size_is_the_patients(cohort.config.correctors) else None
    return [Finding("sizes_apart", "warning", {"batch": cohort.batch.name, **apart})] if apart else []


def largest_shift(cohorts: Sequence[Cohort], corrected: np.ndarray) -> OutcomeShift | None:
    """Give the first cohort's outcome shift, unless that of another is established and larger."""
    first, *others = (outcome_shift(cohort, corrected) for cohort in cohorts)
    shifts = [shift for shift in others if shift and shift.too_large and shift.established]
    return max(filter(None, [first, *shifts]), key=lambda shift: shift.size, default=None)


# In SDs. A smaller move is rounding error.
_STILL = 1e-6


class Movement(TypedDict):
    """How many of the features were moved, and the median of their root mean square moves, in SDs."""

    features: int
    moved: int
    typical_sd: float


def movement(raw: np.ndarray, corrected: np.ndarray, batch: np.ndarray) -> Movement:
    """Measure the moves in SDs of the raw features within batches. A change of units is no move."""
    known = np.isfinite(raw) & np.isfinite(corrected) & (batch >= 0)[:, None]
    before, after = (pd.DataFrame(np.where(known, values, np.nan)) for values in (raw, corrected))
    spread = _within_sd(before, batch)
    varies = before.max() > before.min()
    # A correction keeps the middle of a feature within its range, unless it also changes the units.
    if (~after.median().between(before.min(), before.max()))[varies].mean() > 0.5:
        after = before.mean() + (after - after.mean()) * spread / _within_sd(after, batch)
    moves = ((after - before) ** 2).mean() ** 0.5 / spread.where(spread > _STILL * before.std(), before.std())
    moves = moves[varies & (moves > _STILL)]
    typical = float(moves.median()) if len(moves) else 0.0
    return Movement(features=raw.shape[1], moved=len(moves), typical_sd=typical)


def _within_sd(values: pd.DataFrame, batch: np.ndarray) -> pd.Series:
    return (values - values.groupby(batch).transform("mean")).std()
