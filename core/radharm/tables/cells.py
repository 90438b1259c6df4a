"""Turning columns of text cells into numbers, labels and missing values."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from radharm.columns import EXTRACTION, HARMONIZED_BY, SOURCE_ROW, is_identifier, is_quantity, matching
from radharm.errors import InputError
from radharm.feature_names import is_feature_name
from radharm.tables.names import plain_name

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
_ALWAYS_TEXT = {"roi_name", EXTRACTION, HARMONIZED_BY, SOURCE_ROW}
# pyradiomics writes some axis lengths as complex numbers without an imaginary part.
_REAL_AS_COMPLEX = r"^\((.+)[-+]0(\.0*)?j\)$"
# Spreadsheets can show -1.5 as (1.5) or as 1.5-.
_ACCOUNTANTS_MINUS = r"^(?:\((\d+[.,][\d.,]+)\)|(\d+[.,][\d.,]+)-)$"
# Labels that lose something as numbers: the version 5.10, the well 1E2, a long serial number.
_LOST_AS_NUMBER = r"(?i)^(\d+\.([1-9]0|[1-9]00|\d[1-9]0)|\d+e\d+|\d{16,})$"
_MOST_LABELS = 100


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '\x{{2019}}]\d{{3}})+)"
    return rf"(?i)^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def protect(text: Column) -> Column:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Reading takes it off."""
    guarded = pc.replace_substring_regex(text, r"^('*[=@+\-\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, r"^[-+]+[\d.,]*$"), text, guarded)


def unprotect(text: Column) -> Column:
    return pc.replace_substring_regex(text, r"^'('*[=@+\-\t\r])", r"\1")


def _blank(text: Column, markers: pa.Array) -> Column:
    return pc.if_else(pc.is_in(pc.utf8_lower(text), markers), None, text)


def _all(text: Column, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _any(text: Column, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _is_identifier(name: str, text: Column) -> bool:
    """Whether the name is an ID's, and not that of the texture feature "inverse difference", a fraction."""
    if not is_identifier(name):
        return False
    return not _any(text, r"^\s*0[.,]\d+\s*$")


def _is_code(text: Column) -> bool:
    """Whether a number would lose something: leading zeros, or digits past a float's fifteen."""
    padded = _any(text, r"^0\d+$")
    return padded or (text.null_count < len(text) and _all(text, r"^\d{16,}$"))


def _cast(text: Column) -> Column:
    numbers = pc.cast(text, pa.float64())
    if not numbers.null_count and _all(text[:1], r"^-?\d+$") and _all(text, r"^-?\d{1,15}$"):
        return pc.cast(numbers, pa.int64())
    return numbers


def _plain_decimals(text: Column) -> Column | None:
    """The quick way for most feature columns: the first cells can only be decimals, and all of them parse."""
    if not pc.any(pc.match_substring_regex(text[:8], r"^-?(0\.\d|\d+\.(\d\d?$|\d{4}))")).as_py():
        return None
    try:
        return pc.cast(text, pa.float64())
    except pa.ArrowInvalid:
        return None


def _with_decimal_points(text: Column, decimal: str) -> Column:
    digits = pc.replace_substring_regex(text, rf"[^-+\w{decimal}]", "")
    return pc.replace_substring(digits, ",", ".")


def _are_labels(name: str, digits: Column, is_named_as_label: bool) -> bool:
    """Whether cells that parse as numbers must stay text, because `5.1` and `5.10` would become one label."""
    if is_named_as_label:
        return not is_quantity(name) and _any(digits, _LOST_AS_NUMBER)
    if is_feature_name(name) or is_quantity(name) or _any(digits[:8], r"\.\d{4}"):
        return False
    if _any(digits, r"^\d{16,}$") and _all(digits, r"^\d+$"):
        return True
    spellings = pc.unique(digits).drop_null()
    if len(spellings) > min(_MOST_LABELS, len(digits) / 2) or not _any(spellings, _LOST_AS_NUMBER):
        return False
    return len(pc.unique(pc.cast(spellings, pa.float64()))) < len(spellings)


def is_missing_mark(cell: str) -> bool:
    """Whether a cell among numbers stands for a missing one."""
    return cell.strip().lower() in _MISSING.to_pylist() + _MISSING_NUMBER.to_pylist()


def interpret(
    columns: Mapping[str, Column],
    text_columns: Collection[str],
    label_columns: Collection[str],
    separator: str,
) -> dict[str, Column]:
    """Give each text column its type. Identifiers and `text_columns` stay text as written.

    So do `label_columns` where a number would lose something.
    `1,234` and `1.234` can each be read two ways: they follow the decimal mark of the other columns.
    """
    result = dict(columns)
    marks_seen: set[str] = set()
    numeric: dict[str, tuple[Column, list[str]]] = {}
    keep_text = {plain_name(name) for name in (*text_columns, *_ALWAYS_TEXT)}
    labels = set(matching(map(plain_name, columns), [plain_name(name) for name in label_columns]))
    for name, cells in columns.items():
        if not pa.types.is_string(cells.type):
            continue
        is_label = plain_name(name) in keep_text or _is_identifier(name, cells)
        if not is_label and (numbers := _plain_decimals(cells)) is not None:
            if not _are_labels(name, cells, plain_name(name) in labels):
                result[name] = numbers
            marks_seen.add(".")
            continue
        text = unprotect(pc.utf8_trim_whitespace(cells))
        result[name] = text = _blank(text, pa.array([""]) if is_label else _MISSING)
        if is_label:
            continue
        digits = pc.replace_substring(pc.utf8_normalize(_blank(text, _MISSING_NUMBER), "NFKC"), "\u2212", "-")
        digits = pc.replace_substring_regex(digits, _REAL_AS_COMPLEX, r"\1")
        digits = pc.replace_substring_regex(digits, _ACCOUNTANTS_MINUS, r"-\1\2")
        if digits.null_count == len(digits) > text.null_count:
            continue
        marks = [mark for mark, pattern in _NUMBER.items() if _all(digits, pattern)]
        if marks and not _is_code(digits):
            numeric[name] = digits, marks
            marks_seen.update(marks if len(marks) == 1 else ())
    for name, (digits, marks) in numeric.items():
        if marks == [","] and separator == "," and "." in marks_seen:
            continue  # a list such as "1,2" in a table of decimal points
        if len(marks) == 2 and len(marks_seen) == 1:
            marks = list(marks_seen)
        elif len(marks) == 2:
            # Spreadsheets separate by semicolons where they write a thousand as 1.000.
            unsure = "[.,]" if marks_seen or separator == ";" else ","
            doubtful = pc.filter(digits, pc.match_substring_regex(digits, unsure))
            if len(doubtful):
                raise InputError(
                    f"column {name!r} holds {doubtful[0].as_py()!r}, and the table does not show whether "
                    "that is a decimal or thousands. Save it as XLSX, or with commas between the cells, "
                    "decimal points and no thousands separators"
                )
        digits = _with_decimal_points(digits, marks[0])
        result[name] = digits if _are_labels(name, digits, plain_name(name) in labels) else _cast(digits)
    return result
