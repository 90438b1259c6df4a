"""The pictures of the ROIs' outlines in the report of a run."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from radharm.data.columns import DRAWN, NOTES, ROI_ORIGIN
from radharm.data.labels import label_text
from radharm.data.parameters import PROTOCOL, Kind, scan_parameters
from radharm.io.picture import Parts, parts_in
from radharm.report.page import Outline
from radharm.report.wording import percent
from radharm.runtime.files import atomic

_MAX_PICTURES = 300


@dataclass(frozen=True)
class Gallery:
    """The pictures on the page, and a note on scattered ROIs and on pictures that were left out."""

    pictures: list[Outline]
    note: str


def make_gallery(table: pd.DataFrame, pictures: Mapping[int, bytes], archive: Path) -> Gallery:
    """Choose the pictures for the page. If they do not all fit, write them all to a ZIP file.

    ROIs of several parts come first, the most scattered ahead, and are the last to be left out.

    Args:
        table: The rows that the pictures show.
        pictures: A PNG for each row that has one, by the row's position.
        archive: The ZIP file's path.
    """
    rows, notes = sorted(pictures), []
    captions = _distinct_captions(table, rows)
    parts = {row: parts_in(pictures[row]) for row in rows}
    shares = {row: one.stray_share for row, one in parts.items() if one and one.number > 1}
    scattered = sorted(shares, key=lambda row: -shares[row])
    whole = [row for row in rows if row not in shares]
    if scattered:
        notes.append(
            f"ROIs of several parts ({len(scattered):,}) come first, with all but the largest part in red. "
            "The small panels show the second largest on its own slice, and the whole ROI across the slices."
        )
    archive.unlink(missing_ok=True)
    if len(rows) > _MAX_PICTURES:
        with atomic(archive) as draft, zipfile.ZipFile(draft, "w") as zipped:
            for row in rows:
                name = re.sub(r"[^\w-]+", "_", captions[row])[:60]
                zipped.writestr(f"{row + 1:06}_{name}.png", pictures[row])
        notes.append(f"Here are {_MAX_PICTURES} of {len(rows):,}; {archive.name} has all.")
        scattered = scattered[:_MAX_PICTURES]
        room = _MAX_PICTURES - len(scattered)
        whole = [whole[slot * len(whole) // room] for slot in range(room)]
    outlines = [
        Outline(captions[row], pictures[row], _remarks(table, row, parts[row]), row in shares)
        for row in (*scattered, *whole)
    ]
    return Gallery(outlines, " ".join(notes))


def _remarks(table: pd.DataFrame, row: int, parts: Parts | None) -> list[str]:
    """Give the number of an ROI's separate parts, and its row's notes."""
    remarks = []
    if parts and parts.number > 1:
        share = "under 0.1%" if parts.stray_share < 0.001 else percent(parts.stray_share)
        remarks.append(f"{parts.number:,} separate parts, {share} of the voxels outside the largest")
    elif parts:
        remarks.append("1 part")
    if NOTES in table and label_text(table[NOTES].iloc[row]):
        remarks.append(str(table[NOTES].iloc[row]))
    return remarks


def _distinct_captions(table: pd.DataFrame, rows: Sequence[int]) -> dict[int, str]:
    """Name each row. Where rows share a name, add what tells them apart."""
    captions = {row: _caption(table, row) for row in rows}
    # Dates and descriptions are not used: a report gets passed on.
    for kinds in (PROTOCOL, [Kind.SCANNER], [Kind.PER_SCAN]):
        for parameter in scan_parameters(*kinds):
            if parameter.column in table:
                _add_detail(captions, [parameter.caption(_rounded(cell)) for cell in table[parameter.column]])
    if "series_uid" in table:
        _add_detail(captions, [f"series …{uid[-8:]}" for uid in table["series_uid"].fillna("").astype(str)])
    for alike in _rows_with_one_caption(captions):
        for position, row in enumerate(alike, 1):
            captions[row] += f" · {position} of {len(alike)}"
    return captions


def _rounded(cell: object) -> object:
    return round(cell, 2) if isinstance(cell, float) else cell


def _add_detail(captions: dict[int, str], details: Sequence[str]) -> None:
    for alike in _rows_with_one_caption(captions):
        if len({details[row] for row in alike}) > 1:
            for row in alike:
                captions[row] = " · ".join(filter(None, (captions[row], details[row])))


def _rows_with_one_caption(captions: Mapping[int, str]) -> list[list[int]]:
    rows_by_caption = defaultdict(list)
    for row, caption in captions.items():
        rows_by_caption[caption].append(row)
    return [rows for rows in rows_by_caption.values() if len(rows) > 1]


def _caption(table: pd.DataFrame, row: int) -> str:
    parts = []
    has_sequence = "sequence" in table and label_text(table["sequence"].iloc[row])
    for name in ("patient_id", "sequence" if has_sequence else "modality", "roi_name"):
        if name in table:
            cell = table[name].iloc[row]
            if pd.notna(cell) and cell != "":
                parts.append(str(cell))
    if ROI_ORIGIN in table and table[ROI_ORIGIN].iloc[row] != DRAWN:
        parts.append(f"by {table[ROI_ORIGIN].iloc[row]}")
    return " · ".join(parts) or f"row {row + 1}"
