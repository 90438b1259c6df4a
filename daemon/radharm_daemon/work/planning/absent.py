"""Noting the series that masks name and the node lacks, and keeping cases waiting until they are fetched."""

import time
from collections.abc import Mapping
from dataclasses import replace

from radharm_daemon.config import NodeConfig
from radharm_daemon.core import Header
from radharm_daemon.intake.associations import Unfinished
from radharm_daemon.state.database import Database
from radharm_daemon.state.fetches import (
    FETCHING,
    FOUND,
    NOT_FETCHED,
    WANTED,
    FetchRow,
    drop_fetch,
    fetches_for,
    find_fetch,
    has_all_objects,
    queue_fetch,
    update_fetch,
)
from radharm_daemon.state.series import is_dirty
from radharm_daemon.work.arrivals.objects import Series
from radharm_daemon.work.planning.planner import PlannedCase


def _lacks_images(mask: Header, series_uid: str, group: Mapping[str, Series], mask_is_new: bool) -> bool:
    """Whether a series that a mask names is absent, incomplete, or was deleted before the mask came."""
    series, listed = group.get(series_uid), set(mask.references[series_uid])
    if series is None:
        # A mask may give a wrong series UID, and still list the right images.
        present = {header.instance_uid for other in group.values() for header in other.headers}
        return not listed or not listed <= present
    if series.deleted:
        return mask_is_new
    if series.transfer is Unfinished.BROKEN or series.to_resend:
        return True
    return not listed <= {header.instance_uid for header in series.headers}


def _want(
    database: Database, mask: Header, series_uid: str, group: Mapping[str, Series], quiet: float
) -> None:
    masks, images = group[mask.series_uid], group.get(series_uid)
    known = find_fetch(database, series_uid)
    # A mask has its series fetched once. If the PACS lacks some of the images too, asking on would not help.
    if known and (known["state"] == FOUND or known["mask_arrived"] >= masks.arrived):
        return
    # The mask's sender may be about to send the images itself.
    if masks.transfer is Unfinished.OPEN or (images and images.transfer is Unfinished.OPEN):
        return
    due = time.time()
    if images:
        due = min(images.arrived, due) + quiet
    queue_fetch(
        database, WANTED, series_uid, mask.study_uid, mask.written_id, mask_series=mask.series_uid, due=due
    )
    update_fetch(database, series_uid, mask_arrived=masks.arrived)


def note_absent_series(database: Database, group: Mapping[str, Series], config: NodeConfig) -> None:
    """Queue what a group's masks lack, and take back what has come meanwhile without being asked for."""
    lacking = set()
    for series in group.values():
        is_new = is_dirty(database, series.uid)
        for mask in series.headers:
            if not mask.is_mask or mask.damage or mask.location.path in series.deleted:
                continue
            for series_uid in filter(None, mask.references):
                is_queued = find_fetch(database, series_uid) is not None
                if _lacks_images(mask, series_uid, group, is_new or is_queued):
                    lacking.add(series_uid)
                    _want(database, mask, series_uid, group, config.node.quiet_seconds)
    for fetch in fetches_for(database, group):
        if fetch["state"] != FOUND and fetch["series_uid"] not in lacking:
            drop_fetch(database, fetch["series_uid"])


def _reason(fetch: FetchRow) -> str:
    return f"{NOT_FETCHED}: {fetch['reason']}" if fetch["reason"] else FETCHING


def awaiting_fetches(database: Database, entry: PlannedCase, config: NodeConfig) -> PlannedCase:
    """Keep a case from starting on a part of its series, and say why a mask still waits."""
    fetches = fetches_for(database, entry.uses)
    if not entry.cases:
        if fetches and entry.state == "waiting":
            named = fetches[0]["series_uid"]
            return replace(entry, reason=f"{_reason(fetches[0])} (series {named})")
        return entry
    for fetch in fetches:
        # With `sequences`, any series that is fetched for the mask can change which one a rule picks.
        is_needed = fetch["series_uid"] in entry.uses or bool(config.sequences)
        if entry.complete or not is_needed or fetch["state"] not in (WANTED, FOUND):
            continue
        if not has_all_objects(database, fetch):
            return replace(entry, held_back=_reason(fetch))
    return entry
