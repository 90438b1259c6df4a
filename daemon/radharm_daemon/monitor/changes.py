"""Watching each machine and protocol for a change, and judging whether the route's model absorbs it."""

import statistics
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise, takewhile
from operator import itemgetter

import numpy as np
import pandas as pd

from radharm_daemon.core import AUGMENTATION, NOISE_FREQUENCY, NOISE_HU, ColumnRoles, to_table
from radharm_daemon.monitor.drift import LIMIT
from radharm_daemon.monitor.shifts import (
    FEWEST_AFTER,
    FEWEST_BEFORE,
    WINDOW,
    Readings,
    is_absorbed,
    may_differ,
    starts_of_changes,
    what_changed,
)
from radharm_daemon.outputs.export import measured_rows
from radharm_daemon.state.changes import (
    ABSORBED,
    ADOPTED,
    OPEN,
    Note,
    Source,
    WatchedScan,
    scans_of,
    set_watched,
    sources_to_watch,
    store_note,
)
from radharm_daemon.state.database import Database
from radharm_daemon.state.results import (
    FullResult,
    Row,
    find_result,
    pack,
    unpack,
    unpack_matched,
    unpack_roles,
)
from radharm_daemon.work.routes import Route, digest

SCANS_PER_BATCH = 500
#: A change is judged on this many scans from each side of it.
SCANS_COMPARED = 40

Scans = Sequence[WatchedScan]


def _results(database: Database, scans: Scans) -> list[FullResult]:
    return list(filter(None, (find_result(database, scan["id"]) for scan in scans)))


def _readings(rows: pd.DataFrame, features: Sequence[str], scans: Scans) -> Readings:
    """Give each scan the median of its ROIs. Of one visit's series, such as phases, only the first counts."""
    if AUGMENTATION in rows:
        rows = rows[rows[AUGMENTATION].isna()]
    by_scan = rows.groupby("result_id")
    table = by_scan.median(numeric_only=True).reindex([scan["id"] for scan in scans])
    visits = [(scan["patient_id"] or scan["id"], scan["day"]) for scan in scans]
    table = table.astype(float)
    table.loc[[False, *(one == other for one, other in pairwise(visits))]] = np.nan
    if "acq_software" in rows:
        table = pd.concat(
            [table.drop(columns="acq_software", errors="ignore"), by_scan["acq_software"].first()], axis=1
        )
    return Readings.of(table, features)


def _raw_readings(results: Sequence[FullResult], scans: Scans) -> Readings:
    rows, roles = [], {}
    for result in results:
        stored = unpack(result["raw"])
        roles[result["roles"]] = unpack_roles(result["roles"], stored)
        rows += [{"result_id": result["id"], **row} for row in stored]
    combined = ColumnRoles.combined(roles.values())
    return _readings(to_table(rows, combined), combined.features, scans)


def _harmonized_readings(results: Sequence[FullResult], scans: Scans, route: Route) -> Readings:
    """The features as the model gives them, and the noise as its image correctors leave it."""
    rows = measured_rows(results, {route.name: route})
    matched = {result["id"]: unpack_matched(result["matched"]) for result in results}
    for name in (NOISE_HU, NOISE_FREQUENCY) if route.corrects_images else ():
        levels = {
            result_id: pd.Series([row.get(f"matched_{name}") for row in own], dtype=float).median()
            for result_id, own in matched.items()
        }
        rows[name] = rows["result_id"].map(levels)
    return _readings(rows, route.model.features if route.model else (), scans)


def _first_unwatched(scans: Scans) -> int:
    return next((place for place, scan in enumerate(scans) if not scan["watched"]), len(scans))


def _find_changes(database: Database, source: Source, scans: Scans) -> dict[int, str]:
    """Watch a batch from the first scan that is new, and give the label of each change by its first scan."""
    first = _first_unwatched(scans)
    labels = ["", *(scan["change"] for scan in scans[:first])]
    starts = {place: new for place, (old, new) in enumerate(pairwise(labels)) if new != old}
    end = min(first + SCANS_PER_BATCH, len(scans))
    if first < end:
        offset = max([0, first - WINDOW, *starts])
        window = scans[offset:end]
        for start in starts_of_changes(_raw_readings(_results(database, window), window), first - offset):
            # Models hold the label, so it stays the same when the change is found again. It shows no date.
            day = scans[offset + start]["day"]
            same_day = sum(scans[place]["day"] == day for place in starts)
            starts[offset + start] = f"change-{digest(source[1:], day, same_day)[:8]}"
    # The scans beyond the batch keep what they have until their turn.
    for place in range(max(end, 1), len(scans)):
        if scans[place]["change"] and scans[place]["change"] not in starts.values():
            starts[place] = scans[place]["change"]
    for place in range(first, len(scans)):
        scans[place]["watched"] = place < end
    return starts


def _distance(scans: Scans) -> float:
    return statistics.median([scan["drift"] for scan in scans if scan["drift"] is not None] or [np.nan])


def _verdict(database: Database, label: str, first: Scans, later: Scans, route: Route | None) -> str:
    """Compare the scans after a change with the source's first ones, as the route gives them."""
    if route and route.has_adopted(label):
        return ADOPTED
    scans = [*first, *later]
    results = _results(database, scans)
    raw = _raw_readings(results, scans)
    if raw.measured[len(first) :].sum() < FEWEST_AFTER:  # A new version is flagged at its first scan.
        return OPEN
    if route is None or route.model is None:
        return OPEN if may_differ(raw, len(first)) else ABSORBED
    if not first:  # Only the model's calibration shows what the machine's scans should be like.
        return OPEN if _distance(later) > LIMIT else ABSORBED
    if is_absorbed(raw, _harmonized_readings(results, scans, route), len(first)):
        return ABSORBED
    was_fitted_on_later_scans = _distance(first) > LIMIT and _distance(later) < 1
    return ABSORBED if was_fitted_on_later_scans else OPEN


def is_absorbed_by(
    database: Database, source: Source, trial: Route, matched: Mapping[int, list[Row]]
) -> bool:
    """Judge a change by the rows that a trial's image correctors give for some of the results after it."""
    periods = [list(scans) for _, scans in groupby(scans_of(database, source), itemgetter("change"))]
    first = _baseline(list(takewhile(lambda scans: not any(one["id"] in matched for one in scans), periods)))
    scans = [*first, *(scan for period in periods for scan in period if scan["id"] in matched)]
    results = _results(database, scans)
    for result in results[len(first) :]:
        result["matched"] = pack(matched[result["id"]])
    return is_absorbed(_raw_readings(results, scans), _harmonized_readings(results, scans, trial), len(first))


def _baseline(periods: Sequence[Scans]) -> Scans:
    """The scans that later ones must be like: the last of a source's first period that has enough."""
    return next((scans for scans in periods if len(scans) >= FEWEST_BEFORE), [])[-SCANS_COMPARED:]


def _note(database: Database, label: str, periods: Sequence[Scans], route: Route | None, basis: str) -> Note:
    """Describe and judge the change that began the last of these periods."""
    *earlier, period = periods
    before = earlier[-1][-SCANS_COMPARED:] if earlier else []
    around = [*before, *period[:SCANS_COMPARED]]
    what = what_changed(_raw_readings(_results(database, around), around), len(before))
    verdict = _verdict(database, label, _baseline(earlier), period[-SCANS_COMPARED:], route)
    return Note(label, what or period[0]["what_changed"] or "a slight shift", verdict, basis)


def _watch_source(database: Database, source: Source, route: Route | None, basis: str) -> int:
    scans = scans_of(database, source)
    settled = _first_unwatched(scans)
    starts = {0: "", **_find_changes(database, source, scans)}
    periods: list[Scans] = []
    stale: list[tuple[list[int], Note]] = []
    for start, end in pairwise([*starts, len(scans)]):
        periods.append(scans[start:end])
        ends_as_before = end < settled and scans[end]["change"] == starts[end]
        if ends_as_before and all(scan["judged"] == basis for scan in periods[-1] if scan["change"]):
            continue
        note = _note(database, starts[start], periods, route, basis) if starts[start] else Note()
        stale.append(([scan["id"] for scan in periods[-1] if itemgetter(*Note._fields)(scan) != note], note))
    with database:
        for watched, batch in groupby(scans[settled:], itemgetter("watched")):
            set_watched(database, [scan["id"] for scan in batch], watched)
        for result_ids, note in stale:
            store_note(database, result_ids, note)
    return len(scans) - settled + sum(len(result_ids) for result_ids, _ in stale)


def watch(database: Database, name: str, route: Route | None, basis: str) -> int:
    """Watch a batch of each source's new scans under a route, and return how many results that affects.

    `basis` changes whenever the route's harmonized values may, and the known changes are then judged anew.
    """
    sources = sources_to_watch(database, name, basis)
    return sum(_watch_source(database, source, route, basis) for source in sources)
