"""A table's batch, what goes with it, and the corrector that follows from that."""

import glob
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from radharm.config import load_config
from radharm.data.columns import STATUS, features_if_any
from radharm.data.feature_names import volume_columns
from radharm.data.labels import label_texts
from radharm.data.parameters import may_describe_scan
from radharm.data.status import is_refused
from radharm.errors import InputError, listed
from radharm.evidence.cohort.parameters import (
    MIN_ROWS,
    distinct_by_name,
)
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics.association import Association, associate
from radharm.io.tables import naming
from radharm.model import Model
from radharm.planning.plan import Choice, Plan
from radharm.planning.tables import columns
from radharm.planning.tables.batches import (
    by_sequence,
    cohort_of,
    mixed_structures,
    roi_columns,
    scanner_columns,
    subject_column,
)
from radharm.planning.tables.columns import named_like
from radharm.planning.tables.files import Study, TableFile, gather
from radharm.plugin.fitting.batches import columns_of

# The shares of a column's variance that the batch explains if they go together, and if they are one thing.
_LINKED, _INSEPARABLE = 0.02, 0.8
_MOST_LABELS = 30
_MOST_DRAWN = 6
# The share of a covariate's cells that may be empty.
_MOST_EMPTY = 0.1


def plan_tables(files: Sequence[TableFile]) -> Plan:
    """Propose a config for `fit`, `apply` and `audit`."""
    study = gather(files)
    table, features = study.table, study.features
    subject = subject_column(table)
    scanners = scanner_columns(study)
    others = [name for name in columns.describing_columns(table, features) if name not in scanners]
    others = [name for name in others if table[name].nunique() > 1 and not may_describe_scan(name)]
    covariates = named_like(columns.COVARIATE, others)
    outcomes = [name for name in named_like(columns.OUTCOME, others) if name not in covariates]
    sizes = list(dict.fromkeys(volume_columns(features, table.columns).values()))
    found = [
        f"{listed(path.name for path in study.paths)}: {len(table)} rows",
        f"Features: {len(features)} ({listed(features, 3)})",
        f"Patient: {subject or 'no column found, so each row counts as one'}",
    ]
    kinds = {
        "Site or scanner": scanners,
        "Size": sizes,
        "Likely outcomes": outcomes,
        "Covariates": covariates,
    }
    found += [f"{kind}: {listed(names, 12) or 'none found'}" for kind, names in kinds.items()]
    choices = [*study.choices, *_feature_choices(study)]
    if not scanners:
        reason = (
            f"No correction: no column names two sites, scanners or protocols with {MIN_ROWS} rows each. "
            "If one does, call it `site`. Or give `plan` a table for each site, or one that lists "
            "the patients' scanners."
        )
        return Plan(found, [*choices, Choice(reason)], tables=study.paths)

    with naming(study.paths):
        whole = cohort_of(study, Plan(found, choices).config, subject, scanners)
    cohorts = by_sequence(study, whole, subject, scanners) or {"": whole}
    linked: dict[str, float] = {}
    for prefix, cohort in cohorts.items():
        effect = associate(cohort.values, cohort.batch.design, cohort.subjects)
        own = _linked_to_batch(cohort, [*outcomes, *covariates, *sizes])
        found += _differences(cohort, effect, own, scanners)
        linked |= own
        if effect.affected:
            kept = [name for name in covariates if own.get(name, 1) < _INSEPARABLE]
            choices.append(_correction(cohort, kept, prefix))
        else:
            reason = f"no feature differs between the batches of {cohort.batch.name}"
            choices.append(Choice(f"No correction: {reason}, so it would only add error."))

    lost: dict[str, str] = {}
    if "correctors" in (config := Plan(found, choices).config):
        try:
            lost = _lost(whole.table, config, subject)
        except InputError as error:
            choices = [choice for choice in choices if choice.key != "correctors"]
            choices.append(Choice(f"No correction: `adaptive` cannot be fitted. {error}"))
    choices += _evaluation(whole, outcomes, linked, has_one_batch="" in cohorts)
    batches = [cohort.batch for cohort in cohorts.values()]
    shown = distinct_by_name([*batches, *whole.parameters])[:_MOST_DRAWN]
    counts = {one.name: dict(zip(one.levels, one.sizes.tolist(), strict=True)) for one in shown}
    return Plan(found, choices, lost, tables=study.paths, counts=counts)


def _differences(
    cohort: Cohort, effect: Association, linked: dict[str, float], scanners: Sequence[str]
) -> Iterator[str]:
    """Say how far the batches differ in their features, their patients and their other parameters."""
    batch = cohort.batch
    yield (
        f"{effect.affected} of {len(cohort.features)} features differ between the {len(batch.levels)} "
        f"batches of {batch.name}, which explain {max(effect.mean_share, 0):.0%} of the variance on average, "
        "their patients' differences included."
    )
    for what, shares in (("Patients' data", linked), ("Scan parameters", _linked_to_batch(cohort, scanners))):
        if shares or what == "Patients' data":
            text = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items()) or "none found"
            yield f"{what} confounded with the batch, and the share that it explains: {text}"


def _feature_choices(study: Study) -> Iterator[Choice]:
    table = study.table
    if features_if_any(table.columns) != study.features:
        patterns = columns.patterns_for(study.features, table.columns)
        reason = (
            f"Take {listed(patterns, 8)} as the features. Check that these are all measured in the images."
        )
        yield Choice(reason, "features", patterns)
    rest = columns.describing_columns(table, study.features)
    if numbers := [name for name in rest if table[name].dtype.kind in "fiu"]:
        reason = f"Leave the other columns of numbers as they are: {listed(numbers, 5)}."
        yield Choice(reason, "exclude", list(map(glob.escape, numbers)))


def _linked_to_batch(cohort: Cohort, names: Sequence[str]) -> dict[str, float]:
    """Give the share of each column's variance that the batch explains, where that is beyond chance."""
    linked = {}
    for name in dict.fromkeys(names):
        if name not in cohort.table or name in columns_of(cohort.batch.variables):
            continue
        cells = cohort.table[name]
        if columns.holds_numbers(cells):
            values = pd.to_numeric(cells, errors="coerce").rank().to_frame()
        elif 1 < cells.nunique() <= _MOST_LABELS:
            values = pd.get_dummies(cells, dtype=float).where(cells.notna(), axis=0)
        else:
            continue
        link = associate(values.to_numpy(dtype=float), cohort.batch.design, cohort.subjects)
        if link.affected and link.mean_share >= _LINKED:
            linked[name] = link.mean_share
    return dict(sorted(linked.items(), key=lambda item: -round(item[1], 6)))


def _batch(cohort: Cohort) -> list[Any]:
    return [one if isinstance(one, str) else dict(one) for one in cohort.batch.variables]


def _correction(cohort: Cohort, covariates: list[str], prefix: str) -> Choice:
    table, subject = cohort.table, cohort.subject_column
    step: dict[str, Any] = {"use": "adaptive", "batch": _batch(cohort)}
    reason = f"Remove the differences between the batches of {cohort.batch.name}."
    if complete := [name for name in covariates if table[name].isna().mean() <= _MOST_EMPTY]:
        step["covariates"] = complete
        kinds = named_like("ethnicity|race|histology|smoking", complete)
        numeric = [name for name in kinds if table[name].dtype.kind in "fiu"]
        if codes := [name for name in numeric if 2 < table[name].nunique() < 10]:
            step["categorical"] = codes
        reason += f" Keep what follows from {listed(complete, 12)}, in which their patients differ."
    if gappy := [name for name in covariates if name not in complete]:
        reason += f" They differ in {listed(gappy, 12)} too, but too many of those cells are empty."
    if subject and len(set(cohort.subjects)) < len(table):
        step["subject"] = list(dict.fromkeys([subject, *roi_columns(table)]))
        reason += " A patient has several rows, which are compared with each other."
    if prefix:
        step["features"] = f"{glob.escape(prefix)}*"
    if mixed := mixed_structures(cohort):
        reason = (
            f"No correction: the rows are of unlike structures, by {mixed}, and one correction for all would "
            "distort each. Give `plan` a table with the rows of one."
        )
        return Choice(reason)
    return Choice(f"{reason} `radharm compare` tries the other methods.", "correctors", [step])


def _lost(table: pd.DataFrame, config: dict[str, Any], subject: str | None) -> dict[str, str]:
    """Fit the proposal, and name the patients none of whose rows it corrects."""
    joined = {key: value for key, value in config.items() if key != "join"}
    statuses = Model.fit(table, load_config(joined)).apply(table)[STATUS]
    ids = label_texts(table[subject]) if subject else [""] * len(table)
    names = [name or f"row {row}" for row, name in enumerate(ids, start=1)]
    corrected = {name for name, status in zip(names, statuses, strict=True) if not is_refused(status)}
    return {name: status for name, status in zip(names, statuses, strict=True) if name not in corrected}


def _evaluation(
    cohort: Cohort, outcomes: list[str], linked: dict[str, float], has_one_batch: bool
) -> Iterator[Choice]:
    settings = {
        **({"batch": _batch(cohort)} if has_one_batch else {}),
        **({"subject": cohort.subject_column} if cohort.subject_column else {}),
    }
    yield Choice("Let `audit` and `compare` measure how much of the batch is left.", "evaluate", settings)
    counts = cohort.table[outcomes].nunique()
    times = [name for name in named_like(columns.SURVIVAL_TIME, outcomes) if counts[name] > 2]
    events = [name for name in named_like(columns.EVENT, outcomes) if counts[name] == 2]
    if outcomes:
        offer = (
            {"survival": {"time": times[0], "event": events[0]}}
            if times and events
            else {"target": outcomes[0]}
        )
        reason = "No outcome is used. Name yours under `evaluate`, and the reports check that it is kept."
        yield Choice(reason, "evaluate", offer, active=False)
    if confounded := [name for name in outcomes if name in linked]:
        yield Choice(
            f"Take care: the batches differ in {listed(confounded, 12)}. If that is your outcome, a "
            "correction removes a part of it with the scanner. Name it, and run `radharm compare` first."
        )
