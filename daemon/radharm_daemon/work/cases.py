"""Writing planned cases to the cases table, and withdrawing results whose objects have been replaced."""

import logging
import sqlite3
import time
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Row

from radharm_daemon.config import NodeConfig
from radharm_daemon.state.database import Database, insert, update
from radharm_daemon.state.dismiss import DISMISSED
from radharm_daemon.state.results import current_result, end_result, uses_only_current_objects
from radharm_daemon.state.spool import IMAGES_DELETED
from radharm_daemon.work.absent import awaiting_fetches, note_absent_series
from radharm_daemon.work.objects import Objects
from radharm_daemon.work.planner import NOT_ASSEMBLED, PlannedCase, plan
from radharm_daemon.work.routes import Route

log = logging.getLogger(__name__)

STILL_SENDING = "its sender is still connected or copying, so more may come"
BROKEN_OFF = (
    "its transfer broke off, so images may be missing. Send the series again, or start it as it is with "
    "`radharm retry` and the case's number"
)
REPLACED = "its images or masks were replaced, and gave no result"
_RESUME_DELIVERIES = """
    UPDATE deliveries INDEXED BY deliveries_by_result
    SET state = 'pending', reason = '', attempts = 0, due = ?
    WHERE state = 'failed' AND instr(reason, ?) AND result_id IN (SELECT id FROM results WHERE case_id = ?)
"""


def _images(inputs: str) -> str:
    """Take the images' digest from a case's `IMAGES/MASKS`."""
    return inputs.partition("/")[0]


def set_state(
    database: Database, case_id: int, state: str, reason: str = "", due: float | None = None
) -> None:
    """Move a case to a state. It will start at the time `due`, or never if that is None."""
    update(database, "cases", case_id, {"state": state, "reason": reason, "due": due, "updated": time.time()})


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
        uids = sorted(self._objects.related(series_uid))
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                return self._plan(uids)
        except (sqlite3.OperationalError, OSError):  # The engine waits for the disk.
            raise
        except Exception as error:  # No input may stop the node.
            log.exception("Series %s: %s", series_uid, NOT_ASSEMBLED)
            with self._database:
                self._give_up(series_uid, uids, f"{NOT_ASSEMBLED} ({type(error).__name__})")
            return {}

    def _stored(self, uids: Collection[str]) -> dict[int, Row]:
        query = "SELECT cases.* FROM uses JOIN cases ON id = case_id WHERE uses.series_uid = ?"
        cases = {}
        for uid in uids:
            for case in self._database.execute(query, [uid]):
                cases[case["id"]] = case
        return cases

    def _find(self, route: str, key: str) -> Row | None:
        query = "SELECT * FROM cases WHERE route = ? AND key = ?"
        return self._database.execute(query, [route, key]).fetchone()

    def _plan(self, uids: Sequence[str]) -> dict[int, PlannedCase]:
        group = self._objects.load(uids)
        entries = plan(group, self._config, self._routes)
        if self._config.node.pacs:
            note_absent_series(self._database, group, self._config)
            entries = [awaiting_fetches(self._database, entry, self._config) for entry in entries]
        before = self._stored(uids)
        planned = {self._update(entry): entry for entry in entries}
        for case_id, case in before.items():
            if case_id not in planned:
                self._retire(case, entries)
        for case_id, entry in planned.items():
            if entry.quiet_from is not None:  # all its files are there
                self._database.execute(_RESUME_DELIVERIES, [time.time(), IMAGES_DELETED, case_id])
        self._objects.mark_planned(group)
        return {case_id: entry for case_id, entry in planned.items() if entry.cases}

    def _give_up(self, series_uid: str, uids: Sequence[str], reason: str) -> None:
        """Mark the cases of these series as failed, so that they are planned again only on request."""
        database = self._database
        if not self._find("", series_uid):
            explanation = {
                "route": "",
                "key": series_uid,
                "series_uid": series_uid,
                "patient_id": "",
                "inputs": "",
                "title": f"Series {series_uid}",
                "state": "failed",
                "reason": "",
                "updated": time.time(),
            }
            case_id = insert(database, "cases", explanation)
            database.execute("INSERT INTO uses VALUES (?, ?)", [series_uid, case_id])
        for case in self._stored(uids).values():
            if case["state"] != "done" or self._withdraw_if_stale(case["id"]):
                set_state(database, case["id"], "failed", reason)
        database.executemany("UPDATE series SET dirty = 0 WHERE uid = ?", [[uid] for uid in uids])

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
        case = self._find(entry.route, entry.key)
        if case and case["inputs"] == entry.inputs:
            has_started = entry.cases and case["state"] != "waiting"
            if has_started or case["reason"] == DISMISSED:
                return int(case["id"])
        state, reason, due = self._next_step(entry, case["tried"] if case else "")
        values = {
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
            "updated": time.time(),
        }
        if case:
            case_id = int(case["id"])
            update(database, "cases", case_id, values)
        else:
            case_id = insert(database, "cases", values)
        database.execute("DELETE FROM uses WHERE case_id = ?", [case_id])
        database.executemany("INSERT INTO uses VALUES (?, ?)", [(uid, case_id) for uid in entry.uses])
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

    def _retire(self, case: Row, entries: Sequence[PlannedCase]) -> None:
        """Delete a case that is no longer planned, unless its result is still valid and has no successor."""
        same_series = [entry for entry in entries if entry.header.series_uid == case["series_uid"]]
        if same_series and all(entry.keeps_earlier_result for entry in same_series):
            self._withdraw_if_stale(case["id"])
            if current_result(self._database, case["id"]):
                set_state(self._database, case["id"], "done", same_series[0].reason)
                return
        end_result(self._database, case["id"], "its series now gives other cases")
        self._database.execute("DELETE FROM cases WHERE id = ?", [case["id"]])
