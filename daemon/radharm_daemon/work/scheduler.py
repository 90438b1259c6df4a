"""Starting cases when they are due, and recording how they end."""

import logging
import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from radharm_daemon.config import NodeConfig
from radharm_daemon.core import STATUS
from radharm_daemon.state.cases import (
    CaseRow,
    case_numbers,
    find_case,
    first_due_case,
    next_due_time,
    postpone_case,
    set_state,
    update_case,
)
from radharm_daemon.state.changes import label_for_model, labels_for_new_scan
from radharm_daemon.state.database import DISK_ERRORS, Database, write_transaction
from radharm_daemon.state.fetches import find_fetch, has_all_objects
from radharm_daemon.state.results import Outcome, current_result, end_result, load_outcome
from radharm_daemon.state.series import (
    dirty_series,
    find_series,
    next_planning_time,
    next_to_plan,
    plan_for_new_config,
    plan_waiting_cases,
    related_series,
)
from radharm_daemon.state.succession import store_result
from radharm_daemon.work.arrivals.objects import Objects
from radharm_daemon.work.planning.cases import Cases
from radharm_daemon.work.planning.planner import NO_ROUTE, PlannedCase
from radharm_daemon.work.pool import Failure, Pool
from radharm_daemon.work.routes import Route, third_party_hint
from radharm_daemon.work.tasks import CaseTask

log = logging.getLogger(__name__)

PLANNING_SECONDS = 0.25
FORCED = "started by `radharm retry` before the transfer of its series was complete, so slices may be missing"
UNCONFIRMED = "nothing shows that the whole series has come, and further slices would change these values"


def _final_state(outcome: Outcome) -> tuple[str, str]:
    """Return the state in which an outcome leaves its case, and the reason to show."""
    if outcome.failures:
        return "failed", "; ".join(outcome.failures)
    if outcome.raw:
        return "done", "; ".join(outcome.skips)
    return "skipped", "; ".join(outcome.skips) or "no ROI lies in it"


def _note_on_transfer(database: Database, case: CaseRow, entry: PlannedCase) -> str:
    """Warn of a case that starts although more of its images may be on their way."""
    is_unfinished = entry.held_back or ((entry.broken_off or entry.still_sending) and not entry.as_listed)
    if is_unfinished and case["state"] == "queued" and not entry.complete:
        return FORCED
    fetches = [find_fetch(database, one.identity["series_uid"]) for one in entry.cases]
    is_as_in_the_pacs = all(fetch and has_all_objects(database, fetch) for fetch in fetches)
    return UNCONFIRMED if entry.may_lack_slices and not is_as_in_the_pacs else ""


class Scheduler:
    """Moves each case from waiting to done. All its state is kept in the cases table."""

    def __init__(
        self, config: NodeConfig, routes: Mapping[str, Route], database: Database, objects: Objects
    ) -> None:
        self._config, self._routes, self._database, self._objects = config, routes, database, objects
        self._cases = Cases(config, routes, database, objects)
        # The runnable entries of the series planned last, by case.
        self._planned: dict[int, PlannedCase] = {}

    def resume(self, running: Collection[int], config_changed: bool) -> None:
        """Pick up after a restart or a full disk. `running` are the cases that workers still have."""
        self._planned = {}
        for case_id in case_numbers(self._database, "running"):
            if case_id not in running:
                self._set(case_id, "queued", due=time.time())
        # A transfer may have ended while the node was down.
        plan_waiting_cases(self._database)
        if config_changed:
            plan_for_new_config(self._database, NO_ROUTE)

    def seconds_to_next(self) -> float:
        """Return the seconds until a case is due or a series must be planned."""
        now = time.time()
        due, paused = next_due_time(self._database, now), next_planning_time(self._database)
        return max(min(due or math.inf, paused or math.inf) - now, 0)

    def plan_changes(self) -> bool:
        """Bring the cases of changed series up to date, and return whether time ran out first."""
        deadline = time.monotonic() + PLANNING_SECONDS
        while True:
            changed = next_to_plan(self._database, time.time())
            if changed is None:
                return False
            if time.monotonic() > deadline:
                return True
            self._plan(changed)

    def dispatch(self, workers: Pool, read_until: float) -> None:
        """Start the cases that were due by `read_until`, the time up to which arrivals have been read."""
        while workers.idle():
            case = first_due_case(self._database, read_until)
            if case is None:
                return
            if self._postponed(case, read_until):
                continue
            if case["id"] not in self._planned or self._has_new_objects(case["series_uid"]):
                self._plan(case["series_uid"])
                continue
            entry = self._planned[case["id"]]
            task = self._task_for(case, entry)
            with write_transaction(self._database):
                latest = find_case(self._database, case["id"])
                if latest is None or latest["due"] is None:
                    continue  # It has just been dismissed.
                if task:
                    self._set(case["id"], "running")
                else:
                    self._set(case["id"], entry.state, entry.reason)
            if task:
                workers.submit(case, task)

    def _postponed(self, case: CaseRow, read_until: float) -> bool:
        """Put off a waiting case whose images are still coming, which spares planning its study."""
        series = find_series(self._database, case["series_uid"])
        if case["state"] != "waiting" or series is None or not series["dirty"]:
            return False
        due = series["arrived"] + self._config.node.quiet_seconds
        if due <= read_until:
            return False
        with self._database:
            postpone_case(self._database, case["id"], due)
        return True

    def record(self, started: CaseRow, outcome: Outcome | Failure) -> None:
        """Store what a worker made of a case, unless the case has changed since."""
        if self._has_new_objects(started["series_uid"]):
            self._plan(started["series_uid"])
        try:
            self._record(started, outcome)
        except DISK_ERRORS:  # The engine waits for the disk.
            raise
        except Exception as error:  # No input may stop the node.
            log.exception("Case %d: its result cannot be stored", started["id"])
            self._record(
                started, Failure(f"its result cannot be stored ({type(error).__name__})", final=True)
            )

    def _record(self, started: CaseRow, outcome: Outcome | Failure) -> None:
        with write_transaction(self._database):
            case = find_case(self._database, started["id"])
            if case is None or case["state"] != "running" or case["inputs"] != started["inputs"]:
                return
            attempts = case["attempts"] + 1
            update_case(self._database, case["id"], attempts=attempts, tried=case["inputs"])
            if isinstance(outcome, Failure):
                reason = self._without_paths(case, outcome.reason)
                if not outcome.final and attempts < self._config.node.attempts:
                    log.warning("Case %d: %s. Trying again.", case["id"], reason)
                    self._set(case["id"], "queued", reason, time.time() + attempts - 1)
                    return
                if outcome.lost:
                    reason += third_party_hint(self._routes[case["route"]].plugins)
                if attempts > 1:
                    reason += f", in {attempts} attempts"
                outcome = Outcome(failures=[reason])
            self._conclude(case, outcome)

    def _without_paths(self, case: CaseRow, message: str) -> str:
        return self._routes[case["route"]].without_paths(self._objects.without_paths(message))

    def _conclude(self, case: CaseRow, outcome: Outcome) -> None:
        route = self._routes[case["route"]]
        outcome.failures = [self._without_paths(case, failure) for failure in outcome.failures]
        outcome.skips = [self._without_paths(case, skip) for skip in outcome.skips]
        if outcome.matched and outcome.summary:
            # An image corrector's refusal may name a damaged slice's file.
            for row in (*outcome.matched, *outcome.finished):
                for name, cell in row.items():
                    if name.endswith(STATUS) and isinstance(cell, str):
                        row[name] = self._without_paths(case, cell)
            outcome.summary = replace(
                outcome.summary, status=self._without_paths(case, outcome.summary.status)
            )
        state, reason = _final_state(outcome)
        result = current_result(self._database, case["id"])
        if outcome.summary:
            store_result(self._database, case, route.fingerprints, outcome, route.outputs)
        elif result and result["inputs"] != case["inputs"]:
            end_result(self._database, case["id"], "its images or masks changed, and gave no result")
        elif result and result["extraction"] != route.fingerprints.extraction:
            end_result(self._database, case["id"], "its route's settings changed, and gave no result")
        update_case(self._database, case["id"], extraction=route.fingerprints.extraction)
        self._set(case["id"], state, reason)
        level = logging.WARNING if outcome.failures else logging.INFO
        ending = f"{state} ({reason})" if reason else state
        log.log(level, "Case %d, series %s: %s", case["id"], case["series_uid"], ending)

    def _task_for(self, case: CaseRow, entry: PlannedCase) -> CaseTask | None:
        """Make a case's task, or return None if it cannot run.

        Stored raw features are reused if extracting would give the same, or if the files are deleted.
        """
        result = current_result(self._database, case["id"])
        route, has_files = self._routes[entry.route], entry.quiet_from is not None
        fingerprints = route.fingerprints
        if result and (result["watched"] or result["change"]):
            changes = {
                (result["scanner"], result["protocol"]): label_for_model(result["change"], result["verdict"])
            }
        else:
            changes = labels_for_new_scan(self._database, entry.route, entry.objects)
        if result and result["inputs"] == entry.inputs:
            earlier = load_outcome(self._database, result["id"])
            earlier.extraction = result["extraction"]
            change = changes.get((result["scanner"], result["protocol"]), "")
            is_sound = not earlier.failures and route.has_matched(earlier.matched, change)
            as_if_extracted = is_sound and earlier.extraction == fingerprints.extraction
            if as_if_extracted or (not has_files and result["finishing"] != fingerprints.finishing):
                return CaseTask(entry.route, earlier=earlier, changes=changes)
        if not has_files:
            return None
        note = _note_on_transfer(self._database, case, entry)
        return CaseTask(entry.route, entry.cases, entry.objects, note=note, changes=changes)

    def _set(self, case_id: int, state: str, reason: str = "", due: float | None = None) -> None:
        set_state(self._database, case_id, state, reason, due)

    def _has_new_objects(self, uid: str) -> bool:
        """Tell whether objects have arrived for a series, or a linked one, since it was last planned."""
        dirty = dirty_series(self._database)
        return bool(dirty and dirty & related_series(self._database, uid))

    def _plan(self, uid: str) -> None:
        self._planned = {}  # Stays empty if the disk gives out.
        self._planned = self._cases.plan(uid)
