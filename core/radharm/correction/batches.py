"""Batches: labels made from one or several columns, and the base class that corrects by them."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from radharm.correction.rows import INPUT_STATUS, Rows
from radharm.labels import (
    SEPARATOR,
    cell_in_status,
    label_key,
    label_positions,
    label_text,
    maker,
    unify_labels,
)
from radharm.options.batch import Bins
from radharm.options.section import as_list

_KERNEL, _MANUFACTURER = "acq_kernel", "acq_manufacturer"

# For each kernel column, the manufacturers that each kernel name was seen with.
Makers = dict[str, dict[str, list[str]]]


def column_of(variable: str | Bins) -> str:
    """The column that a batch variable reads."""
    return variable if isinstance(variable, str) else variable["column"]


def columns_of(batch: Sequence[str | Bins] | str | Bins) -> list[str]:
    """The columns that batch variables read."""
    return [column_of(variable) for variable in as_list(batch)]


def batch_labels(table: pd.DataFrame, batch: Sequence[str | Bins] | str | Bins) -> pd.Series:
    """Each row's batch, such as `STANDARD / up to 3`, or None where one of its columns is missing."""
    rows, variables = (
        Rows(table, own_status=INPUT_STATUS not in table),
        as_list(batch),
    )
    labels = unify_labels(combined_labels(rows, variables, learn_manufacturers(rows, variables)))
    return pd.Series([label or None for label in labels], index=table.index, dtype=object)


def learn_manufacturers(rows: Rows, variables: Sequence[str | Bins]) -> Makers:
    """Note whose kernels the rows have: one name at two manufacturers is two kernels."""
    makers: Makers = {}
    for name in variables:
        if isinstance(name, str) and (companies := _companies(rows, name)):
            makers[name] = {}
            for kernel, company in sorted(
                set(zip(map(label_key, rows.labels(name)), companies, strict=True))
            ):
                if kernel and company:
                    makers[name].setdefault(kernel, []).append(company)
    return makers


def combined_labels(rows: Rows, variables: Sequence[str | Bins], makers: Makers) -> np.ndarray:
    """Each row's label. A row that lacks one of the columns is refused, and gets the empty string."""
    columns = [_variable_labels(rows, variable, makers) for variable in variables]
    return np.array(
        [SEPARATOR.join(parts) if all(parts) else "" for parts in zip(*columns, strict=True)], object
    )


def refuse_unknown(rows: Rows, title: str, labels: np.ndarray, rare: Collection[str], needed: int) -> None:
    """Refuse rows whose labels have no correction: they were `rare` in the fit, or not there at all."""
    reasons = np.where(label_positions(labels, rare) < 0, "was not seen", f"had fewer than {needed} rows")
    texts = [
        f"{cell_in_status(title, label)} {reason} in the fit"
        for label, reason in zip(labels, reasons, strict=True)
    ]
    rows.refuse(np.arange(len(rows)), texts)


def _variable_labels(rows: Rows, variable: str | Bins, makers: Makers) -> np.ndarray:
    if not isinstance(variable, str):
        return _binned(rows.required_numbers(variable["column"]), variable["edges"])
    labels = rows.labels(variable)
    rows.refuse(labels == "", f"{variable} is missing")
    if makers.get(variable):
        companies = _companies(rows, variable) or [""] * len(rows)
        for row, (kernel, company) in enumerate(zip(labels, companies, strict=True)):
            known = makers[variable].get(label_key(kernel), [])
            if len(known) > 1 or (known and company and company not in known):
                labels[row] = f"{kernel} ({company or 'no manufacturer'})"
    return labels


def _companies(rows: Rows, name: str) -> list[str]:
    column = name.removesuffix(_KERNEL) + _MANUFACTURER
    if not name.endswith(_KERNEL) or column not in rows:
        return []
    texts = rows.labels(column)
    company = {text: maker(text) for text in set(texts)}
    return [company[text] for text in texts]


def _binned(numbers: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    texts = [label_text(edge) for edge in edges]
    between = [f"over {low} up to {high}" for low, high in pairwise(texts)]
    names = np.array([f"up to {texts[0]}", *between, f"over {texts[-1]}", ""], dtype=object)
    # A thickness of 3.0000001, computed from positions or stored in single precision, is 3.
    tolerant = np.asarray(edges) + 1e-6 * np.abs(edges)
    return names[np.where(np.isnan(numbers), -1, np.searchsorted(tolerant, numbers))]
