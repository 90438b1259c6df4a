"""Measuring a run for each sequence or modality, since one's batches say nothing of another's features."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from radharm.config import Config
from radharm.data.columns import STATUS
from radharm.errors import InputError, RadharmError, listed
from radharm.evidence.audit import EffectEvidence
from radharm.evidence.cohort.parameters import corrected_variables
from radharm.model import Model
from radharm.model.groups import WHOLE, split_table
from radharm.plugin.fitting.batches import columns_of

Table: TypeAlias = pd.DataFrame | None
# Takes the raw, matched and harmonized tables, the model and the config.
Measure = Callable[[pd.DataFrame, Table, Table, Model | None, Config], EffectEvidence]


@dataclass(frozen=True)
class SequenceEvidence:
    """What a run did to one sequence or modality.

    Attributes:
        rows: How many rows hold it.
        model: The model that corrected it, if any.
        statuses: The number of those rows with each status.
        scanner_effect: The effect before and after the model; None if it could not be measured.
        why_not_measured: The reason for that.
    """

    rows: int
    model: Model | None
    statuses: Counter[str]
    scanner_effect: EffectEvidence | None
    why_not_measured: str = ""

    def summary(self) -> dict[str, Any]:
        """Return the figures as fields of summary.json."""
        summary = {"rows": self.rows, "status": self.statuses, "scanner_effect": None}
        if self.scanner_effect:
            summary |= self.scanner_effect.summary()
        return summary


def evaluate_sequences(
    raw: pd.DataFrame,
    matched: Table,
    harmonized: Table,
    model: Model | None,
    config: Config,
    measure: Measure,
) -> dict[str, SequenceEvidence]:
    """Measure each sequence with `measure`. Empty if the table is to be measured as a whole."""
    groups = model.groups_in(raw, config) if model else split_table(raw, config)
    if groups[0].name == WHOLE:
        return {}
    evidence = {}
    for group in groups:
        own_model = model.of_group(group.name) if model else None
        own_matched = None if matched is None else group.within(matched)
        own_harmonized = None if harmonized is None else group.within(harmonized)
        statuses: Counter[str] = Counter()
        if own_harmonized is not None and group.status_column in own_harmonized:
            statuses.update(own_harmonized[STATUS].astype(str))
        effect, why_not = None, ""
        try:
            effect = measure(group.table, own_matched, own_harmonized, own_model, group.config)
        except RadharmError as error:
            why_not = str(error)
        evidence[group.name] = SequenceEvidence(len(group.table), own_model, statuses, effect, why_not)
    return evidence


def table_to_compare(table: pd.DataFrame, config: Config) -> tuple[pd.DataFrame, Config]:
    """Give the table and config on which methods can be ranked, which takes one batch for all features.

    Raises:
        InputError: The table has several modalities or sequences, each with batches of its own.
    """
    groups = split_table(table, config)
    first, names = groups[0], listed([group.name for group in groups])
    if first.layout.column:
        raise InputError(
            f"The table has rows of {names}, and a method that suits one may not suit another. "
            f"Compare on the rows of one `{first.layout.column}` at a time."
        )
    batch = columns_of(config.evaluate.batch or corrected_variables(config.correctors))
    if batch and set(batch) <= set(table.columns):
        return table, config
    if len(groups) > 1:
        raise InputError(
            f"Each of {names} has batches of its own. Compare one at a time, with "
            f'`features: "{first.name}_*"` in the config, or name one column for all in `evaluate.batch`.'
        )
    return first.table, first.config
