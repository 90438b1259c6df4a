"""Cells read as labels, so that `B30f` equals `b30F ` and `5` equals `5.0`."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from radharm.columns import is_identifier

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
_PATH = re.compile(r"(^|\s)([~.]*/\S|[a-z]:[\\/]|\\\\)|\S/\S+/\S|\.(nii|gz|nrrd|mh[ad]|dcm)\b", re.IGNORECASE)
SEPARATOR = " / "


def label_text(cell: Any) -> str:
    """A cell as it is shown: trimmed, with numbers in one spelling. A missing cell gives the empty string."""
    if not isinstance(cell, str) and pd.isna(cell) is True:
        return ""
    text = " ".join(str(cell).split())
    if not _NUMBER.fullmatch(text):
        return text
    number = Decimal(text)
    # Seven digits, so that a value that was once stored in single precision keeps its label.
    return str(int(number)) if number == number.to_integral_value() else f"{float(number):.7g}"


def label_key(cell: Any) -> str:
    """What is compared: a cell's text without case and spaces."""
    return label_text(cell).casefold().replace(" ", "")


def label_texts(cells: Iterable[Any]) -> np.ndarray:
    """`label_text` of each cell."""
    return _for_each(label_text, cells)


def label_keys(cells: Iterable[Any]) -> np.ndarray:
    """`label_key` of each cell."""
    return _for_each(label_key, cells)


def _for_each(read: Callable[[Any], str], cells: Iterable[Any]) -> np.ndarray:
    items = cells.tolist() if isinstance(cells, np.ndarray) else list(cells)
    texts = {item: read(item) for item in set(items)}
    return np.array([texts[item] for item in items], dtype=object)


def unified(cells: Iterable[Any]) -> np.ndarray:
    """The cells' texts, with every spelling of a label replaced by its most common one."""
    texts = label_texts(cells)
    spellings, codes, counts = np.unique(texts, return_inverse=True, return_counts=True)
    commonest: dict[str, str] = {}
    for position in np.argsort(-counts, kind="stable"):
        commonest.setdefault(label_key(spellings[position]), spellings[position])
    return np.array([commonest[label_key(text)] for text in spellings], dtype=object)[codes]


def positions_in(labels: Iterable[Any], known: Iterable[str]) -> np.ndarray:
    """Each label's position among `known`, or -1."""
    position = {label_key(label): index for index, label in enumerate(known)}
    return np.array([position.get(key, -1) for key in label_keys(labels)], dtype=np.intp)


def maker(cell: Any) -> str:
    """A manufacturer's first word: `Philips` and `Philips Medical Systems` are one company."""
    word = re.search(r"[^\W_]+", label_text(cell))
    return word[0].upper() if word else ""


def cell_in_status(column: str, label: str) -> str:
    """Name a row's own cell for its status, which is exported and sent where IDs and paths must not go.

    Args:
        column: The column's name, or several joined by ` / `.
        label: The row's label in that column.

    Returns:
        The column and the label, or only the column if the label is an ID or a path.

    Example:
        >>> cell_in_status("site", "A"), cell_in_status("patient_id", "007")
        ("site 'A'", 'its patient_id')
    """
    if _PATH.search(label) or any(map(is_identifier, column.split(SEPARATOR))):
        return f"its {column}"
    return f"{column} {label!r}"


def listed(names: Iterable[Any], limit: int = 6) -> str:
    """The first few names, for a message."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
