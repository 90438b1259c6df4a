"""Many cases: find them, extract them in parallel, and gather one table."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from radharm.config import Config, ConfigSource, load_config
from radharm.errors import InputError, Problem
from radharm.io.cases import Case, Catalog, index
from radharm.recipe.case import CaseResult, Plan, extract_case
from radharm.recipe.resume import ResumeCache
from radharm.recipe.segmenting import build_segmenters, with_segmented_cases
from radharm.recipe.table import to_table, widen
from radharm.runtime.parallel import run_tasks

if TYPE_CHECKING:
    import pandas as pd

    from radharm.model import Model

log = logging.getLogger(__name__)

PathArgument = str | PathLike[str]
Inputs = PathArgument | Iterable[PathArgument]
Patterns = str | Sequence[str] | None
Params = PathArgument | Mapping[str, Any] | None
OnProblem = Callable[[Problem], object]


def log_problem(problem: Problem) -> None:
    """Log why a file, series or ROI gave no row."""
    log.warning("%s: %s", "Failed" if problem.failed else "Skipped", problem)


def input_paths(inputs: Inputs) -> list[Path]:
    """Make the inputs' paths absolute, since workers on a cluster have their own working folders."""
    if isinstance(inputs, str | PathLike):
        inputs = [inputs]
    return [Path(path).absolute() for path in inputs]


def find_cases(
    inputs: Inputs,
    mask: PathArgument | None,
    config: Config,
    jobs: int | None,
    scheduler: str | None,
    warm_up: Callable[[], object] | None = None,
) -> Catalog:
    """Read the inputs' headers, and group them into cases. Workers that read headers also run `warm_up`."""
    mask_path = Path(mask).absolute() if mask else None
    catalog = index(input_paths(inputs), mask_path, config, jobs=jobs, scheduler=scheduler, warm_up=warm_up)
    return with_segmented_cases(catalog, build_segmenters(config))


def warm_up_for(plan: Plan, cache: PathArgument | None) -> Callable[[], object] | None:
    """Give what gets a worker ready to extract, unless an earlier run may have left nothing to extract."""
    if cache is not None and Path(cache).exists():
        return None
    return plan.prepare


def _crashed(case: Case) -> CaseResult:
    return CaseResult(problems=[case.problem("its worker process crashed or ran out of memory")])


def _extract(case: Case, plan: Plan) -> CaseResult:
    try:
        return extract_case(case, plan)
    except MemoryError:
        return CaseResult(problems=[case.problem("out of memory")])


def _extract_all(
    cases: Sequence[Case], plan: Plan, jobs: int | None, scheduler: str | None
) -> Iterator[CaseResult]:
    task = partial(_extract, plan=plan)
    return run_tasks(task, cases, jobs, scheduler, "Extracting", _crashed, plan.prepare)


def _extract_with_cache(
    cases: Sequence[Case], plan: Plan, cache: ResumeCache, jobs: int | None, scheduler: str | None
) -> list[CaseResult]:
    """Extract the cases that the cache lacks, and store each as soon as it is done."""
    paths = [cache.path(case) for case in cases]
    results, pending = {}, {}
    for position, path in enumerate(paths):
        stored = cache.get(path)
        if stored is None:
            pending[position] = cases[position]
        else:
            results[position] = stored
    if results:
        log.info("%d of %d cases are unchanged since the last run.", len(results), len(cases))
    extracted = _extract_all(list(pending.values()), plan, jobs, scheduler)
    for position, result in zip(pending, extracted, strict=True):
        results[position] = result
        cache.put(paths[position], result)
    cache.keep_only(paths)
    return [results[position] for position in range(len(cases))]


def extract_cohort(
    inputs: Inputs,
    config: Config,
    *,
    mask: PathArgument | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cache: PathArgument | None = None,
    pictures: bool = False,
    model: Model | None = None,
    on_problem: OnProblem = log_problem,
) -> CaseResult:
    """Find and extract all cases. With a model that has image correctors, there are matched rows too."""
    plan = Plan.from_config(config, pictures)
    catalog = find_cases(inputs, mask, config, jobs, scheduler, warm_up_for(plan, cache))
    if model and model.images:
        from radharm.recipe.scans import with_joins_of, with_scan_columns

        needed = model.images.columns_needed()
        catalog.cases = with_scan_columns(catalog.cases, needed, with_joins_of(model, config))
        plan = replace(plan, images=model.images)
    return extract_catalog(
        catalog, plan, config, jobs=jobs, scheduler=scheduler, cache=cache, on_problem=on_problem
    )


def extract_catalog(
    catalog: Catalog,
    plan: Plan,
    config: Config,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    cache: PathArgument | None = None,
    on_problem: OnProblem = log_problem,
) -> CaseResult:
    """Extract all cases, in an order that does not depend on the workers. No row at all is an error."""
    cohort = CaseResult(problems=list(catalog.problems))
    for problem in catalog.problems:
        on_problem(problem)
    if cache is None or not catalog.cases:
        results = list(_extract_all(catalog.cases, plan, jobs, scheduler))
    else:
        finished = ResumeCache(Path(cache), plan, config)
        results = _extract_with_cache(catalog.cases, plan, finished, jobs, scheduler)
    for result in results:
        cohort.extend(result)
        for problem in result.problems:
            on_problem(problem)
    if not cohort.rows:
        cause = f"The first problem: {cohort.problems[0]}" if cohort.problems else "No image was found."
        if cohort.problems and cohort.problems[0] in catalog.lacking_masks:
            cause += ". Scans without masks need a config with `segmenters`, also when a model is applied."
        raise InputError(f"Nothing was extracted. {cause}")
    return cohort


def model_for(model: Model | PathArgument, inputs: Sequence[Path]) -> Model:
    """Open a model if its file is given, and let it look for its joined tables beside the inputs."""
    from radharm.model import Model, load_model
    from radharm.model.joins import near_inputs

    return near_inputs(model if isinstance(model, Model) else load_model(model), inputs)


def overridden(config: ConfigSource, rois: Patterns, params: Params, model: Model | None = None) -> Config:
    """Load the config. A model supplies the keys that it lacks, and `rois` and `params` replace its own."""
    config = load_config(config)
    if model:
        from radharm.model.rules import with_rules_of

        rois_were_chosen = rois or "rois" in config.model_fields_set
        config = with_rules_of(model, config)
        if config.rois and not rois_were_chosen:
            log.info("Measuring the model's ROIs: %s. --roi chooses others.", ", ".join(config.rois))
    changes: dict[str, Any] = {}
    if rois:
        changes["rois"] = rois
    if params is not None:
        changes["extractor"] = {**dict(config.extractor), "params": params}
    checked = load_config(changes)
    return config.model_copy(update={key: getattr(checked, key) for key in changes})


def extract(
    inputs: Inputs,
    config: ConfigSource = None,
    *,
    mask: PathArgument | None = None,
    rois: Patterns = None,
    params: Params = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cache: PathArgument | None = None,
    model: Model | PathArgument | None = None,
    on_problem: OnProblem = log_problem,
) -> pd.DataFrame:
    """Compute raw features from images and their masks.

    Args:
        inputs: One or more DICOM folders, files or zip archives, image files or manifests.
        config: A YAML file or a mapping. By default, every ROI gets the built-in extractor's features.
        mask: A mask file, for images that do not come with theirs.
        rois: Patterns of the ROI names to measure. They replace the config's.
        params: A pyradiomics parameter file, its content, or a preset's name. It replaces the config's,
            but not that of a sequence with its own extractor.
        jobs: The number of worker processes. By default, one for each core.
        scheduler: The address of a Dask scheduler to run on instead.
        cache: A folder that keeps finished cases, so that a later call extracts only what changed.
        model: A model or its file. It supplies the ROI, sequence and extractor keys that the config
            lacks, and its image correctors are applied. That gives the table that its `apply` takes.
        on_problem: Called for each file, series or ROI that gave no row. By default it is logged.

    Returns:
        One row for each series and ROI, or with `wide` for each study or patient and ROI.

    Raises:
        InputError: The config is wrong, or no case gave a row.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> table = radharm.extract(example_dicom("scans"), rois="GTV", jobs=1)
        >>> table["patient_id"].tolist(), "original_glcm_Contrast" in table
        (['SIM-001', 'SIM-002'], True)
    """
    inputs = input_paths(inputs)
    model = None if model is None else model_for(model, inputs)
    config = overridden(config, rois, params, model)
    cohort = extract_cohort(
        inputs,
        config,
        mask=mask,
        jobs=jobs,
        scheduler=scheduler,
        cache=cache,
        model=model,
        on_problem=on_problem,
    )
    rows = cohort.matched or cohort.rows
    table, _ = widen(to_table(rows, cohort.roles), cohort.roles, config, rows)
    return table


def inspect(
    inputs: Inputs, config: ConfigSource = None, *, on_problem: OnProblem = log_problem
) -> pd.DataFrame:
    """List a cohort's series with their scan parameters, masks and problems, from headers alone.

    Args:
        inputs: One or more DICOM folders, files or zip archives, image files or manifests.
        config: A YAML file or a mapping. Its keys on how images are read count.
        on_problem: Called for each file or series that would give no row. By default it is logged.

    Returns:
        One row for each series.

    Raises:
        InputError: The config is wrong, or no image was found.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_dicom
        >>> radharm.inspect(example_dicom("scans"))["acq_kernel"].tolist()
        ['SOFT', 'SHARP']
    """
    import pandas as pd

    catalog = find_cases(inputs, None, load_config(config), None, None)
    for problem in catalog.problems:
        on_problem(problem)
    rows = catalog.inspect()
    if not rows:
        raise InputError("No image series was found.")
    return pd.DataFrame(rows)
