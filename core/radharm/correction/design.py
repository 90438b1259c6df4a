"""Columns as the terms of a regression: numbers as they are, labels as indicators."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from radharm.correction.batches import column_of, combined_labels, learn_manufacturers, refuse_unknown
from radharm.correction.rows import Rows
from radharm.errors import InputError, listed
from radharm.labels import label_positions, unify_labels
from radharm.options.batch import Bins

# Plain data, so that a model file can hold it: `variable`, and `low` and `high`, or `levels` and `makers`.
# Labels that were left out for having fewer than `needed` rows may be listed in `rare`.
Term = dict[str, Any]

# How far outside its fitted range a scan parameter is still corrected, as a share of that range.
RANGE_MARGIN = 0.25


def learn_terms(rows: Rows, variables: Sequence[str | Bins], categorical: Collection[str] = ()) -> list[Term]:
    """Describe each variable as the rows have it, and refuse the rows that lack one."""
    numeric = [isinstance(v, str) and v not in categorical and _is_numeric(rows, v) for v in variables]
    makers = learn_manufacturers(rows, variables)
    columns = [
        rows.required_numbers(column_of(variable)) if is_number else combined_labels(rows, [variable], makers)
        for variable, is_number in zip(variables, numeric, strict=True)
    ]
    usable = ~rows.refused
    if not usable.any():
        names = [column_of(variable) for variable in variables]
        if empty := [name for name in names if not rows.labels(name).any()]:
            raise InputError(f"No row has a value in {listed(empty, 20)}.")
        raise InputError(f"No row has a value in each of {listed(names, 20)}.")
    terms: list[Term] = []
    for variable, is_number, column in zip(variables, numeric, columns, strict=True):
        if is_number:
            terms.append(
                {
                    "variable": variable,
                    "low": float(column[usable].min()),
                    "high": float(column[usable].max()),
                }
            )
        else:
            terms.append(
                {"variable": variable, "levels": sorted(set(unify_labels(column[usable]))), "makers": makers}
            )
    return terms


def _is_numeric(rows: Rows, name: str) -> bool:
    labels, numbers = rows.labels(name), rows.numbers(name)
    texts = set(labels[np.isnan(numbers)]) - {"", "inf", "-inf"}
    if texts and len(np.unique(numbers[~np.isnan(numbers)])) > max(5, 2 * len(texts)):
        raise InputError(
            f"The column {name!r} holds numbers and also {listed(map(repr, sorted(texts)), 3)}. "
            "Make those cells numbers, or empty them."
        )
    return not texts


def term_values(rows: Rows, term: Term) -> np.ndarray:
    """Each row's number, or its position in the term's levels. Rows without one are refused."""
    name = column_of(term["variable"])
    if "levels" not in term:
        return rows.required_numbers(name)
    labels = combined_labels(rows, [term["variable"]], term["makers"])
    codes = label_positions(labels, term["levels"])
    if (codes < 0).any():
        refuse_unknown(
            rows.where(codes < 0), name, labels[codes < 0], term.get("rare", ()), term.get("needed", 0)
        )
    return codes


def term_matrix(rows: Rows, term: Term) -> np.ndarray:
    """A term's columns: its range mapped to -0.5 .. 0.5, or an indicator of each level but the first."""
    values = term_values(rows, term)[:, None]
    if "levels" in term:
        return (values == np.arange(1, len(term["levels"]))).astype(float)
    return (values - (term["low"] + term["high"]) / 2) / (term["high"] - term["low"] or 1)


def design_matrix(rows: Rows, terms: Sequence[Term]) -> np.ndarray:
    """The terms side by side, without an intercept."""
    return np.hstack([np.empty((len(rows), 0)), *(term_matrix(rows, term) for term in terms)])


def check_range(
    rows: Rows, name: str, values: np.ndarray, fitted: Sequence[float], limits: Sequence[float]
) -> None:
    """Mark the rows whose value lies outside the fitted range, and refuse those outside the limits."""
    for (low, high), report, where in ((limits, rows.refuse, "far outside"), (fitted, rows.mark, "outside")):
        outside = (values < low - 1e-6 * abs(low)) | (values > high + 1e-6 * abs(high))
        span = f"{fitted[0]:g} to {fitted[1]:g}"
        report(
            outside, [f"{name} {value:g} is {where} the fitted range, {span}" for value in values[outside]]
        )


def check_term(rows: Rows, term: Term) -> None:
    """Screen rows by a scan parameter: it must be there, and seen or near what was seen."""
    values = term_values(rows, term)
    if "levels" not in term:
        low, high = term["low"], term["high"]
        margin = RANGE_MARGIN * (high - low) or 0.05 * abs(high)
        check_range(rows, term["variable"], values, (low, high), (low - margin, high + margin))
