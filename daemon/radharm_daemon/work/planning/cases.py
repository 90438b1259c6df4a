"""Writing planned cases to the cases table, and withdrawing results whose objects have been replaced."""

import logging
import time
from collections.abc import Mapping, Sequence

from radharm_daemon.config import NodeConfig
from radharm_daemon.state.cases import (
    DISMISSED,
    STILL_SENDING,
    CaseRow,
    add_case,
    case_with_key,
    cases_using,
    delete_case,
    set_state,
    set_uses,
    update_case,
)
from radharm_daemon.state.database import DISK_ERRORS, Database, write_transaction
from radharm_daemon.state.deliveries import resume_deliveries
from radharm_daemon.state.results import current_result, end_result, uses_only_current_objects
from radharm_daemon.state.series import related_series, stop_planning
from radharm_daemon.state.spool import IMAGES_DELETED
from radharm_daemon.work.arrivals.objects import Objects
from radharm_daemon.work.planning.absent import awaiting_fetches, note_absent_series
from radharm_daemon.work.planning.planner import NOT_ASSEMBLED, PlannedCase, plan
from radharm_daemon.work.routes import Route

log = logging.getLogger(__name__)

BROKEN_OFF = (
    "its transfer broke off, so images may be missing. Send the series again, or start it as it is with "
    "`radharm retry` and the case's number"
)
REPLACED = "its images or masks were replaced, and gave no result"


def _images(inputs: str) -> str:
    """Take the images' digest from a case's `IMAGES/MASKS`."""
    return inputs.partition("/")[0]


class Cases:
    """Keeps the cases table in step with the objects that have been received."""

    def __init__(
        self, config: NodeConfig, routes: Mapping[str, Route], database: Database, objects: Objects
    ) -> None:
        self._config, self._routes, self._database, self._objects = config, routes, database, objects
        # A sender that a restart cut off gets the whole quiet time, counted from the restart, to go on.
        self._started = time.time()

    def plan(self, series_uid: str) -> dict[int, PlannedCase]:
        """Update the cases of a series and of all linked series. Return those that can run, by number."""
        uids = sorted(related_series(self._database, series_uid))
        try:
            with write_transaction(self._database):
                return self._plan(uids)
        except DISK_ERRORS:  # The engine waits for the disk.
            raise
        except Exception as error:  # No input may stop the node.
            log.exception("Series %s: %s", series_uid, NOT_ASSEMBLED)
            with self._database:
                self._give_up(series_uid, uids, f"{NOT_ASSEMBLED} ({type(error).__name__})")
            return {}

    def _plan(self, uids: Sequence[str]) -> dict[int, PlannedCase]:
        group = self._objects.load(uids)
        entries = plan(group, self._config, self._routes)
        if self._config.node.pacs:
            note_absent_series(self._database, group, self._config)
            entries = [awaiting_fetches(self._database, entry, self._config) for entry in entries]
        before = cases_using(self._database, uids)
        planned = {self._update(entry): entry for entry in entries}
        for case in before:
            if case["id"] not in planned:
                self._retire(case, entries)
        for case_id, entry in planned.items():
            if entry.quiet_from is not None:  # all its files are there
                resume_deliveries(self._database, case_id, IMAGES_DELETED)
        self._objects.mark_planned(group)
        return {case_id: entry for case_id, entry in planned.items() if entry.cases}

    def _give_up(self, series_uid: str, uids: Sequence[str], reason: str) -> None:
        """Mark the cases of these series as failed, so that they are planned again only on request."""
        database = self._database
        if not case_with_key(database, "", series_uid):
            case_id = add_case(
                database,
                route="",
                key=series_uid,
                series_uid=series_uid,
                patient_id="",
                inputs="",
                title=f"Series {series_uid}",
                state="failed",
                reason="",
            )
            set_uses(database, case_id, [series_uid])
        for case in cases_using(database, uids):
            if case["state"] != "done" or self._withdraw_if_stale(case["id"]):
                set_state(database, case["id"], "failed", reason)
        stop_planning(database, uids)

    def _next_step(self, entry: PlannedCase, tried: str) -> tuple[str, str, float | None]:
        """Decide a changed case's state, the reason for it, and when the case starts.

        `tried` holds the inputs with which the case last ran, and is empty if it never has.
        """
        if entry.quiet_from is None:
            return entry.state, entry.reason, None
        # If the images of a case that has run are changing, wait: only half of them may have been resent.
        same_images, first_images = _images(tried) == _images(entry.inputs), not tried
        if entry.complete and (same_images or first_images):
            return "queued", "", min(entry.quiet_from, time.time())
        if entry.held_back:
            return "waiting", entry.held_back, None
        if entry.still_sending:
            return "waiting", STILL_SENDING, None
        # Some senders never release an association, so trust a series that has exactly the listed images.
        if entry.broken_off and not same_images and not (first_images and entry.as_listed):
            return "waiting", BROKEN_OFF, None
        quiet = self._config.node.quiet_seconds
        due = min(max(entry.quiet_from, self._started), time.time()) + quiet
        return "waiting", f"{entry.reason}. It starts once nothing has come for {quiet:g} s", due

    def _update(self, entry: PlannedCase) -> int:
        database = self._database
        case = case_with_key(database, entry.route, entry.key)
        if case and case["inputs"] == entry.inputs:
            has_started = entry.cases and case["state"] != "waiting"
            if has_started or case["reason"] == DISMISSED:
                return case["id"]
        state, reason, due = self._next_step(entry, case["tried"] if case else "")
        values: CaseRow = {
            "route": entry.route,
            "key": entry.key,
            "patient_id": entry.header.patient_id,
            "series_uid": entry.header.series_uid or entry.key,
            "title": entry.title,
            "inputs": entry.inputs,
            "state": state,
            "reason": self._objects.without_paths(reason),
            "due": due,
            "awaits_mask": entry.awaits_mask,
            "attempts": 0,
        }
        if case:
            case_id = case["id"]
            update_case(database, case_id, **values)
        else:
            case_id = add_case(database, **values)
        set_uses(database, case_id, entry.uses)
        # An outdated result stays in exports only while a new one is on its way.
        if due is None and reason != STILL_SENDING:
            self._withdraw_if_stale(case_id)
        return case_id

    def _withdraw_if_stale(self, case_id: int) -> bool:
        result = current_result(self._database, case_id)
        if result is None or uses_only_current_objects(self._database, result["id"]):
            return False
        end_result(self._database, case_id, REPLACED)
        return True

    def _retire(self, case: CaseRow, entries: Sequence[PlannedCase]) -> None:
        """Delete a case that is no longer planned, unless its result is still valid and has no successor."""
        same_series = [entry for entry in entries if entry.header.series_uid == case["series_uid"]]
        if same_series and all(entry.keeps_earlier_result for entry in same_series):
            self._withdraw_if_stale(case["id"])
            if current_result(self._database, case["id"]):
                set_state(self._database, case["id"], "done", same_series[0].reason)
                return
        end_result(self._database, case["id"], "its series now gives other cases")
        delete_case(self._database, case["id"])
