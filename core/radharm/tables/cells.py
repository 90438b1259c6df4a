"""Turning columns of text cells into numbers, labels and missing values."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from radharm.columns import EXTRACTION, HARMONIZED_BY, SOURCE_ROW, is_identifier
from radharm.errors import InputError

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


def _is_identifier(name: str, text: Column) -> bool:
    """Whether the name is an ID's, and not that of the texture feature "inverse difference", a fraction."""
    if not is_identifier(name):
        return False
    return not pc.any(pc.match_substring_regex(text, r"^\s*0[.,]\d+\s*$")).as_py()


def _is_code(text: Column) -> bool:
    """Whether a number would lose something: leading zeros, or digits past a float's fifteen."""
    padded = pc.any(pc.match_substring_regex(text, r"^0\d+$"), min_count=0).as_py()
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


def _parse(text: Column, decimal: str) -> Column:
    digits = pc.replace_substring_regex(text, rf"[^-+\w{decimal}]", "")
    return _cast(pc.replace_substring(digits, ",", "."))


def interpret(
    columns: Mapping[str, Column], text_columns: Collection[str], separator: str
) -> dict[str, Column]:
    """Give each text column its type. Identifiers and `text_columns` stay text as written.

    `1,234` and `1.234` can each be read two ways: they follow the decimal mark of the other columns.
    """
    result = dict(columns)
    marks_seen: set[str] = set()
    numeric: dict[str, tuple[Column, list[str]]] = {}
    keep_text = {name.casefold() for name in (*text_columns, *_ALWAYS_TEXT)}
    for name, cells in columns.items():
        if not pa.types.is_string(cells.type):
            continue
        is_label = name.casefold() in keep_text or _is_identifier(name, cells)
        if not is_label and (numbers := _plain_decimals(cells)) is not None:
            result[name] = numbers
            marks_seen.add(".")
            continue
        text = unprotect(pc.utf8_trim_whitespace(cells))
        result[name] = text = _blank(text, pa.array([""]) if is_label else _MISSING)
        if is_label:
            continue
        digits = pc.replace_substring(pc.utf8_normalize(_blank(text, _MISSING_NUMBER), "NFKC"), "\u2212", "-")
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
        result[name] = _parse(digits, marks[0])
    return result
