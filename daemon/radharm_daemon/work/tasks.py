"""What the worker processes do: make a case's result, and deliver one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from radharm_daemon.core import (
    MACHINE_CHANGE,
    NOTES,
    STATUS,
    Case,
    CaseError,
    InputError,
    Predecessor,
    Result,
    build,
    protocol_name,
    scanner_name,
    to_rows,
    to_table,
    worst,
)
from radharm_daemon.processes import silence_core_log
from radharm_daemon.state.results import Outcome, Row, Summary, is_augmented
from radharm_daemon.work.problems import failures_and_skips
from radharm_daemon.work.routes import MATCHED_AS_CHANGE, Route


@dataclass(frozen=True)
class CaseTask:
    """Extract `cases`, or take the raw rows of `earlier`; then run the rest of the route's recipe.

    `note` is added to the notes of each extracted row. `changes` has, by scanner and protocol, the label
    of the change of its machine that the scan came after.
    """

    route: str
    cases: Sequence[Case] = ()
    objects: Sequence[str] = ()
    earlier: Outcome | None = None
    note: str = ""
    changes: Mapping[tuple[str, str], str] = field(default_factory=dict)


@dataclass(frozen=True)
class DeliveryTask:
    """A stored result on its way to one of its route's outputs."""

    route: str
    output: str
    uid: str
    created: float
    model_id: str | None
    predecessors: Sequence[Predecessor]
    outcome: Outcome
    files: Sequence[Path]


def _change_before(outcome: Outcome, task: CaseTask) -> str:
    scan = _summary(outcome.raw)
    return task.changes.get((scan.scanner, scan.protocol), "")


def _extract(task: CaseTask, route: Route) -> Outcome:
    """Only the rows name the protocol, so a scan is extracted again if its batch was not the likely one."""
    likely = next(filter(route.change_for_images, task.changes.values()), "")
    outcome = extract_after(likely, task, route)
    change = route.change_for_images(_change_before(outcome, task)) if outcome.raw else likely
    return outcome if change == likely else extract_after(change, task, route)


def extract_after(change: str, task: CaseTask, route: Route) -> Outcome:
    """Extract a task's cases as scans from after this change of their machine, if any."""
    result = route.recipe.extract(task.cases, change)
    if task.note:
        for row in (*result.rows, *result.matched):
            row[NOTES] = "; ".join(filter(None, dict.fromkeys([row[NOTES], task.note])))
    failures, skips = failures_and_skips(result, task.cases, route.config.rois)
    result = route.recipe.widened(result)
    return Outcome(
        raw=result.rows,
        matched=[row | {MATCHED_AS_CHANGE: change} for row in result.matched] if change else result.matched,
        roles=result.roles,
        pictures=result.pictures,
        objects=list(task.objects),
        failures=failures,
        skips=skips,
    )


def _summary(finished: Sequence[Row]) -> Summary:
    rows = [row for row in finished if not is_augmented(row)]
    return Summary(
        rois=", ".join(row["roi_name"] for row in rows),
        status=worst(row[STATUS] for row in rows),
        scanner=scanner_name(rows[0]) or "Unnamed scanner",
        protocol=protocol_name(*rows),
    )


def _finish(outcome: Outcome, route: Route, change: str) -> Outcome:
    """Run the raw rows through the route's table augmenters and model."""
    raw = to_table(route.rows_for_model(outcome.raw, outcome.matched, outcome.roles, change), outcome.roles)
    if route.model and change:
        raw = raw.assign(**{MACHINE_CHANGE: change})
    try:
        table, failures = route.finish(raw, outcome.roles), []
    except InputError as error:  # an augmenter refused the rows
        table, failures = route.harmonize(raw, outcome.roles), [str(error)]
    finished = to_rows(table)
    harmonized = []
    if route.model:
        harmonized = [name for name in route.model.features if name in table]
    return replace(
        outcome,
        finished=finished,
        features=route.recipe.features_in(raw, outcome.roles),
        harmonized=harmonized,
        failures=outcome.failures + failures,
        summary=_summary(finished),
    )


def _warm_up(route: Route) -> None:
    """Import and compile now, so that the first case is as quick as the rest."""
    from radharm_daemon.core import roi_picture  # noqa: F401

    route.recipe.extraction.prepare()


def start_case_worker(routes: Mapping[str, Route]) -> Callable[[CaseTask], Outcome]:
    """Prepare a worker process, and return the function that it calls for each case."""
    silence_core_log()
    for route in routes.values():
        _warm_up(route)

    def work(task: CaseTask) -> Outcome:
        outcome = task.earlier or _extract(task, routes[task.route])
        if not outcome.raw:
            return outcome
        return _finish(outcome, routes[task.route], _change_before(outcome, task))

    return work


def start_delivery_worker(routes: Mapping[str, Route]) -> Callable[[DeliveryTask], None]:
    """Set up the outputs in a worker process, and return the function that it calls for each delivery."""
    outputs = {}
    for route in routes.values():
        for name, step in route.outputs.items():
            outputs[route.name, name] = build("output", step)

    def deliver(task: DeliveryTask) -> None:
        output = outputs.get((task.route, task.output))
        if output is None:
            raise CaseError(f"the route {task.route!r} no longer has this output")
        result = Result(
            uid=task.uid,
            created=datetime.fromtimestamp(task.created).astimezone(),
            route=task.route,
            raw=to_table(task.outcome.raw, task.outcome.roles),
            table=pd.DataFrame(task.outcome.finished),
            features=task.outcome.features,
            files=task.files,
            model_id=task.model_id,
            harmonized=task.outcome.harmonized,
            predecessors=task.predecessors,
        )
        output.deliver(result)

    return deliver
