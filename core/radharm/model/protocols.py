"""The scanners and scan parameters that a fit saw, and marks for rows that were scanned otherwise.

A batch is often one column, such as the kernel. A correction learned for it says nothing of another scanner.
"""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from radharm.columns import STATUS
from radharm.correction.rows import Rows
from radharm.labels import cell_in_status, label_key, maker

# For each column, `labels`, or `numbers` and the `factor` within which another number counts as seen.
Protocols = dict[str, dict[str, Any]]

# Names are radharm's own, DICOM's keywords and plain words, in lower case and without punctuation.
_MANUFACTURER = re.compile("manufacturer|vendor")
_LABEL = re.compile(
    "(manufacturer|scanner)model(name)?|scanner|(convolution)?kernel|acq(model|iterative|contrast)"
)
# For each numeric parameter, the factor within which a value counts as one that the fit saw.
_FACTORS = {
    "kvp?": 1.05,
    "(magnetic)?fieldstrengtht?": 1.1,
    "(slice)?thickness(mm)?": 1.22,
    "acqt[er]ms|echotime|repetitiontime|flipangle(deg)?": 1.3,
    # These two follow the patient's size.
    "pixelspacing(mm)?": 1.5,
    "exposuremas|mas": 2.0,
}
_TRUTH = {"true": "1", "false": "0"}


def learn_protocols(table: pd.DataFrame, skipped: Collection[str]) -> Protocols:
    """Note the scanners and main scan parameters of the training rows.

    Args:
        table: The rows that the fit corrected.
        skipped: The features, and the columns whose range a corrector checks itself.

    Returns:
        Plain data for the model file.

    Example:
        >>> learn_protocols(pd.DataFrame({"acq_kvp": [120]}), [])
        {'acq_kvp': {'numbers': [120.0], 'factor': 1.05}}
    """
    rows = Rows(table)
    protocols: Protocols = {}
    for column in table.columns.tolist():
        if not isinstance(column, str) or column in skipped:
            continue
        if _is_named(column, _MANUFACTURER) or _is_named(column, _LABEL):
            labels = {_comparable(column, label) for label in set(rows.labels(column))} - {""}
            if labels:
                protocols[column] = {"labels": sorted(labels)}
        for name, factor in _FACTORS.items():
            if _is_named(column, name):
                numbers = {float(f"{number:.3g}") for number in np.unique(rows.numbers(column)) if number > 0}
                if numbers:
                    protocols[column] = {"numbers": sorted(numbers), "factor": factor}
    return protocols


def mark_unseen_protocols(table: pd.DataFrame, protocols: Protocols) -> pd.DataFrame:
    """Mark as extrapolated the rows with a scanner or parameter unlike any in the fit.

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
        if "labels" in seen:
            labels = rows.labels(column)
            for label in set(labels) - {""}:
                if _comparable(column, label) not in seen["labels"]:
                    rows.mark(labels == label, f"{cell_in_status(column, label)} was not seen in the fit")
        else:
            numbers, known = rows.numbers(column), np.array(seen["numbers"])
            first_near = np.searchsorted(known, numbers / seen["factor"])
            last_near = np.searchsorted(known, numbers * seen["factor"], side="right")
            unseen = (first_near == last_near) & (numbers > 0)
            rows.mark(unseen, [f"{column} {number:g} was not seen in the fit" for number in numbers[unseen]])
    if (rows.status == before).all():
        return table
    return table.assign(**{STATUS: rows.status})


def _is_named(column: str, pattern: str | re.Pattern[str]) -> bool:
    """Whether the name fits with or without `acq_`. The sequence's prefix in a wide table does not count."""
    name = re.sub(r"^.*_(?=acq_)|[\W_]", "", column.casefold())
    return bool(re.fullmatch(pattern, name) or re.fullmatch(pattern, name.removeprefix("acq")))


def _comparable(column: str, label: str) -> str:
    if _is_named(column, _MANUFACTURER):
        return maker(label)
    key = label_key(label)
    return _TRUTH.get(key, key)
