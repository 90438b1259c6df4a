"""What the worker processes do: make a case's result, and deliver one."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from radharm.columns import AUGMENTATION, OK, STATUS, feature_columns
from radharm.errors import CaseError, InputError, Problem
from radharm.imaging import Case
from radharm.pipeline.case import CaseResult, extract_case
from radharm.pipeline.table import to_table, widen
from radharm.plugin.output import Predecessor, Result
from radharm.plugin.step import build
from radharm_daemon.state.format_1 import roles_of_format_1
from radharm_daemon.state.results import Outcome, Row, Summary
from radharm_daemon.work.chains import Chain, measured_columns

# The settings that tell one protocol from another. Exposure is left out: it is modulated for each patient.
_PROTOCOL = {
    "acq_kernel": "{}",
    "acq_kvp": "{:g} kV",
    "acq_field_strength_t": "{:.2g} T",
    "acq_te_ms": "TE {:.0f} ms",
    "acq_slice_thickness_mm": "{:.2g} mm",
}


@dataclass(frozen=True)
class Job:
    """Extract `cases`, or take the raw rows of `earlier`; then run the rest of the route's chain."""

    route: str
    cases: Sequence[Case] = ()
    objects: Sequence[str] = ()
    earlier: Outcome | None = None


@dataclass(frozen=True)
class Parcel:
    """A stored result on its way to one of its route's outputs."""

    route: str
    output: str
    uid: str
    created: float
    model_id: str | None
    predecessors: Sequence[Predecessor]
    outcome: Outcome
    files: Sequence[Path]


def _records(table: pd.DataFrame) -> list[Row]:
    names = table.columns.tolist()
    cells = table.to_numpy(dtype=object).tolist()
    return [
        {name: None if cell is pd.NA else cell for name, cell in zip(names, row, strict=True)}
        for row in cells
    ]


def _told(problems: Iterable[Problem]) -> list[str]:
    """Each reason once, after the ROIs that it holds for."""
    rois: dict[str, list[str]] = {}
    for problem in problems:
        rois.setdefault(problem.reason, []).extend([repr(problem.roi_name)] if problem.roi_name else [])
    return [f"ROI {', '.join(names)}: {reason}" if names else reason for reason, names in rois.items()]


def _extract(job: Job, chain: Chain) -> Outcome:
    result = CaseResult()
    for case in job.cases:
        result.extend(extract_case(case, chain.plan))
    rows, pictures = result.rows, result.pictures
    long = to_table(rows, result.roles)
    wide, _ = widen(long, result.roles, chain.config)
    if wide is not long:
        by_roi = {rows[position]["roi_name"]: png for position, png in reversed(pictures.items())}
        rows = _records(wide)
        pictures = {
            position: by_roi[row["roi_name"]]
            for position, row in enumerate(rows)
            if row["roi_name"] in by_roi
        }
    return Outcome(
        raw=rows,
        pictures=pictures,
        objects=list(job.objects),
        failures=_told(problem for problem in result.problems if problem.failed),
        skips=_told(problem for problem in result.problems if not problem.failed),
    )


def _summary(finished: Sequence[Row]) -> Summary:
    rows = [row for row in finished if not isinstance(row.get(AUGMENTATION), str)]

    def first(name: str) -> object:
        """In a wide row, the first sequence's."""
        return next((cell for key, cell in rows[0].items() if key.endswith(name) and pd.notna(cell)), None)

    return Summary(
        rois=", ".join(row["roi_name"] for row in rows),
        status=next((row[STATUS] for row in rows if row[STATUS] != OK), OK),
        scanner=" ".join(str(part) for part in map(first, ("acq_manufacturer", "acq_model")) if part)
        or "Unnamed scanner",
        protocol=", ".join(form.format(value) for name, form in _PROTOCOL.items() if (value := first(name))),
    )


def _finish(outcome: Outcome, chain: Chain) -> Outcome:
    raw = to_table(outcome.raw, roles_of_format_1(outcome.raw))
    try:
        table, failures = chain.finish(raw), []
    except InputError as error:
        table, failures = chain.harmonize(raw), [str(error)]
    finished = _records(table)
    try:
        features = feature_columns(raw.columns, chain.config.features, chain.config.exclude)
    except InputError:  # an extractor with names of its own
        features = measured_columns(raw)
    return replace(
        outcome,
        finished=finished,
        features=features,
        harmonized=[name for name in chain.model.features if name in table] if chain.model else [],
        failures=outcome.failures + failures,
        summary=_summary(finished),
    )


def _rehearse(chain: Chain) -> None:
    """Import and compile now, so that the first case is as quick as the rest."""
    import radharm.imaging.picture  # noqa: F401

    chain.plan.extractor.prepare()


def start_worker(chains: Mapping[str, Chain]) -> Callable[[Job], Outcome]:
    # What the core logs for one table, such as the keys that a join missed, would name patients.
    logging.getLogger("radharm").setLevel(logging.CRITICAL)
    for chain in chains.values():
        _rehearse(chain)

    def work(job: Job) -> Outcome:
        outcome = job.earlier or _extract(job, chains[job.route])
        return _finish(outcome, chains[job.route]) if outcome.raw else outcome

    return work


def start_courier(chains: Mapping[str, Chain]) -> Callable[[Parcel], None]:
    outputs = {
        (route, name): build("output", step)
        for route, chain in chains.items()
        for name, step in chain.outputs.items()
    }

    def deliver(parcel: Parcel) -> None:
        if (output := outputs.get((parcel.route, parcel.output))) is None:
            raise CaseError(f"the route {parcel.route!r} no longer has this output")
        result = Result(
            uid=parcel.uid,
            created=datetime.fromtimestamp(parcel.created).astimezone(),
            route=parcel.route,
            raw=to_table(parcel.outcome.raw, roles_of_format_1(parcel.outcome.raw)),
            table=pd.DataFrame(parcel.outcome.finished),
            features=parcel.outcome.features,
            files=parcel.files,
            model_id=parcel.model_id,
            harmonized=parcel.outcome.harmonized,
            supersedes=parcel.predecessors[0].uid if parcel.predecessors else None,
            predecessors=parcel.predecessors,
        )
        output.deliver(result)

    return deliver
