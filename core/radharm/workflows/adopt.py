"""Adding the batches in tables or images to a saved model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.data.feature_names import is_feature_name
from radharm.errors import InputError, NothingToAdoptError
from radharm.io.tables import Tables, naming
from radharm.io.tables.read import is_table_file, read_table
from radharm.model import Model
from radharm.model.reading import load_for
from radharm.recipe.arguments import (
    Inputs,
    OnProblem,
    Params,
    PathArgument,
    Patterns,
    input_paths,
    log_problem,
    model_for,
)
from radharm.summaries.fitting import adopt_summaries
from radharm.summaries.pool import Summaries, summaries_in

# What reads images is imported late, because tables do not need it.
if TYPE_CHECKING:
    from radharm.io.cases import Case, Catalog
    from radharm.recipe.cohort import CohortRunner
    from radharm.recipe.recipe import Recipe


def adopt(
    model: Model | PathArgument,
    inputs: Inputs | Summaries | pd.DataFrame,
    config: ConfigSource = None,
    *,
    mask: PathArgument | None = None,
    rois: Patterns = None,
    params: Params = None,
    jobs: int | None = None,
    on_problem: OnProblem = log_problem,
) -> Model:
    """Add the new batches in tables, summaries or images to a copy of a model.

    Args:
        model: A fitted model, or its file.
        inputs: One or more tables of raw features; or summaries; or folders, image files and manifests.
        config: Says how to extract the images and which tables to join, where that is not to be as in
            the fit. Its correctors are not used. If it names an outcome, a new batch that is confounded
            with it is logged as a warning, as is a chain that removes a difference in size.
        mask: A mask file to use for the images, as in `extract`.
        rois: Names or patterns of the ROIs to measure, in place of the config's.
        params: Extraction parameters, in place of the config's, as in `extract`.
        jobs: The number of processes; by default, one for each core.
        on_problem: Called for each series or ROI that gives no row.

    Returns:
        The extended model. Batches that it already knew keep their values.

    Raises:
        InputError: The inputs have no new batch or other extraction settings, or a step cannot adopt.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> model = radharm.fit(example_table(), {"correctors": {"use": "combat", "batch": "acq_kernel"}})
        >>> radharm.write_table(example_table().assign(acq_kernel="BONE"), "bone.csv")
        >>> radharm.adopt(model, "bone.csv").steps[0].batches_
        ['SHARP', 'SOFT', 'BONE']
    """
    if summaries := summaries_in(inputs):
        return adopt_summaries(model_for(model, []), summaries)
    if isinstance(inputs, pd.DataFrame):
        return _adopt_table(model_for(model, []), inputs, config, config)
    paths = input_paths(cast(Inputs, inputs))
    model = model_for(model, paths)
    tables = [path for path in paths if _is_feature_table(path, model)]
    if tables == paths:
        return _adopt_table(model, tables, config, config)
    if tables:
        raise InputError(f"{tables[0]} is a table of features. Adopt from tables or from images, not both.")

    from radharm.recipe.cohort import CohortRunner
    from radharm.recipe.recipe import Recipe, config_for

    recipe = Recipe.from_config(config_for(config, model, rois, params), model)
    runner = CohortRunner(jobs, on_problem=on_problem)
    if model.images:
        return _adopt_scans(model, runner.find(paths, recipe.config, mask), recipe, runner)
    raw = recipe.table(runner.find_and_extract(paths, recipe, mask))
    return _adopt_extracted(model, raw, recipe.config)


def adopt_cases(model: Model, cases: Sequence[Case], recipe: Recipe) -> Model:
    """Adopt in this process from cases that are already paired, such as a node's."""
    from radharm.io.cases import Catalog
    from radharm.recipe.cohort import CohortRunner

    return _adopt_scans(model, Catalog(recipe.config, list(cases)), recipe, CohortRunner(jobs=1))


def _adopt_extracted(model: Model, table: pd.DataFrame, config: Config) -> Model:
    # A config without joins leaves those of the fit in force, as in `run`.
    return _adopt_table(model, table, config if config.join else None, config)


def _adopt_table(model: Model, table: Tables, reading: ConfigSource, config: ConfigSource) -> Model:
    """Adopt from a table that is read as `reading` says, and check the result for the config's outcome."""
    from radharm.workflows.fit_checks import warn_after_adoption  # Its statistics take a while to import.

    loaded = load_for(model, table, reading)
    with naming(table):
        # A config without joins keeps the model from joining again what is joined already.
        extended = model.adopt(loaded, {"shared_ids": load_config(reading).shared_ids})
    warn_after_adoption(extended, loaded, load_config(config))
    return extended


def _adopt_scans(model: Model, catalog: Catalog, recipe: Recipe, runner: CohortRunner) -> Model:
    """Let the image correctors adopt from the scans, and then the feature correctors from their output."""
    from radharm.recipe.calibration import scans_to_correct

    if not (catalog.cases or catalog.unmasked):
        raise InputError("No image was found.")
    scans = scans_to_correct(catalog, recipe)
    images = model.images.adopt(scans)
    extended = replace(model, images=images, builds_on=images.id)
    if model.steps and catalog.cases:
        matched = recipe.table(runner.extract(catalog, recipe.with_images(images)), matched=True)
        try:
            extended = _adopt_extracted(extended, matched, recipe.config)
        except NothingToAdoptError:
            if images is model.images:
                raise
    else:
        runner.tell(catalog.problems)
        if images is model.images:
            raise NothingToAdoptError(f"The scans have no batch that is new to {images.names}.")
    return extended.as_extension_of(model, scans.rows.table)


def _is_feature_table(path: Path, model: Model) -> bool:
    """Whether a file is a table and no manifest. pyradiomics' tables have `Image` and `Mask` columns too."""
    if not is_table_file(path):
        return False
    columns = [str(name) for name in read_table(path).columns]
    has_features = any(name in model.features or is_feature_name(name) for name in columns)
    return has_features or "image" not in map(str.casefold, columns)
