"""Each machine's results by scan date, measured against the model's calibration and laid out for plots."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from radharm_daemon.core import counted, is_outside_calibration
from radharm_daemon.monitor.drift import (
    LIMIT,
    WINDOW,
    distances,
    measured_by_protocol,
    present_drift,
    results_by_machine,
)
from radharm_daemon.state.changes import OPEN, Change, changes_found, source_of
from radharm_daemon.state.database import Database
from radharm_daemon.state.lists import ScanRow

MOST_POINTS, MOST_PROTOCOLS = 300, 6


@dataclass(frozen=True)
class Point:
    """`x` and `height` run from 0 to 1; `lane` is the position of the result's protocol."""

    result: ScanRow
    x: float
    lane: int
    height: float | None


@dataclass(frozen=True)
class Trend:
    """The results of one machine under one route.

    `warnings` describe the present, and `history` describes drift that is over. The plot's vertical axis
    ends at `top` standard deviations. `marks` are the first points after the `changes`.
    """

    scanner: str
    machine: str
    route: str
    scans: int
    protocols: Sequence[str]
    points: Sequence[Point]
    top: int
    warnings: Sequence[str]
    history: Sequence[str]
    drifting: bool
    changes: Sequence[Change]
    marks: Sequence[Point]

    @property
    def changed(self) -> bool:
        """Whether the scans that come now are after a change that is not absorbed or adopted."""
        return any(change["present"] and change["verdict"] == OPEN for change in self.changes)

    @property
    def drifted(self) -> bool:
        """Whether a distance over the limit points to the machine, and not just to an unusual patient."""
        return self.drifting or bool(self.history)


def _outside_calibration(results: Sequence[ScanRow]) -> list[str]:
    """A warning for each protocol that the model does not cover, for as long as it has such a result."""
    outside = [row for row in results if is_outside_calibration(row["status"])]
    counts = Counter(row["protocol"] or "unstated" for row in outside)
    return [f"Outside the calibration: {name} ({counted(count, 'scan')})" for name, count in counts.items()]


def _earlier_drift(measured: Sequence[ScanRow]) -> list[str]:
    """Report the dates of the last period of drift that is over, since its results are still in exports."""
    if len(measured) <= WINDOW:
        return []
    drifting = np.median(sliding_window_view(distances(measured), WINDOW), axis=1) > LIMIT
    ends = np.flatnonzero(drifting[:-1] & ~drifting[1:])
    if not len(ends):
        return []
    first = last = int(ends[-1])
    while first > 0 and drifting[first - 1]:
        first -= 1
    far = [row for row in measured[first : last + WINDOW] if (row["drift"] or 0) > LIMIT]
    return [f"Drifted earlier: {counted(len(far), 'scan')} from {far[0]['day']} to {far[-1]['day']}"]


def _history(results: Sequence[ScanRow]) -> list[str]:
    """Describe the drift that is over, for each protocol."""
    return [note for rows in measured_by_protocol(results).values() for note in _earlier_drift(rows)]


def _positions(results: Sequence[ScanRow]) -> list[float]:
    """Places on a time axis from 0 to 1. The scans of one day are spread over it in their order."""
    scans_on = Counter(row["day"] for row in results)
    placed = Counter[str]()
    days = []
    for row in results:
        days.append(date.fromisoformat(row["day"]).toordinal() + placed[row["day"]] / scans_on[row["day"]])
        placed[row["day"]] += 1
    span = days[-1] - days[0]
    return [(day - days[0]) / span if span else 0.5 for day in days]


def _trend(
    scanner: str, machine: str, route: str, results: Sequence[ScanRow], changes: Sequence[Change]
) -> Trend:
    shown = results[-MOST_POINTS:]
    latest_first = list(dict.fromkeys(row["protocol"] for row in reversed(shown)))
    protocols = sorted(latest_first[:MOST_PROTOCOLS])
    labels = [protocol or "unstated" for protocol in protocols]
    if len(latest_first) > len(protocols):
        labels.append("others")
    farthest = max(row["drift"] or 0 for row in shown)
    top = math.ceil(min(max(1.2 * LIMIT, farthest), 6 * LIMIT))
    points = []
    for row, x in zip(shown, _positions(shown), strict=True):
        lane = protocols.index(row["protocol"]) if row["protocol"] in protocols else len(protocols)
        height = None if row["drift"] is None else min(row["drift"] / top, 1)
        points.append(Point(row, x, lane, height))
    drift, history = present_drift(results), _history(results)
    warnings = [*drift, *_outside_calibration(results)]
    own = [change for change in changes if source_of(change)[:3] == (route, scanner, machine)]
    first_after = {row["change"]: row["id"] for row in reversed(results) if row["change"]}
    marks = [point for point in points if point.result["id"] in first_after.values()]
    return Trend(
        scanner, machine, route, len(results), labels, points, top, warnings, history, bool(drift), own, marks
    )


def trends(database: Database) -> list[Trend]:
    """Judge every machine's current results, under each route. Those with warnings come first."""
    changes = changes_found(database)
    found = [_trend(*source, results, changes) for source, results in results_by_machine(database).items()]
    return sorted(found, key=lambda trend: (not (trend.warnings or trend.changed), not trend.history))
