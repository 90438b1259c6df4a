"""Turning columns of text cells into numbers, labels and missing values."""

import re
from collections.abc import Collection, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from radharm.data.columns import (
    EXTRACTION,
    HARMONIZED_BY,
    SITE_WORDS,
    SOURCE_ROW,
    SOURCE_TABLE,
    is_identifier,
    matching,
)
from radharm.data.feature_names import is_feature_name
from radharm.data.parameters import is_quantity
from radharm.errors import InputError
from radharm.io.tables.names import Spellings, plain_name

Column: TypeAlias = pa.Array | pa.ChunkedArray

_EXCEL_ERRORS = [
    "#N/A",
    "#NAME?",
    "#DIV/0!",
    "#VALUE!",
    "#NUM!",
    "#REF!",
    "#NULL!",
    "#NV",
    "#WERT!",
    "#ZAHL!",
    "#BEZUG!",
]
_MISSING = pa.array(["", "na", "n/a", "nan", "<na>", "null", *(error.lower() for error in _EXCEL_ERRORS)])
_MISSING_NUMBER = pa.array(["-", "--", "\u2013", "\u2014", ".", "?", "none", "n.a.", "missing", "unknown"])
_ALWAYS_TEXT = {"roi_name", EXTRACTION, HARMONIZED_BY, SOURCE_ROW, SOURCE_TABLE}
# pyradiomics writes some axis lengths as complex numbers, whose imaginary part is 0 or a rounding error.
_NEGLIGIBLE_IMAGINARY = r"(?:0(?:\.0*)?|\d(?:\.\d*)?e-(?:0[7-9]|[1-9]\d+))j"
_REAL_AS_COMPLEX = rf"^\(?(-?[\d.]+(?:e[-+]?\d+)?)[-+]{_NEGLIGIBLE_IMAGINARY}\)?$"
_ZERO_AS_COMPLEX = rf"^-?{_NEGLIGIBLE_IMAGINARY}$"
# Spreadsheets can show -1.5 as (1.5) or as 1.5-.
_ACCOUNTANTS_MINUS = r"^(?:\((\d+[.,][\d.,]+)\)|(\d+[.,][\d.,]+)-)$"
# Labels that lose something as numbers: the version 5.10, the well 1E2, a long serial number.
_LOST_AS_NUMBER = r"(?i)^(\d+\.([1-9]0|[1-9]00|\d[1-9]0)|\d+e\d+|\d{16,})$"
_LIKE_A_VERSION = r"^\d+\.[1-9]0$"
_MOST_LABELS = 100
_LABEL_NAME = re.compile(f"(?i)(software|firmware|versions?|release|{SITE_WORDS}|scanner|batch)$")


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '\x{{2019}}]\d{{3}})+)"
    return rf"(?i)^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def protect(text: Column) -> Column:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Reading takes it off."""
    guarded = pc.replace_substring_regex(text, r"^('*[=@+\-\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, r"^[-+]+[\d.,]*$"), text, guarded)


def unprotect(text: Column) -> Column:
    """Take off the apostrophe that `protect` puts before a formula."""
    return pc.replace_substring_regex(text, r"^'('*[=@+\-\t\r])", r"\1")


def _blank(text: Column, markers: pa.Array) -> Column:
    """Make the cells that equal a marker missing, whatever their case."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), markers), None, text)


def _all(text: Column, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _any(text: Column, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _is_identifier(name: str, text: Column) -> bool:
    """Whether a column holds IDs. An `Id` that holds fractions is the feature "inverse difference"."""
    if not is_identifier(name):
        return False
    return not _any(text, r"^\s*0[.,]\d+\s*$")


def _is_code(text: Column) -> bool:
    """Whether a number would lose something: leading zeros, or digits past a float's fifteen."""
    padded = _any(text, r"^0\d+$")
    return padded or (text.null_count < len(text) and _all(text, r"^\d{16,}$"))


def _to_numbers(text: Column) -> Column:
    """Parse a column, as integers if every cell is one."""
    numbers = pc.cast(text, pa.float64())
    if not numbers.null_count and _all(text[:1], r"^-?\d+$") and _all(text, r"^-?\d{1,15}$"):
        return pc.cast(numbers, pa.int64())
    return numbers


def _plain_decimals(text: Column) -> Column | None:
    """Parse a column quickly if its first cells show a decimal point, as most do. Otherwise give None."""
    if not pc.any(pc.match_substring_regex(text[:8], r"^-?(0\.\d|\d+\.(\d\d?$|\d{4}))")).as_py():
        return None
    try:
        return pc.cast(text, pa.float64())
    except pa.ArrowInvalid:
        return None


def _with_decimal_points(text: Column, decimal: str) -> Column:
    digits = pc.replace_substring_regex(text, rf"[^-+\w{decimal}]", "")
    return pc.replace_substring(digits, ",", ".")


def _must_stay_text(name: str, digits: Column, is_named_as_label: bool) -> bool:
    """Whether cells that parse as numbers must stay text, because `5.1` and `5.10` would become one label."""
    if is_named_as_label:
        return not is_quantity(name) and _any(digits, _LOST_AS_NUMBER)
    if _is_measured(name, digits):
        return False
    if _any(digits, r"^\d{16,}$") and _all(digits, r"^\d+$"):
        return True
    spellings = pc.unique(digits).drop_null()
    if not _any(spellings, _LOST_AS_NUMBER):
        return False
    # A table of new patients may hold the version 5.10 without the 5.1 that a model also knows.
    is_constant = len(spellings) == 1 and (len(digits) > 1 or _all(digits, _LIKE_A_VERSION))
    if is_constant or _LABEL_NAME.search(name):
        return True
    if len(spellings) > min(_MOST_LABELS, len(digits) / 2):
        return False
    return len(pc.unique(pc.cast(spellings, pa.float64()))) < len(spellings)


def _is_measured(name: str, digits: Column) -> bool:
    return is_feature_name(name) or is_quantity(name) or _any(digits[:8], r"\.\d{4}")


def _lost_spellings(name: str, digits: Column) -> list[str]:
    """List a column's different cells, if they may be labels and one of them is changed as a number."""
    if _is_measured(name, digits) or not _any(digits, _LOST_AS_NUMBER):
        return []
    spellings = pc.unique(digits).drop_null()
    return spellings.to_pylist() if len(spellings) <= _MOST_LABELS else []


def is_missing_mark(cell: str) -> bool:
    """Whether a cell among numbers stands for a missing one."""
    return cell.strip().lower() in _MISSING.to_pylist() + _MISSING_NUMBER.to_pylist()


def assign_types(
    columns: Mapping[str, Column],
    text_columns: Collection[str],
    label_columns: Collection[str],
    separator: str,
    stored_numbers: Collection[str] = (),
) -> tuple[dict[str, Column], Spellings]:
    """Turn the text columns that hold numbers into numbers, and mark missing cells.

    Args:
        columns: The table's columns. Those that are not text stay as they are.
        text_columns: Columns that stay text as written, as identifiers do.
        label_columns: Patterns of columns that stay text where a number would lose something.
        separator: The file's separator, which helps to tell its decimal mark.
        stored_numbers: The cells that a workbook stores as numbers. Nobody typed their decimal point, so
            they say nothing about the mark in the cells that are text.

    Returns:
        The same columns with their types, and the spellings that numbers lost, in case they are labels.
    """
    result, lost = dict(columns), {}
    always_text = {plain_name(name) for name in (*text_columns, *_ALWAYS_TEXT)}
    labels = set(matching(map(plain_name, columns), [plain_name(name) for name in label_columns]))
    # `1,234` and `1.234` can be read two ways. Such columns wait until the others have shown their mark.
    table_marks: set[str] = set()
    waiting: dict[str, tuple[Column, Column, list[str]]] = {}
    stored = pa.array(stored_numbers, pa.string())
    for name, cells in columns.items():
        if not pa.types.is_string(cells.type):
            continue
        if plain_name(name) in always_text or _is_identifier(name, cells):
            result[name] = _blank(_trimmed(cells), pa.array([""]))
            continue
        numbers = None if stored_numbers else _plain_decimals(cells)
        if numbers is not None:
            if not _must_stay_text(name, cells, plain_name(name) in labels):
                result[name] = numbers
                lost[name] = _lost_spellings(name, cells)
            table_marks.add(".")
            continue
        result[name] = text = _blank(_trimmed(cells), _MISSING)
        digits = _in_usual_notation(text)
        typed = pc.if_else(pc.is_in(digits, stored), "0", digits)
        marks = _possible_decimal_marks(text, typed)
        if marks:
            waiting[name] = digits, typed, marks
        if len(marks) == 1:
            table_marks.update(marks)

    for name, (digits, typed, marks) in waiting.items():
        if marks == [","] and separator == "," and "." in table_marks:
            continue  # These are lists such as "1,2" in a table of decimal points.
        mark = marks[0] if len(marks) == 1 else _choose_decimal_mark(name, typed, table_marks, separator)
        digits = pc.if_else(pc.is_in(digits, stored), digits, _with_decimal_points(digits, mark))
        if _must_stay_text(name, digits, plain_name(name) in labels):
            result[name] = digits
        else:
            result[name] = _to_numbers(digits)
            lost[name] = _lost_spellings(name, digits)
    return result, {name: spellings for name, spellings in lost.items() if spellings}


def _trimmed(cells: Column) -> Column:
    return unprotect(pc.utf8_trim_whitespace(cells))


def _in_usual_notation(text: Column) -> Column:
    """Rewrite the other ways to write a number, and empty the marks for a missing one."""
    digits = pc.replace_substring(pc.utf8_normalize(_blank(text, _MISSING_NUMBER), "NFKC"), "\u2212", "-")
    digits = pc.replace_substring_regex(digits, _REAL_AS_COMPLEX, r"\1")
    digits = pc.replace_substring_regex(digits, _ZERO_AS_COMPLEX, "0")
    return pc.replace_substring_regex(digits, _ACCOUNTANTS_MINUS, r"-\1\2")


def _possible_decimal_marks(text: Column, digits: Column) -> list[str]:
    """Give the decimal marks with which every cell is a number. A column of words or codes has none."""
    only_missing_marks = digits.null_count == len(digits) and text.null_count < len(text)
    if only_missing_marks:
        return []
    marks = [mark for mark, pattern in _NUMBER.items() if _all(digits, pattern)]
    if marks and _is_code(digits):
        return []
    return marks


def _choose_decimal_mark(name: str, digits: Column, table_marks: set[str], separator: str) -> str:
    """Choose the mark for a column that both would fit, or refuse if the choice changes a value."""
    if len(table_marks) == 1:
        return next(iter(table_marks))
    # Spreadsheets separate by semicolons where they write a thousand as 1.000.
    ambiguous_marks = "[.,]" if table_marks or separator == ";" else ","
    ambiguous = pc.filter(digits, pc.match_substring_regex(digits, ambiguous_marks))
    if len(ambiguous):
        raise InputError(
            f"column {name!r} holds {ambiguous[0].as_py()!r}, and the table does not show whether "
            "that is a decimal or thousands. Save it as XLSX with such cells as numbers and not as text, "
            "or with commas between the cells, decimal points and no thousands separators"
        )
    return "."
