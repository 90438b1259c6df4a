"""Each case's way from waiting to done, kept in the cases table."""

import logging
import math
import sqlite3
import time
from collections.abc import Collection, Mapping
from sqlite3 import Row

from radharm_daemon.config import NodeConfig
from radharm_daemon.state.database import Database, update
from radharm_daemon.state.results import Outcome, current_result, end_result, load_outcome, store_result
from radharm_daemon.work.cases import Cases, set_state
from radharm_daemon.work.chains import Chain, suspects
from radharm_daemon.work.objects import Objects
from radharm_daemon.work.planner import NO_ROUTE, Entry
from radharm_daemon.work.pool import Failure, Pool
from radharm_daemon.work.tasks import Job

log = logging.getLogger(__name__)

PLANNING_SECONDS = 0.25


class Scheduler:
    def __init__(
        self, config: NodeConfig, chains: Mapping[str, Chain], database: Database, objects: Objects
    ) -> None:
        self._config, self._chains, self._database, self._objects = config, chains, database, objects
        self._cases = Cases(config, chains, database, objects)
        # The runnable entries of the series planned last, by case.
        self._planned: dict[int, Entry] = {}

    def resume(self, running: Collection[int], config_changed: bool) -> None:
        execute = self._database.execute
        self._planned = {}
        for (case_id,) in execute("SELECT id FROM cases WHERE state = 'running'").fetchall():
            if case_id not in running:
                self._set(case_id, "queued", due=time.time())
        # A transfer may have ended while the node was down.
        waiting = "SELECT series_uid FROM cases WHERE state = 'waiting' AND due IS NULL"
        execute(f"UPDATE series SET dirty = 1 WHERE stored AND uid IN ({waiting} AND route != '')")
        if config_changed:
            masks = f"SELECT series_uid FROM objects WHERE is_mask AND series_uid IN ({waiting})"
            execute(f"UPDATE series SET dirty = 1 WHERE stored AND uid IN ({masks})")
            unrouted = "SELECT key FROM cases WHERE reason GLOB ?"
            execute(f"UPDATE series SET dirty = 1 WHERE stored AND uid IN ({unrouted})", [NO_ROUTE + "*"])

    def seconds_to_next(self) -> float:
        """How long nothing needs doing, unless something arrives or ends."""
        now = time.time()
        due = self._database.execute("SELECT min(due) FROM cases WHERE due > ?", [now]).fetchone()[0]
        paused = self._database.execute("SELECT min(arrived + pause) FROM series WHERE dirty").fetchone()[0]
        return max(min(due or math.inf, paused or math.inf) - now, 0)

    def plan_changes(self) -> bool:
        """Bring the cases of changed series up to date, and return whether time ran out first."""
        deadline = time.monotonic() + PLANNING_SECONDS
        query = "SELECT uid FROM series WHERE dirty AND abs(arrived - ?) >= pause ORDER BY arrived LIMIT 1"
        while changed := self._database.execute(query, [time.time()]).fetchone():
            if time.monotonic() > deadline:
                return True
            self._plan(changed["uid"])
        return False

    def dispatch(self, workers: Pool, read_until: float) -> None:
        """Start the cases that are due. Time counts only as far as the arrivals have been read."""
        query = "SELECT * FROM cases WHERE due <= ? ORDER BY due LIMIT 1"
        while workers.idle() and (case := self._database.execute(query, [read_until]).fetchone()):
            if self._postponed(case, read_until):
                continue
            if case["id"] not in self._planned or self._has_news(case["series_uid"]):
                self._plan(case["series_uid"])
                continue
            entry = self._planned[case["id"]]
            job = self._job(case, entry)
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                if database.execute("SELECT due FROM cases WHERE id = ?", [case["id"]]).fetchone()[0] is None:
                    continue  # It has just been dismissed.
                self._set(case["id"], *(("running",) if job else (entry.state, entry.reason)))
            if job:
                workers.submit(case, job)

    def _postponed(self, case: Row, read_until: float) -> bool:
        """Put off a waiting case whose images are still coming, which spares planning its study."""
        query = "SELECT arrived + ? FROM series WHERE uid = ? AND dirty"
        due = self._database.execute(query, [self._config.node.quiet_seconds, case["series_uid"]]).fetchone()
        if case["state"] != "waiting" or due is None or due[0] <= read_until:
            return False
        with self._database:
            self._database.execute(
                "UPDATE cases SET due = ? WHERE id = ? AND state = 'waiting'", [due[0], case["id"]]
            )
        return True

    def record(self, started: Row, outcome: Outcome | Failure) -> None:
        """Store what a worker made of a case, unless the case has changed since."""
        if self._has_news(started["series_uid"]):
            self._plan(started["series_uid"])
        try:
            self._record(started, outcome)
        except (sqlite3.OperationalError, OSError):  # The engine waits for the disk.
            raise
        except Exception as error:  # No input may stop the node.
            log.exception("Case %d: its result cannot be stored", started["id"])
            self._record(
                started, Failure(f"its result cannot be stored ({type(error).__name__})", final=True)
            )

    def _record(self, started: Row, outcome: Outcome | Failure) -> None:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            query = "SELECT * FROM cases WHERE id = ? AND inputs = ? AND state = 'running'"
            if (case := database.execute(query, [started["id"], started["inputs"]]).fetchone()) is None:
                return
            attempts = case["attempts"] + 1
            database.execute(
                "UPDATE cases SET attempts = ?, tried = inputs WHERE id = ?", [attempts, case["id"]]
            )
            if isinstance(outcome, Failure):
                reason = self._without_paths(case, outcome.reason)
                if not outcome.final and attempts < self._config.node.attempts:
                    log.warning("Case %d: %s. Trying again.", case["id"], reason)
                    self._set(case["id"], "queued", reason, time.time() + attempts - 1)
                    return
                reason += suspects(self._chains[case["route"]].plugins if outcome.lost else ())
                outcome = Outcome(failures=[reason + f", in {attempts} attempts" * (attempts > 1)])
            self._conclude(case, outcome)

    def _without_paths(self, case: Row, message: str) -> str:
        return self._chains[case["route"]].without_paths(self._objects.without_paths(message))

    def _conclude(self, case: Row, outcome: Outcome) -> None:
        chain = self._chains[case["route"]]
        outcome.failures = [self._without_paths(case, failure) for failure in outcome.failures]
        outcome.skips = [self._without_paths(case, skip) for skip in outcome.skips]
        state = "failed" if outcome.failures else "done" if outcome.raw else "skipped"
        reason = "; ".join(
            outcome.failures or outcome.skips or ([] if outcome.raw else ["no ROI lies in it"])
        )
        result = current_result(self._database, case["id"])
        if outcome.summary:
            store_result(self._database, case, chain.stamp, outcome, chain.outputs)
        elif result and result["inputs"] != case["inputs"]:
            end_result(self._database, case["id"], "its images or masks changed, and gave no result")
        elif result and result["extraction"] != chain.stamp.extraction:
            end_result(self._database, case["id"], "its route's settings changed, and gave no result")
        update(self._database, "cases", case["id"], {"extraction": chain.stamp.extraction})
        advice = self._advice_on_masks(outcome) if outcome.failures else ""
        self._set(case["id"], state, reason + advice)
        say = log.warning if outcome.failures else log.info
        say(
            "Case %d, series %s: %s",
            case["id"],
            case["series_uid"],
            f"{state} ({reason})" if reason else state,
        )

    def _advice_on_masks(self, outcome: Outcome) -> str:
        """A mask that is mended under a new UID joins the faulty one, which must then be set aside."""
        masks = self._objects.mask_names(outcome.objects)
        if len(masks) < 2:
            return ""
        return f". It has {' and '.join(masks)}; `radharm dismiss --mask UID` sets one aside"

    def _job(self, case: Row, entry: Entry) -> Job | None:
        """Stored raw features serve where extracting again would give the same, or cannot be done."""
        result = current_result(self._database, case["id"])
        stamp, has_files = self._chains[entry.route].stamp, entry.quiet_from is not None
        if result and result["inputs"] == entry.inputs:
            earlier = load_outcome(self._database, result["id"])
            earlier.extraction = result["extraction"]
            as_if_extracted = earlier.extraction == stamp.extraction and not earlier.failures
            if as_if_extracted or (not has_files and result["finishing"] != stamp.finishing):
                return Job(entry.route, earlier=earlier)
        return Job(entry.route, entry.cases, entry.objects) if has_files else None

    def _set(self, case_id: int, state: str, reason: str = "", due: float | None = None) -> None:
        set_state(self._database, case_id, state, reason, due)

    def _has_news(self, uid: str) -> bool:
        """Whether objects have come that may bear on a series' cases."""
        dirty = {row[0] for row in self._database.execute("SELECT uid FROM series WHERE dirty")}
        return bool(dirty and dirty & self._objects.related(uid))

    def _plan(self, uid: str) -> None:
        self._planned = {}  # Stays empty if the disk gives out.
        self._planned = self._cases.plan(uid)
