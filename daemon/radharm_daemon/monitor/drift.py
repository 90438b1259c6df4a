"""Which machines' latest results lie far from their model's calibration, and the words for a change."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from radharm_daemon.core import counted
from radharm_daemon.monitor.shifts import FEWEST_AFTER
from radharm_daemon.state.changes import ABSORBED, ADOPTED, OPEN, Change
from radharm_daemon.state.database import Database
from radharm_daemon.state.lists import ScanRow, scans_by_date

# Among the calibration's own cases the median distance is about 0.67 SD, as for any normal variable.
USUAL, LIMIT = 0.67, 1.5
# Drift is judged on the median of WINDOW scans in a row. Fewer will do, down to FEWEST.
WINDOW, FEWEST = 10, 3


def results_by_machine(
    database: Database, only_measured: bool = False
) -> dict[tuple[str, str, str], list[ScanRow]]:
    """Group the current results, oldest scan first, by scanner, machine and route."""
    by_machine = defaultdict(list)
    for row in scans_by_date(database, only_measured=only_measured):
        by_machine[row["scanner"], row["machine"], row["route"]].append(row)
    return dict(sorted(by_machine.items()))


def measured_by_protocol(results: Sequence[ScanRow]) -> dict[str, list[ScanRow]]:
    """Group the results that have a distance from the calibration."""
    by_protocol = defaultdict(list)
    for row in results:
        if row["drift"] is not None:
            by_protocol[row["protocol"] or "unstated"].append(row)
    return by_protocol


def distances(results: Sequence[ScanRow]) -> list[float]:
    return [row["drift"] for row in results if row["drift"] is not None]


def drift_of(measured: Sequence[ScanRow], scans: str = "results") -> list[str]:
    """Give a warning if the latest of these results lie too far from the calibration."""
    latest = distances(measured[-WINDOW:])
    if len(latest) < FEWEST:
        return []
    distance = statistics.median(latest)
    # The median of fewer scans strays further by chance, so the margin grows as its standard error does.
    if distance <= USUAL + (LIMIT - USUAL) * math.sqrt(WINDOW / len(latest)):
        return []
    return [f"Drift: the last {len(latest)} {scans} lie {distance:.1f} SD from the calibration"]


def present_drift(results: Sequence[ScanRow]) -> list[str]:
    """Judge one machine's results. Each protocol is judged too, so that a sound one hides no faulty one."""
    warnings = drift_of([row for row in results if row["drift"] is not None])
    if not warnings:
        for protocol, rows in measured_by_protocol(results).items():
            warnings += drift_of(rows, f"results of {protocol}")
    return warnings


def drifting_machines(database: Database) -> list[dict[str, Any]]:
    """List the `scanner`, `machine`, `route` and `warnings` of each machine that drifts at present."""
    drifting = []
    for (scanner, machine, route), results in results_by_machine(database, only_measured=True).items():
        warnings = present_drift(results)
        if warnings:
            drifting.append({"scanner": scanner, "machine": machine, "route": route, "warnings": warnings})
    return drifting


_CONSEQUENCES = {
    OPEN: "Their features are not comparable with the earlier ones.",
    ABSORBED: "Their features are comparable with this machine's first ones.",
    ADOPTED: "The model has adopted them.",
}


def describe_change(change: Change) -> str:
    """Say when a protocol changed, how, and what follows for its scans."""
    scans = counted(change["scans"], "scan")
    consequence = _CONSEQUENCES[change["verdict"]]
    if change["verdict"] == OPEN and change["scans"] < FEWEST_AFTER:
        consequence = "That is too few to tell whether the features are comparable with the earlier ones."
    return (
        f"{change['protocol'] or 'Its protocol'} changed on {change['day']}: {change['what_changed']}. "
        f"{scans} came after. {consequence}"
    )
