"""Many cases: find them, extract them in parallel, and gather one table."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from radharm.config import Config, ConfigSource, load_config
from radharm.errors import InputError, Problem
from radharm.imaging import Case, Catalog, index
from radharm.parallel import run_tasks
from radharm.pipeline.case import CaseResult, Plan, extract_case
from radharm.pipeline.resume import Finished
from radharm.pipeline.table import to_table, widen

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

PathArgument = str | PathLike[str]
Inputs = PathArgument | Iterable[PathArgument]
Patterns = str | Sequence[str] | None
Params = PathArgument | Mapping[str, Any] | None
OnProblem = Callable[[Problem], object]


def log_problem(found: Problem) -> None:
    log.warning("%s: %s", "Failed" if found.failed else "Skipped", found)


def input_paths(inputs: Inputs) -> list[Path]:
    """Absolute paths, since workers on a cluster have their own working folders."""
    return [Path(path).absolute() for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]


def _catalog(
    inputs: Inputs, mask: PathArgument | None, config: Config, jobs: int | None, scheduler: str | None
) -> Catalog:
    return index(
        input_paths(inputs), Path(mask).absolute() if mask else None, config, jobs=jobs, scheduler=scheduler
    )


def _crashed(case: Case) -> CaseResult:
    return CaseResult(problems=[case.problem("its worker process crashed or ran out of memory")])


def _extract(case: Case, plan: Plan) -> CaseResult:
    try:
        return extract_case(case, plan)
    except MemoryError:
        return CaseResult(problems=[case.problem("out of memory")])


def extract_cohort(
    inputs: Inputs,
    config: Config,
    *,
    mask: PathArgument | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    cache: PathArgument | None = None,
    pictures: bool = False,
    on_problem: OnProblem = log_problem,
) -> CaseResult:
    """Every case's rows, in an order that does not depend on the workers. No row at all is an error."""
    plan = Plan.from_config(config, pictures)
    catalog = _catalog(inputs, mask, config, jobs, scheduler)
    cohort = CaseResult(problems=list(catalog.problems))
    for found in cohort.problems:
        on_problem(found)
    finished, paths, done = None, [], {}
    if cache is not None and catalog.cases:
        finished = Finished(Path(cache), plan, config)
        paths = [finished.path(case) for case in catalog.cases]
        done = {at: result for at, path in enumerate(paths) if (result := finished.get(path)) is not None}
        if done:
            log.info("%d of %d cases are unchanged since the last run.", len(done), len(paths))
    pending = [case for at, case in enumerate(catalog.cases) if at not in done]
    fresh = run_tasks(
        partial(_extract, plan=plan), pending, jobs, scheduler, "Extracting", _crashed, plan.extractor.prepare
    )
    for at, result in zip((at for at in range(len(catalog.cases)) if at not in done), fresh, strict=True):
        done[at] = result
        if finished:
            finished.put(paths[at], result)
    for at in sorted(done):
        cohort.extend(done[at])
        for found in done[at].problems:
            on_problem(found)
    if finished:
        finished.keep_only(paths)
    if not cohort.rows:
        cause = f"The first problem: {cohort.problems[0]}" if cohort.problems else "No image was found."
        raise InputError(f"Nothing was extracted. {cause}")
    return cohort


def overridden(config: ConfigSource, rois: Patterns, params: Params) -> Config:
    """The config, with the ROIs and the parameter file that were given beside it."""
    config = load_config(config)
    changes: dict[str, Any] = {"rois": rois} if rois else {}
    if params is not None:
        changes["extractor"] = {**dict(config.extractor), "params": params}
    return config.model_copy(update={key: value for key, value in load_config(changes) if key in changes})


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
    on_problem: OnProblem = log_problem,
) -> pd.DataFrame:
    """Raw features, one row for each series and ROI.

    `rois` and `params` override the config. Finished cases are kept in the folder `cache`, if one is
    given. `on_problem` hears of each file, series or ROI that gave no row; by default they are logged.
    """
    config = overridden(config, rois, params)
    cohort = extract_cohort(
        inputs, config, mask=mask, jobs=jobs, scheduler=scheduler, cache=cache, on_problem=on_problem
    )
    table, _ = widen(to_table(cohort.rows, cohort.roles), cohort.roles, config)
    return table


def inspect(
    inputs: Inputs, config: ConfigSource = None, *, on_problem: OnProblem = log_problem
) -> pd.DataFrame:
    """One row for each series, from headers alone: identity, `acq_*`, masks and problems."""
    import pandas as pd

    catalog = _catalog(inputs, None, load_config(config), None, None)
    for found in catalog.problems:
        on_problem(found)
    if not (rows := catalog.inspect()):
        raise InputError("No image series was found.")
    return pd.DataFrame(rows)
