"""The scanners and scan parameters that a fit saw, and marks for rows that were scanned otherwise.

A batch is often one column, such as the kernel. A correction learned for it says nothing of another scanner.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import STATUS
from radharm.data.labels import SEPARATOR, cell_in_status, label_key, label_keys, maker
from radharm.data.modality import find_modality
from radharm.data.status import Cause
from radharm.options.batch import Bins
from radharm.plugin.fitting.batches import combined_labels
from radharm.plugin.fitting.rows import Rows

# For each column, `labels`, or `numbers` and the `factor` within which another number counts as seen.
# Where batches differ in the column, `batch` names their columns and `by_batch` has what each of them saw.
Protocols = dict[str, dict[str, Any]]

# Names are radharm's own, DICOM's keywords and plain words, in lower case and without punctuation.
_MANUFACTURER = re.compile("manufacturer|vendor")
_LABEL = re.compile(
    "(manufacturer|scanner)model(name)?|scanner|modality|(convolution)?kernel|acq(model|iterative|contrast)"
)
# For each numeric parameter, the factor within which a value counts as one that the fit saw.
_FACTORS = {
    "kvp?": 1.05,
    "(magnetic)?fieldstrengtht?": 1.1,
    "(slice)?thickness(mm)?": 1.22,
    "acqt[er]ms|echotime|repetitiontime|flipangle(deg)?": 1.3,
    "pixelspacing(mm)?": 1.5,
    "exposuremas|mas": 2.0,
}
_TRUTH = {"true": "1", "false": "0"}


def learn_protocols(
    table: pd.DataFrame, skipped: Collection[str], batch: Sequence[str | Bins] = ()
) -> Protocols:
    """Note the scanners and main scan parameters of the training rows.

    Args:
        table: The rows that the fit corrected.
        skipped: The features, and the columns whose range a corrector checks itself.
        batch: The columns, binned or not, whose labels make a batch.

    Returns:
        Plain data for the model file.

    Example:
        >>> learn_protocols(pd.DataFrame({"acq_kvp": [120]}), [])
        {'acq_kvp': {'numbers': [120.0], 'factor': 1.05}}
    """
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
        if column in batch:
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
    """A column's labels or numbers. Empty if it holds none, or is no main scan parameter."""
    if _is_named(column, _MANUFACTURER) or _is_named(column, _LABEL):
        labels = {_comparable(column, label) for label in set(rows.labels(column))} - {""}
        if labels:
            return {"labels": sorted(labels)}
    for name, factor in _FACTORS.items():
        if _is_named(column, name):
            numbers = {float(f"{number:.3g}") for number in np.unique(rows.numbers(column)) if number > 0}
            if numbers:
                return {"numbers": sorted(numbers), "factor": factor}
    return {}


def _rows_by_batch(rows: Rows, batch: Sequence[str | Bins]) -> dict[str, Rows]:
    columns = []
    for variable in batch:
        labels = rows.labels(variable) if isinstance(variable, str) else combined_labels(rows, [variable])
        columns.append(label_keys(labels))
    keys = np.array([SEPARATOR.join(parts) for parts in zip(*columns, strict=True)], dtype=object)
    return {key: rows.where(keys == key) for key in sorted(set(keys))}


def mark_unseen_protocols(table: pd.DataFrame, protocols: Protocols) -> pd.DataFrame:
    """Mark as extrapolated the rows with a scanner or parameter unlike any of their batch in the fit.

    Args:
        table: Harmonized rows with their `status`. An absent column or an empty cell is not marked.
        protocols: What `learn_protocols` gave.

    Returns:
        The table, with the reasons added to its statuses.
    """
    if not protocols:
        return table
    rows = Rows(table, own_status=False)
    before = rows.status
    for column, seen in protocols.items():
        if column not in rows:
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


def _is_named(column: str, pattern: str | re.Pattern[str]) -> bool:
    """Whether the name fits with or without `acq_`. The sequence's prefix in a wide table does not count."""
    name = re.sub(r"^.*_(?=acq_)|[\W_]", "", column.casefold())
    return bool(re.fullmatch(pattern, name) or re.fullmatch(pattern, name.removeprefix("acq")))


def _comparable(column: str, label: str) -> str:
    if _is_named(column, _MANUFACTURER):
        return maker(label)
    modality = find_modality(label) if _is_named(column, "modality") else None
    key = label_key(modality.name if modality else label)
    return _TRUTH.get(key, key)
