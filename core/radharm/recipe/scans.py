"""A catalog's cases as the scans that image correctors work on: their columns, and opening them lazily."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config, load_config
from radharm.data.scan import Roi, Scan
from radharm.errors import CaseError, InputError, Problem, nearest
from radharm.io.cases import Case, Catalog
from radharm.io.cases.opening import open_scan, scan_columns
from radharm.io.tables import load_table
from radharm.model import Model
from radharm.model.joins import found_joins
from radharm.plugin.image_correctors.scans import Scans
from radharm.recipe.case import Plan
from radharm.recipe.segmenting import is_segmented


def with_scan_columns(
    cases: Sequence[Case], needed: Sequence[str], config: Config, discreet: bool = False
) -> list[Case]:
    """Give each case the `columns` of its scan. Those `needed` may come from the config's joins.

    Args:
        cases: The cases.
        needed: The columns that image correctors name.
        config: Its `join` and `missing` count.
        discreet: Keep IDs and paths out of messages, and let a column that no scan has pass as missing.

    Raises:
        InputError: A join fails, or no scan has a needed column.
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


def calibration_cases(catalog: Catalog) -> list[Case]:
    """The scans without a mask that may serve a fit: those of a modality that is also measured."""
    measured = {case.identity.get("modality") or "" for case in catalog.cases}
    if not measured or "" in measured:
        return list(catalog.unmasked)
    return [case for case in catalog.unmasked if (case.identity.get("modality") or "") in {*measured, ""}]


def with_joins_of(model: Model, config: Config) -> Config:
    """The config, with the `join` and `missing` of the model's fit if it has no join of its own."""
    if config.join:
        return config
    fitted = load_config({"join": found_joins(model), "missing": model.reading["missing"]})
    return config.model_copy(update={"join": fitted.join, "missing": {**fitted.missing, **config.missing}})


def _has_rois(case: Case, plan: Plan) -> bool:
    return bool(case.masks) or is_segmented(case, plan.segmenters)


def open_with_rois(case: Case, plan: Plan) -> tuple[Scan, Sequence[Roi], list[Problem]]:
    """Open a scan with whichever of its ROIs can be opened, and say why the others cannot."""
    if not _has_rois(case, plan):
        return open_scan(case), [], []
    try:
        opened = plan.open(case)
    except CaseError as error:
        return open_scan(case), [], [case.problem(str(error))]
    return opened.scan, opened.rois, opened.problems


def as_scans(cases: Sequence[Case], plan: Plan) -> Scans:
    """Make the scans to fit on, from cases that have their `columns`."""
    cases = distinct_scans(cases)
    # A fit opens a scan several times, and a segmenter may take minutes.
    segmented: dict[int, Sequence[Roi]] = {}

    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        if position in segmented:
            return open_scan(cases[position]), segmented[position]
        # A fault of the masks is reported when the case is extracted.
        scan, rois, _ = open_with_rois(cases[position], plan)
        if is_segmented(cases[position], plan.segmenters):
            segmented[position] = rois
        return scan, rois

    table = pd.DataFrame([dict(case.columns) for case in cases])
    return Scans(table, opener, masked=np.array([_has_rois(case, plan) for case in cases], dtype=bool))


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
