"""A catalog's cases as the scans that image correctors work on: their columns, and opening them lazily."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from radharm.config import Config
from radharm.data.scan import Roi, Scan
from radharm.errors import CaseError, InputError, Problem, nearest
from radharm.io.cases import Case
from radharm.io.cases.opening.scan import open_scan, scan_columns
from radharm.io.tables import load_table
from radharm.recipe.extraction import Extraction
from radharm.recipe.segmenting import is_segmented


def with_scan_columns(
    cases: Sequence[Case], needed: Sequence[str], config: Config, discreet: bool = False
) -> list[Case]:
    """Give each case the `columns` of its scan. Those `needed` may come from the config's joins.

    `discreet` keeps IDs and paths out of messages, and lets a column that no scan has pass as missing.
    """
    rows = [_own_columns(case) for case in cases]
    if needed and cases:
        table = _joined(pd.DataFrame(rows, dtype=object), needed, config, discreet)
        for name in needed:
            if name in table:
                for row, cell in zip(rows, table[name].tolist(), strict=True):
                    row[name] = None if pd.isna(cell) else cell
            elif not discreet:
                raise InputError(
                    f"The image correctors need the column {name!r}, which no scan has. "
                    f"{nearest(name, table.columns)} It can come from DICOM, a manifest or a `join`."
                )
    return [replace(case, columns=row) for case, row in zip(cases, rows, strict=True)]


def _own_columns(case: Case) -> dict[str, Any]:
    # A file that cannot be opened is reported when it is extracted.
    with suppress(CaseError):
        return {**case.identity, **scan_columns(case)}
    return dict(case.identity)


def _joined(table: pd.DataFrame, needed: Sequence[str], config: Config, discreet: bool) -> pd.DataFrame:
    joins = []
    if not set(needed) <= set(table.columns):
        # A table that is joined by ROI says nothing about a whole scan.
        joins = [join for join in config.join if "roi_name" not in join.key]
    missing = {name: codes for name, codes in config.missing.items() if name in needed}
    reading = config.model_copy(update={"join": joins, "missing": missing, "features": None, "exclude": ()})
    return load_table(table, reading, needed, labels=needed, discreet=discreet)


def has_rois(case: Case, extraction: Extraction) -> bool:
    """Whether a scan has masks, or will get ROIs from a segmenter."""
    return bool(case.masks) or is_segmented(case, extraction.segmenters)


def open_with_rois(case: Case, extraction: Extraction) -> tuple[Scan, Sequence[Roi], list[Problem]]:
    """Open a scan with whichever of its ROIs can be opened, and say why the others cannot."""
    if not has_rois(case, extraction):
        return open_scan(case), [], []
    try:
        opened = extraction.open(case)
    except CaseError as error:
        return open_scan(case), [], [case.problem(str(error))]
    return opened.scan, opened.rois, opened.problems


def distinct_scans(cases: Sequence[Case]) -> list[Case]:
    """Merge the cases that share an image, as a manifest's rows do if it has one for each ROI."""
    by_image: dict[object, Case] = {}
    for case in cases:
        # The runs of an unevenly spaced series share their source, and differ in their grids.
        origin = None if isinstance(case.image, Path) else tuple(case.image.grid.origin)
        key = (case.identity.get("patient_id"), case.identity.get("series_uid"), case.source, origin)
        first = by_image.setdefault(key, case)
        if first is not case:
            by_image[key] = replace(first, masks=(*first.masks, *case.masks))
    return list(by_image.values())
