"""Cells read as labels, so that `B30f` equals `b30F ` and `5` equals `5.0`, but `5.1` is not `5.10`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import is_identifier, patient_columns

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
# Zeros that a number would lose, and that tell the site 01 from 1, or the version 5.10 from 5.1.
_CODE = re.compile(r"0\d[\d.]*|\d+\.([1-9]0|[1-9]00|\d[1-9]0)")
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0+$")
_LEADING_ZEROS = re.compile(r"(^|(?<=/))0+(?=\d)")
_PATH = re.compile(r"(^|\s)([~.]*/\S|[a-z]:[\\/]|\\\\)|\S/\S+/\S|\.(nii|gz|nrrd|mh[ad]|dcm)\b", re.IGNORECASE)
SEPARATOR = " / "


def label_text(cell: Any) -> str:
    """A cell as it is shown: trimmed, with numbers in one spelling, and empty if it is missing."""
    text = _trimmed(cell)
    if _CODE.fullmatch(text):
        return text
    whole_digits = len(text.partition(".")[0])
    return _one_spelling(text, digits=max(7, whole_digits + 3))


def quantity_text(cell: Any) -> str:
    """Give the label of a measured value, where `2.50` is `2.5`."""
    return _one_spelling(_trimmed(cell), digits=7)


def _trimmed(cell: Any) -> str:
    if not isinstance(cell, str) and pd.isna(cell) is True:
        return ""
    # macOS spells an accented letter as two characters, and other systems as one.
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _one_spelling(text: str, digits: int) -> str:
    """Round a number, so that a value that was once stored in single precision keeps its label."""
    if not _NUMBER.fullmatch(text):
        return text
    number = Decimal(text)
    if number == number.to_integral_value():
        return str(int(number))
    return f"{float(number):.{digits}g}"


def label_key(cell: Any) -> str:
    """The form in which labels are compared: `label_text` without case and spaces."""
    return label_text(cell).casefold().replace(" ", "")


def exact_key(cell: Any) -> str:
    """Give the form in which IDs and missing-value codes are compared.

    Case, repeated spaces and `5` versus `5.0` make no difference. Unlike `label_key`, this rounds
    nothing and keeps single spaces, because two IDs must never become one.
    """
    return _WHOLE_NUMBER.sub(r"\1", _trimmed(cell).casefold())


def label_texts(cells: Iterable[Any]) -> np.ndarray:
    """Apply `label_text` to each cell."""
    return _for_each(label_text, cells)


def quantity_texts(cells: Iterable[Any]) -> np.ndarray:
    """Apply `quantity_text` to each cell."""
    return _for_each(quantity_text, cells)


def label_keys(cells: Iterable[Any]) -> np.ndarray:
    """An array with the `label_key` of each of a column's cells."""
    return _for_each(label_key, cells)


def _for_each(read: Callable[[Any], str], cells: Iterable[Any]) -> np.ndarray:
    items = cells.tolist() if isinstance(cells, np.ndarray) else list(cells)
    texts = {item: read(item) for item in set(items)}
    return np.array([texts[item] for item in items], dtype=object)


def unify_labels(cells: Iterable[Any]) -> np.ndarray:
    """An array of the cells, with every spelling of a label replaced by its most common one."""
    texts = label_texts(cells)
    commonest = commonest_spellings(Counter(texts))
    return _for_each(lambda text: commonest[label_key(text)], texts)


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each `label_key`, the spelling with the highest count. Of equal ones, the first in order."""
    commonest: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        commonest.setdefault(label_key(spelling), spelling)
    return commonest


def label_positions(labels: Iterable[Any], known: Iterable[str]) -> np.ndarray:
    """Each label's position in `known`, or -1. `1` finds `01`, unless another known label is like it."""
    position = {label_key(label): index for index, label in enumerate(known)}
    keys = label_keys(labels)
    unknown = set(keys).difference(position)
    if unknown:
        # A spreadsheet drops leading zeros.
        unpadded: dict[str, list[int]] = {}
        for key, index in position.items():
            unpadded.setdefault(_LEADING_ZEROS.sub("", key), []).append(index)
        for key in unknown:
            alike = unpadded.get(_LEADING_ZEROS.sub("", key), [])
            position[key] = alike[0] if len(alike) == 1 else -1
    return np.array([position[key] for key in keys], dtype=np.intp)


def maker(cell: Any) -> str:
    """Give a manufacturer's first word: `Philips` and `Philips Medical Systems` are one company."""
    word = re.search(r"[^\W_]+", label_text(cell))
    return word[0].upper() if word else ""


def cell_in_status(column: str, label: str) -> str:
    """A column and its label for a row's status, which is exported and so never holds an ID or a path."""
    if _PATH.search(label) or any(map(is_identifier, column.split(SEPARATOR))):
        return f"its {column}"
    return f"{column} {label!r}"


def patient_id_columns(table: pd.DataFrame) -> list[str]:
    """The columns that hold a patient's ID, the most reliable first."""
    return [name for name in patient_columns(table.columns) if may_be_ids(table[name].to_numpy())]


def may_be_ids(cells: np.ndarray) -> bool:
    """Whether the cells have no fractions. A column `ID` with fractions is the feature inverse difference."""
    return cells.dtype.kind != "f" or not (np.floor(cells) < cells).any()
