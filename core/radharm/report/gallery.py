"""The pictures of the ROIs' outlines in the report of a run."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from radharm.files import atomic

_MAX_PICTURES = 300


@dataclass(frozen=True)
class Gallery:
    """The caption and PNG of each picture on the page, and a note if some were left out."""

    pictures: list[tuple[str, bytes]]
    note: str


def make_gallery(table: pd.DataFrame, pictures: Mapping[int, bytes], archive: Path) -> Gallery:
    """Choose the pictures for the page. If they do not all fit, write them all to a ZIP file.

    Args:
        table: The rows that the pictures show.
        pictures: A PNG for each row that has one, by the row's position.
        archive: The ZIP file's path.
    """
    rows, note = sorted(pictures), ""
    archive.unlink(missing_ok=True)
    if len(rows) > _MAX_PICTURES:
        with atomic(archive) as draft, zipfile.ZipFile(draft, "w") as zipped:
            for row in rows:
                name = re.sub(r"[^\w-]+", "_", _caption(table, row))[:60]
                zipped.writestr(f"{row + 1:06}_{name}.png", pictures[row])
        note = f"Here are {_MAX_PICTURES} of {len(rows):,}, evenly spread; {archive.name} has all."
        rows = [rows[slot * len(rows) // _MAX_PICTURES] for slot in range(_MAX_PICTURES)]
    return Gallery([(_caption(table, row), pictures[row]) for row in rows], note)


def _caption(table: pd.DataFrame, row: int) -> str:
    parts = []
    for name in ("patient_id", "modality", "sequence", "roi_name"):
        if name in table:
            cell = table[name].iloc[row]
            if pd.notna(cell) and cell != "":
                parts.append(str(cell))
    return " · ".join(parts) or f"row {row + 1}"
