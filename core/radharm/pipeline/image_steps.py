"""Fitting a config's image correctors on a catalog's scans, or getting those scans ready for a model's."""

from dataclasses import replace

import pandas as pd

from radharm.config import Config
from radharm.correction.scans import Scans
from radharm.errors import InputError
from radharm.imaging import Catalog
from radharm.model import Model
from radharm.model.images import columns_fitted
from radharm.pipeline.augment import table_augmenters
from radharm.pipeline.case import CaseResult, Plan
from radharm.pipeline.scans import as_scans, calibration_cases, with_joins_of, with_scan_columns
from radharm.pipeline.table import to_table, widen

_SERVED_THE_FIT = "it has no mask, so it gives no row and only serves the image correctors' fit"


def scans_for_image_steps(
    catalog: Catalog, plan: Plan, config: Config, model: Model | None = None, learning: bool = True
) -> Scans:
    """Give the catalog's cases their `columns`, and make its scans.

    Args:
        catalog: The cases. It is changed in place.
        plan: Says which ROIs to open.
        config: The config, whose image correctors count if there is no model.
        model: A model with image correctors.
        learning: Whether the scans are learned from. Having no mask is then no failure.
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

    sources = {case.source for case in unmasked}
    series = {case.identity.get("series_uid") for case in unmasked} - {"", None}
    lacking = set(catalog.lacking_masks)
    for position, problem in enumerate(catalog.problems):
        if problem in lacking and (problem.source in sources or problem.series_uid in series):
            catalog.problems[position] = replace(problem, reason=_SERVED_THE_FIT, failed=False)
    return as_scans(cases, plan)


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
