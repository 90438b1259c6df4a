"""Working through the series to fetch, one at a time, until each has come whole."""

import logging
import time

from radharm_daemon.config import NodeConfig
from radharm_daemon.pacs.client import Moved, PacsClient, PacsError, PacsUnavailableError
from radharm_daemon.pacs.tasks import Answer, Locate, Located, Move
from radharm_daemon.state.cases import DISMISSED, cases_using
from radharm_daemon.state.database import Database
from radharm_daemon.state.fetches import (
    ABSENT,
    DONE,
    FOUND,
    GIVEN_UP,
    UNROUTED,
    FetchRow,
    drop_unfinished_fetches,
    fetches_due_before,
    find_fetch,
    first_due_fetch,
    has_all_objects,
    queue_fetch,
    restart_fetches,
    set_fetch_state,
    update_fetch,
)
from radharm_daemon.state.objects import objects_received
from radharm_daemon.state.routes import pacs_in_use, store_pacs
from radharm_daemon.state.series import find_series, plan_at_once, plan_masks_of_waiting_cases
from radharm_daemon.work.deliveries import pause_after
from radharm_daemon.work.pool import Failure, Pool

log = logging.getLogger(__name__)

# Each attempt may have a whole series sent again, so one that keeps failing is asked for ever more rarely.
LONGEST_PAUSE_OF_A_SERIES_SECONDS = 6 * 3600


class Fetcher:
    """Gives the requests to the one worker that talks to the PACS, and records the answers."""

    def __init__(self, config: NodeConfig, database: Database, worker: Pool) -> None:
        self._pacs, self._own_title = config.node.pacs, config.node.dicom.ae_title
        self._database, self._worker = database, worker
        self._answered: tuple[str, Answer | Failure, float] | None = None
        self._failed_connections = 0
        if self._pacs:
            PacsClient(config.node)  # Refuses TLS files that cannot be read.
        name = str(self._pacs or "")
        if pacs_in_use(database) != name:
            with database:
                store_pacs(database, name)

    def resume(self) -> None:
        """Ask at once after a restart, also for masks that came before the config named this PACS."""
        if self._pacs:
            restart_fetches(self._database, time.time())
        if self._pacs or drop_unfinished_fetches(self._database):
            plan_masks_of_waiting_cases(self._database)

    def work(self, read_until: float) -> bool:
        """Record an answer once all that came before it has been read, then start the next request.

        Returns:
            Whether an answer waits for arrivals to be read.
        """
        for series_uid, answer in self._worker.collect():
            self._answered = series_uid, answer, time.time()
        if self._answered:
            series_uid, answer, answered_at = self._answered
            if answered_at > read_until:
                return True
            if isinstance(answer, Moved) and self._may_still_come(
                series_uid, answer, answered_at, read_until
            ):
                return False
            with self._database:
                self._record(series_uid, answer)
            self._answered = None
        self._dispatch()
        return False

    def _may_still_come(self, series_uid: str, moved: Moved, answered_at: float, read_until: float) -> bool:
        """Whether to wait for a series' objects. Some PACS confirm a move first, and send afterwards."""
        fetch = find_fetch(self._database, series_uid)
        if self._pacs is None or fetch is None or moved.trouble:
            return False
        was_dismissed_or_retried = fetch["due"] is None or fetch["due"] > answered_at
        if was_dismissed_or_retried or has_all_objects(self._database, fetch):
            return False
        series = find_series(self._database, series_uid)
        arrived = series["arrived"] if series else 0
        # Where the query gave no count, objects that come after the answer show that it was given early.
        is_sent = arrived < answered_at and not fetch["expected"]
        if is_sent and objects_received(self._database, series_uid) >= max(moved.count, 1):
            return False
        return bool(read_until < max(answered_at, arrived) + self._pacs.timeout_seconds)

    def _dispatch(self) -> None:
        while self._worker.idle():
            fetch = first_due_fetch(self._database, time.time())
            if fetch is None:
                return
            uid = fetch["series_uid"]
            if self._is_given_up(fetch):
                with self._database:
                    update_fetch(self._database, uid, due=None)
            elif fetch["state"] != FOUND:
                self._worker.submit(uid, Locate(uid, fetch["study_uid"], fetch["patient_id"]))
            elif self._is_whole(fetch):
                with self._database:
                    self._set(fetch, DONE)
            else:
                self._worker.submit(uid, Move(uid, fetch["study_uid"]))

    def _is_given_up(self, fetch: FetchRow) -> bool:
        """Whether a series that has failed before is no longer worth asking for."""
        if not fetch["attempts"]:
            return False
        cases = cases_using(self._database, [fetch["series_uid"], fetch["mask_series"]])
        if any(case["state"] in ("waiting", "failed") for case in cases):
            return False
        masks = find_series(self._database, fetch["mask_series"])
        expired = masks and not masks["stored"]
        dismissed = any(DISMISSED in case["reason"] for case in cases)
        return bool(expired or dismissed or fetch["state"] == ABSENT)

    def _is_whole(self, fetch: FetchRow) -> bool:
        series = find_series(self._database, fetch["series_uid"])
        broke_off = series and series["to_resend"]
        return not broke_off and has_all_objects(self._database, fetch)

    def _record(self, series_uid: str, answer: Answer | Failure) -> None:
        if isinstance(answer, PacsUnavailableError):
            self._pause_all(str(answer))
            return
        self._failed_connections = 0
        fetch = find_fetch(self._database, series_uid)
        # Meanwhile the series may have come without being asked for, or have been dismissed.
        if fetch is None or fetch["reason"] == GIVEN_UP:
            return
        if isinstance(answer, Located):
            self._record_search(fetch, answer)
        elif isinstance(answer, Moved):
            self._record_move(fetch, answer)
        else:
            reason = str(answer) if isinstance(answer, PacsError) else answer.reason
            self._try_later(fetch, fetch["state"], reason)

    def _record_search(self, fetch: FetchRow, located: Located) -> None:
        if not located.exists:
            self._try_later(fetch, ABSENT, f"{self._pacs} has no such series for this patient")
        elif not located.to_fetch:
            self._set(fetch, UNROUTED, "no route matches what the PACS says of the series")
        for series in located.to_fetch:
            queue_fetch(
                self._database,
                FOUND,
                series.uid,
                series.study.uid,
                series.study.patient_id,
                mask_series=fetch["mask_series"],
                expected=series.count,
                due=fetch["due"] or time.time(),
            )
        self._plan_again(fetch)

    def _record_move(self, fetch: FetchRow, moved: Moved) -> None:
        """Believe a PACS that reports success only if the objects are here."""
        uid = fetch["series_uid"]
        expected, received = max(fetch["expected"], moved.count), objects_received(self._database, uid)
        update_fetch(self._database, uid, expected=expected)
        is_vouched_for = moved.finished and (expected or not moved.trouble)
        if is_vouched_for and received >= max(expected, 1):
            log.info("Series %s: fetched", uid)
            self._set(fetch, DONE)
            return
        reason = moved.trouble or f"{self._pacs} reported the series as sent to {self._own_title}"
        if expected:
            reason += f", and {received} of {expected} objects have come"
        elif not received:
            reason += ", and nothing has come"
        self._try_later(fetch, FOUND, reason)

    def _try_later(self, fetch: FetchRow, state: str, reason: str) -> None:
        pause = pause_after(fetch["attempts"], LONGEST_PAUSE_OF_A_SERIES_SECONDS)
        log.warning("Series %s: %s. Asking again in %d s.", fetch["series_uid"], reason, pause)
        self._set(fetch, state, reason, time.time() + pause)

    def _pause_all(self, reason: str) -> None:
        pause = pause_after(self._failed_connections)
        self._failed_connections += 1
        log.warning("%s. Trying again in %d s.", reason, pause)
        due = time.time() + pause
        for fetch in fetches_due_before(self._database, due):
            self._set(fetch, fetch["state"], reason, due, counts=False)

    def _set(
        self, fetch: FetchRow, state: str, reason: str = "", due: float | None = None, *, counts: bool = True
    ) -> None:
        set_fetch_state(self._database, fetch["series_uid"], state, reason, due, counts=counts)
        if (state, reason) != (fetch["state"], fetch["reason"]):
            self._plan_again(fetch)

    def _plan_again(self, fetch: FetchRow) -> None:
        plan_at_once(self._database, fetch["series_uid"], fetch["mask_series"])
