"""Fitting a config's image correctors on a catalog's scans, or getting those scans ready for a model's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from radharm.config import Config
from radharm.data.columns import SEQUENCE
from radharm.data.labels import label_key
from radharm.data.modality import find_modality
from radharm.errors import InputError
from radharm.io.cases import Case, Catalog
from radharm.model import Model
from radharm.model.images import columns_fitted
from radharm.options.section import as_list
from radharm.plugin.fitting.rows import Rows, has_other_label
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.step import Step
from radharm.recipe.augment import table_augmenters
from radharm.recipe.case import CaseResult, Plan
from radharm.recipe.scans import as_scans, calibration_cases, with_joins_of, with_scan_columns
from radharm.recipe.table import to_table, widen

SERVED_THE_FIT = "it has no mask, so it gives no row and only serves the image correctors' fit"


def scans_for_image_steps(
    catalog: Catalog, plan: Plan, config: Config, model: Model | None = None, learning: bool = True
) -> Scans:
    """Give the catalog's cases their `columns`, and make its scans.

    Args:
        catalog: The cases. It is changed in place.
        plan: Says which ROIs to open.
        config: The config, whose image correctors count if there is no model.
        model: A model with image correctors.
        learning: Whether the scans are learned from. One that is meant to calibrate then needs no mask.
    """
    refuse_table_augmenters(config)
    if model is None:
        needed = columns_fitted(config.image_correctors)
        plugins = [step.plugin for step in config.image_correctors]
    else:
        needed, config = model.images.columns_needed(), with_joins_of(model, config)
        plugins = [type(step) for step in model.images.steps]
    unmasked = []
    if learning and any(plugin.learns_from_unmasked_scans for plugin in plugins):
        unmasked = calibration_cases(catalog)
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
    return as_scans(cases, plan)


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


def matched_table(extracted: CaseResult, config: Config) -> pd.DataFrame:
    """Make the table of the features after the image correctors. It has the rows of the raw table."""
    rows, roles = extracted.matched, extracted.roles
    return widen(to_table(rows, roles), roles, config, rows)[0]


def refuse_table_augmenters(config: Config) -> None:
    """Raise `InputError` for augmenters that would have to work on features after image correctors."""
    for step in table_augmenters(config):
        raise InputError(
            f"The augmenter {step.use} copies rows of raw features, and image correctors need a scan for "
            "each row. Take one of the two out, or use an image augmenter."
        )
