"""Columns as the terms of a regression: numbers as they are or as splines, labels as indicators.

A natural spline is a straight line beyond its outer knots, so it extrapolates gently.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from radharm.data.labels import label_positions, unify_labels
from radharm.errors import InputError, listed
from radharm.options.batch import Bins
from radharm.plugin.fitting.batches import (
    Manufacturers,
    column_of,
    combined_labels,
    learn_manufacturers,
    refuse_ambiguous_numbers,
    refuse_unknown,
)
from radharm.plugin.fitting.blurring import blurred_quantiles, rounded_range
from radharm.plugin.fitting.rows import Rows

_MOST_KNOTS = 5
_ROWS_PER_KNOT = 15
# With either sign, these stand for "unknown" if they lie so many SDs from a column's other numbers.
_MISSING_CODES, _CODE_DISTANCE_IN_SDS = (99, 999, 9999, 99999), 7.5


def choose_knots(numbers: np.ndarray) -> list[float]:
    """Three to five knots at evenly spaced quantiles. None if the numbers have too few distinct values."""
    count = int(np.clip(len(numbers) // _ROWS_PER_KNOT, 3, _MOST_KNOTS))
    shares = np.linspace(0.05, 0.95, count)
    distinct = len(np.unique(numbers))
    if distinct < 3:
        return []
    knots = np.unique(blurred_quantiles(numbers, shares))
    if not 3 <= len(knots) <= distinct:
        low, high = rounded_range(numbers)
        knots = np.linspace(low, high, min(count, distinct))
    return knots.tolist()


def spline_basis(column: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A column of numbers, followed by one curved column for each inner knot."""
    if not len(knots):
        return column
    beyond = np.maximum(column - knots, 0)
    cubes = beyond * beyond * beyond
    # Differences of these have no square or cubic term beyond the last knot.
    rises = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.hstack([column, (rises[:, :-1] - rises[:, -1:]) / (knots[-1] - knots[0])])


#: How far outside its fitted range a scan parameter is still corrected, as a share of that range.
RANGE_MARGIN = 0.25


@dataclass
class Term:
    """One variable of a regression, as the fit saw it. Make terms with `learn_terms`.

    To keep them in a corrector, declare them as state: set `state_version`, and write `terms_: list[Term]`.

    Args:
        variable: A column's name, or a binned column.
        low: The lower end of a number's range, as from `rounded_range`.
        high: Its upper end.
        levels: The sorted labels; none for a number.
        manufacturers: For a kernel column, the manufacturers that each kernel name was seen with.
        rare: Labels that were left out for having too few rows.
        min_rows: The number of rows that those labels did not reach.
        knots: For a number whose effect is a curve, the knots of its natural cubic spline.

    Example:
        >>> from radharm.toolkit import Term
        >>> Term("age", low=40, high=80).is_numeric
        True
    """

    variable: str | Bins
    low: float = 0.0
    high: float = 0.0
    levels: list[str] = field(default_factory=list)
    manufacturers: Manufacturers = field(default_factory=dict)
    rare: list[str] = field(default_factory=list)
    min_rows: int = 0
    knots: list[float] = field(default_factory=list)

    @property
    def column(self) -> str:
        """The column that the term reads."""
        return column_of(self.variable)

    @property
    def is_numeric(self) -> bool:
        """Whether the term is a number and not a label."""
        return not self.levels

    @property
    def width(self) -> int:
        """How many columns of a design matrix it has."""
        return max(len(self.knots) - 1, 1) if self.is_numeric else len(self.levels) - 1


def learn_terms(rows: Rows, variables: Sequence[str | Bins], categorical: Collection[str] = ()) -> list[Term]:
    """Note each variable's range or labels, and refuse the rows that lack one or have a code such as 999.

    Args:
        rows: The training rows.
        variables: Column names or binned columns. A column of text holds labels.
        categorical: The columns whose numbers are labels.

    Returns:
        A term for each variable.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> from radharm.toolkit import learn_terms
        >>> age, sex = learn_terms(Rows(pd.DataFrame({"age": [40, 60], "sex": ["M", "F"]})), ["age", "sex"])
        >>> age.low, age.high, sex.levels
        (40.0, 60.0, ['F', 'M'])
    """
    manufacturers = learn_manufacturers(rows, variables)
    columns = []
    for variable in variables:
        if isinstance(variable, str) and variable not in categorical and _holds_numbers(rows, variable):
            columns.append(rows.required_numbers(variable))
            _refuse_missing_codes(rows, variable)
        else:
            columns.append(combined_labels(rows, [variable], manufacturers))

    usable = ~rows.refused
    if not usable.any():
        names = [column_of(variable) for variable in variables]
        empty = [name for name in names if not rows.labels(name).any()]
        if empty:
            raise InputError(f"No row has a value in {listed(empty, 20)}.")
        raise InputError(f"No row has a value in each of {listed(names, 20)}.")

    terms = []
    for variable, column in zip(variables, columns, strict=True):
        cells = column[usable]
        if cells.dtype.kind == "f":
            low, high = rounded_range(cells)
            terms.append(Term(variable, low, high))
        else:
            terms.append(Term(variable, levels=sorted(set(unify_labels(cells))), manufacturers=manufacturers))
    return terms


def _refuse_missing_codes(rows: Rows, name: str) -> None:
    """Refuse rows with a code such as 999 for an unknown age, which would flatten the effect of age."""
    numbers = rows.numbers(name)
    is_code = np.isin(np.abs(numbers), _MISSING_CODES)
    others = numbers[np.isfinite(numbers) & ~is_code]
    if is_code.any() and len(np.unique(others)) > 1:
        is_far = np.abs(numbers - others.mean()) > _CODE_DISTANCE_IN_SDS * others.std()
        rows.refuse(is_code & is_far, f"{name} has a code for a missing value, such as 999")


def _holds_numbers(rows: Rows, name: str) -> bool:
    labels, numbers = rows.labels(name), rows.numbers(name)
    texts = set(labels[np.isnan(numbers)]) - {"", "inf", "-inf"}
    if texts and len(np.unique(numbers[~np.isnan(numbers)])) > max(5, 2 * len(texts)):
        raise InputError(
            f"The column {name!r} holds numbers and also {listed(map(repr, sorted(texts)), 3)}. "
            "Make those cells numbers, or empty them."
        )
    return not texts


def term_values(rows: Rows, term: Term) -> np.ndarray:
    """Give each row's number, or its position in `term.levels`.

    A row whose cell is empty or has an unknown label is refused, and gets NaN or -1.
    """
    if term.is_numeric:
        return rows.required_numbers(term.column)
    labels = combined_labels(rows, [term.variable], term.manufacturers)
    refuse_ambiguous_numbers(rows, [term.variable], [*term.levels, *term.rare])
    codes = label_positions(labels, term.levels)
    unknown = codes < 0
    if unknown.any():
        refuse_unknown(rows.where(unknown), term.column, labels[unknown], term.rare, term.min_rows)
    return codes


def term_matrix(rows: Rows, term: Term) -> np.ndarray:
    """Give one term's columns of a design matrix. Rows are refused as by `term_values`.

    Args:
        rows: The rows to read.
        term: From `learn_terms`.

    Returns:
        For a number, one column in which the fitted range runs from -0.5 to 0.5. A spline has one more for
        each inner knot. For labels, an indicator of each level but the first.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> from radharm.toolkit import Term, term_matrix
        >>> term_matrix(Rows(pd.DataFrame({"age": [40, 60]})), Term("age", low=40, high=80)).tolist()
        [[-0.5], [0.0]]
    """
    values = term_values(rows, term)[:, None]
    if term.is_numeric:
        centre, width = (term.low + term.high) / 2, term.high - term.low or 1
        return spline_basis((values - centre) / width, (np.array(term.knots) - centre) / width)
    return (values == np.arange(1, len(term.levels))).astype(float)


def design_matrix(rows: Rows, terms: Sequence[Term]) -> np.ndarray:
    """Put the `term_matrix` of each term side by side, without an intercept."""
    matrices = [term_matrix(rows, term) for term in terms]
    return np.hstack([np.empty((len(rows), 0)), *matrices])


def check_range(
    rows: Rows, name: str, values: np.ndarray, fitted: Sequence[float], limits: Sequence[float]
) -> None:
    """Mark the rows whose value lies outside the fitted range, and refuse those outside the limits.

    Args:
        rows: The rows to check.
        name: What their status calls the value.
        values: One number for each row.
        fitted: The lowest and highest value of the fit.
        limits: The lowest and highest value that is still corrected.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> from radharm.toolkit import check_range
        >>> rows = Rows(pd.DataFrame({"kvp": [130]}))
        >>> check_range(rows, "kvp", rows.numbers("kvp"), fitted=(80, 120), limits=(70, 140))
        >>> rows.status[0]
        'extrapolated: kvp 130 is outside the fitted range, 80 to 120'
    """
    fitted_range = f"the fitted range, {fitted[0]:g} to {fitted[1]:g}"
    far = _is_outside(values, *limits)
    rows.refuse(far, [f"{name} {value:g} is far outside {fitted_range}" for value in values[far]])
    outside = _is_outside(values, *fitted)
    rows.mark(outside, [f"{name} {value:g} is outside {fitted_range}" for value in values[outside]])


def _is_outside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values < low - 1e-6 * abs(low)) | (values > high + 1e-6 * abs(high))


def check_term(rows: Rows, term: Term) -> None:
    """Check a scan parameter of new rows against the fit.

    An empty cell, an unknown label and a number more than `RANGE_MARGIN` outside the fitted range are
    refused. Other numbers outside the range are marked.

    Args:
        rows: The rows to check.
        term: From `learn_terms`.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> from radharm.toolkit import Term, check_term
        >>> rows = Rows(pd.DataFrame({"kvp": [100, 140]}))
        >>> check_term(rows, Term("kvp", low=80, high=120))
        >>> rows.refused.tolist()
        [False, True]
    """
    values = term_values(rows, term)
    if term.is_numeric:
        margin = RANGE_MARGIN * (term.high - term.low) or 0.05 * abs(term.high)
        limits = (term.low - margin, term.high + margin)
        check_range(rows, term.column, values, (term.low, term.high), limits)
