"""The scanners and scan parameters that a fit saw, and marks for rows that were scanned otherwise.

A batch is often one column, such as the kernel. A correction learned for it says nothing of another scanner.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import STATUS
from radharm.data.labels import SEPARATOR, cell_in_status, label_key, label_keys
from radharm.data.modality import find_modality
from radharm.data.parameters import Kind, ScanParameter, find_parameter, without_sequence
from radharm.data.status import Cause
from radharm.options.batch import Bins
from radharm.plugin.fitting.batches import combined_labels
from radharm.plugin.fitting.blurring import FEWEST_ROWS
from radharm.plugin.fitting.rows import Rows, with_notes

# For each column, `labels`, or `numbers` and the `factor` within which another number counts as seen.
# Where batches differ in the column, `batch` names their columns and `by_batch` has what each of them saw.
Protocols = dict[str, dict[str, Any]]

_TRUTH = {"true": "1", "false": "0"}
_STEPS_IN_A_FACTOR = 3


def _modality_key(label: str) -> str:
    modality = find_modality(label)
    return label_key(modality.name if modality else label)


# It is no `acq_*` column, but it is compared like one.
_MODALITY = ScanParameter("modality", "modality", Kind.SETTING, key=_modality_key)


def learn_protocols(
    table: pd.DataFrame, skipped: Collection[str], batch: Sequence[str | Bins] = ()
) -> Protocols:
    """Note the training rows' scan parameters but for those `skipped`, overall and for each `batch`."""
    rows = Rows(table)
    protocols: Protocols = {}
    for column in table.columns.tolist():
        if isinstance(column, str) and column not in skipped:
            seen = _values_seen(rows, column)
            if seen:
                protocols[column] = seen
    if not batch:
        return protocols

    batches = _rows_by_batch(rows, batch)
    for column, seen in protocols.items():
        if column in batch or _is_version(column):
            continue
        by_batch = {}
        for key, members in batches.items():
            seen_in_batch = _values_seen(members, column)
            if seen_in_batch and seen_in_batch != seen:
                by_batch[key] = seen_in_batch
        if by_batch:
            seen.update(batch=list(batch), by_batch=by_batch)
    return protocols


def merged_protocols(first: Protocols, second: Protocols) -> Protocols:
    """What either of two sets of rows saw, whatever their batch."""
    merged: Protocols = {}
    for column in {**first, **second}:
        both = [protocols[column] for protocols in (first, second) if column in protocols]
        if "labels" in both[0]:
            merged[column] = {"labels": sorted({*both[0]["labels"], *both[-1]["labels"]})}
        else:
            numbers = sorted({*both[0]["numbers"], *both[-1]["numbers"]})
            merged[column] = {"numbers": numbers, "factor": both[0]["factor"]}
    return merged


def _values_seen(rows: Rows, column: str) -> dict[str, Any]:
    """A column's labels or numbers. Empty if it holds none, or no scan parameter that is compared."""
    parameter = _parameter(column)
    if parameter and parameter.is_label:
        labels = {_comparable(column, label) for label in set(rows.labels(column))} - {""}
        if labels:
            return {"labels": sorted(labels)}
    elif parameter and parameter.factor:
        numbers = _settings(rows.numbers(column), parameter.factor, parameter.kind is Kind.PER_SCAN)
        if numbers:
            return {"numbers": numbers, "factor": parameter.factor}
    return {}


def _settings(numbers: np.ndarray, factor: float, per_scan: bool) -> list[float]:
    """The distinct positive numbers. One that may be a patient's own moves to a grid finer than `factor`."""
    distinct, counts = np.unique(numbers[numbers > 0], return_counts=True)
    step = np.log(factor) / _STEPS_IN_A_FACTOR
    on_grid = np.exp(np.round(np.log(distinct) / step) * step)
    kept = np.where(per_scan & (counts < FEWEST_ROWS), on_grid, distinct)
    return sorted({float(f"{number:.3g}") for number in kept})


def _rows_by_batch(rows: Rows, batch: Sequence[str | Bins]) -> dict[str, Rows]:
    columns = []
    for variable in batch:
        labels = rows.labels(variable) if isinstance(variable, str) else combined_labels(rows, [variable])
        columns.append(label_keys(labels))
    keys = np.array([SEPARATOR.join(parts) for parts in zip(*columns, strict=True)], dtype=object)
    return {key: rows.where(keys == key) for key in sorted(set(keys))}


def mark_unseen_protocols(table: pd.DataFrame, protocols: Protocols) -> pd.DataFrame:
    """Mark as extrapolated the rows with a scanner or parameter unlike any of their batch in the fit."""
    if not protocols:
        return table
    rows = Rows(table, own_status=False)
    before = rows.status
    for column, seen in protocols.items():
        if column not in rows or _is_version(column):
            continue
        unseen = _mark_unseen(rows, column, seen, "in the fit")
        if "by_batch" in seen:
            for key, members in _rows_by_batch(rows.where(~unseen), seen["batch"]).items():
                if key in seen["by_batch"]:
                    _mark_unseen(members, column, seen["by_batch"][key], "in this batch in the fit")
    if (rows.status == before).all():
        return table
    return table.assign(**{STATUS: rows.status})


def _mark_unseen(rows: Rows, column: str, seen: dict[str, Any], where: str) -> np.ndarray:
    """Mark the rows whose value is unlike those in `seen`, and say which they are."""
    if "labels" in seen:
        labels = rows.labels(column)
        unknown = [label for label in set(labels) - {""} if _comparable(column, label) not in seen["labels"]]
        unseen = np.isin(labels, unknown)
        cells = [cell_in_status(column, label) for label in labels[unseen]]
    else:
        numbers, known = rows.numbers(column), np.array(seen["numbers"])
        first_near = np.searchsorted(known, numbers / seen["factor"])
        last_near = np.searchsorted(known, numbers * seen["factor"], side="right")
        unseen = (first_near == last_near) & (numbers > 0)
        cells = [f"{column} {number:g}" for number in numbers[unseen]]
    rows.mark(unseen, [f"{cell} {Cause.UNSEEN} {where}" for cell in cells])
    return unseen


def note_unseen_versions(table: pd.DataFrame, seen_by_model: Iterable[Protocols]) -> pd.DataFrame:
    """Add a note to each row from a software version that the model has not seen. Its status stays."""
    known: dict[str, set[str]] = {}
    for protocols in seen_by_model:
        for column in filter(_is_version, protocols):
            known.setdefault(without_sequence(column), set()).update(protocols[column]["labels"])
    for column in table.columns.tolist() if known else ():
        versions = known.get(without_sequence(str(column)))
        if not versions:
            continue
        labels = Rows(table).labels(column)
        unseen = np.flatnonzero(~np.isin(label_keys(labels), [*versions, ""]))
        notes = {row: f"{cell_in_status(column, labels[row])} is new to the model" for row in unseen}
        table = with_notes(table, notes)
    return table


def _parameter(column: str) -> ScanParameter | None:
    return _MODALITY if column.strip().casefold() == _MODALITY.column else find_parameter(column)


def _is_version(column: str) -> bool:
    parameter = _parameter(column)
    return parameter is not None and parameter.kind is Kind.VERSION


def _comparable(column: str, label: str) -> str:
    parameter = _parameter(column)
    key = parameter.key(label) if parameter else label_key(label)
    return _TRUTH.get(key, key)
