"""The scans of a cohort that image correctors learn from, including those without a mask."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import SEQUENCE
from radharm.data.labels import label_key
from radharm.data.modality import find_modality
from radharm.data.scan import Roi, Scan
from radharm.io.cases import Case, Catalog
from radharm.io.cases.opening.scan import open_scan
from radharm.model.images import columns_fitted
from radharm.options.section import as_list
from radharm.plugin.fitting.rows import Rows, has_other_label
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.step import Step
from radharm.recipe.augment import refuse_table_augmenters
from radharm.recipe.extraction import Extraction
from radharm.recipe.recipe import Recipe
from radharm.recipe.scans import distinct_scans, has_rois, open_with_rois, with_scan_columns
from radharm.recipe.segmenting import is_segmented

SERVED_THE_FIT = "it has no mask, so it gives no row and only serves the image correctors' fit"


def scans_to_correct(catalog: Catalog, recipe: Recipe, learning: bool = True) -> Scans:
    """Give the scans for the recipe's image correctors, and give the catalog's cases their `columns`.

    When the correctors are `learning`, a scan that is meant to calibrate them needs no mask.
    """
    config = recipe.with_joins
    refuse_table_augmenters(config)
    if recipe.images:
        needed, plugins = recipe.images.columns_needed(), [type(step) for step in recipe.images.steps]
    else:
        needed = columns_fitted(config.image_correctors)
        plugins = [step.plugin for step in config.image_correctors]
    unmasked = []
    if learning and any(plugin.learns_from_unmasked_scans for plugin in plugins):
        unmasked = _unmasked_cases(catalog)
    cases = with_scan_columns([*catalog.cases, *unmasked], needed, config)
    catalog.cases = cases[: len(catalog.cases)]

    calibrating = cases[len(catalog.cases) :]
    if catalog.cases:
        calibrating = _meant_to_calibrate(calibrating, cases, needed, config)
    sources = {case.source for case in calibrating}
    series = {case.identity.get("series_uid") for case in calibrating} - {"", None}
    lacking = set(catalog.lacking_masks)
    for position, problem in enumerate(catalog.problems):
        if problem in lacking and (problem.source in sources or problem.series_uid in series):
            catalog.problems[position] = replace(problem, reason=SERVED_THE_FIT, failed=False)
    return _as_scans(cases, recipe.extraction)


def _as_scans(cases: Sequence[Case], extraction: Extraction) -> Scans:
    """Make the scans to fit on, from cases that have their `columns`."""
    cases = distinct_scans(cases)
    # A fit opens a scan several times, and a segmenter may take minutes.
    segmented: dict[int, Sequence[Roi]] = {}

    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        if position in segmented:
            return open_scan(cases[position]), segmented[position]
        # A fault of the masks is reported when the case is extracted.
        scan, rois, _ = open_with_rois(cases[position], extraction)
        if is_segmented(cases[position], extraction.segmenters):
            segmented[position] = rois
        return scan, rois

    table = pd.DataFrame([dict(case.columns) for case in cases])
    return Scans(table, opener, masked=np.array([has_rois(case, extraction) for case in cases], dtype=bool))


def _unmasked_cases(catalog: Catalog) -> list[Case]:
    """The scans without a mask that may serve a fit: those of a modality that is also measured."""
    measured = {case.identity.get("modality") or "" for case in catalog.cases}
    if not measured or "" in measured:
        return list(catalog.unmasked)
    return [case for case in catalog.unmasked if (case.identity.get("modality") or "") in {*measured, ""}]


def _meant_to_calibrate(
    unmasked: Sequence[Case], cases: Sequence[Case], needed: Sequence[str], config: Config
) -> list[Case]:
    """Among scans with masks, choose those without one that `fit_on` names or that may be half of a pair.

    The mask of any other was probably forgotten.
    """
    protocols = defaultdict(set)
    for case in cases:
        protocols[_subject_of(case)].add(_protocol_of(case, needed))
    chosen = []
    for case in unmasked:
        is_paired = bool(case.identity.get("patient_id")) and len(protocols[_subject_of(case)]) > 1
        if is_paired or any(_is_named_by_fit_on(case, step) for step in config.image_correctors):
            chosen.append(case)
    return chosen


def _subject_of(case: Case) -> tuple[object, ...]:
    return tuple(case.identity.get(name) for name in ("patient_id", "modality", SEQUENCE))


def _protocol_of(case: Case, needed: Sequence[str]) -> tuple[str, ...]:
    """The values in which the two scans of a pair differ."""
    modality = find_modality(case.identity.get("modality"))
    # MR sequences differ in thickness without being a pair.
    sizes = () if modality and modality.has_sequences else ("acq_slice_thickness_mm", "acq_slice_spacing_mm")
    return tuple(label_key(case.columns.get(name)) for name in (*needed, *sizes))


def _is_named_by_fit_on(case: Case, step: Step) -> bool:
    fit_on = step.options.get("fit_on") or {}
    row = Rows(pd.DataFrame([case.columns]), own_status=True)
    for name, wanted in fit_on.items():
        if name not in row or has_other_label(row, name, as_list(wanted))[0]:
            return False
    return bool(fit_on)
