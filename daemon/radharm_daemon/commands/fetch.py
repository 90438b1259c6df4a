"""`radharm fetch`: find what a list names in the PACS, hand it to the node, and follow until it has come.

The node makes every C-MOVE itself. So only one runs at a time, and ending this command loses nothing.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from radharm_daemon.config import Node, NodeConfig
from radharm_daemon.core import TRUST_IDS, InputError, are_several_people, track
from radharm_daemon.pacs.client import PacsClient, PacsError, PacsUnavailableError, RemoteSeries, Study
from radharm_daemon.pacs.id_list import Request
from radharm_daemon.pacs.selection import has_route, is_mask, is_segmented
from radharm_daemon.state.database import Database, open_database, read_transaction
from radharm_daemon.state.fetches import (
    DONE,
    FOUND,
    UNROUTED,
    FetchRow,
    ask_again_for_masks,
    fetches_for,
    find_fetch,
    queue_fetch,
)
from radharm_daemon.state.folder import running_node
from radharm_daemon.state.objects import objects_received
from radharm_daemon.state.routes import pacs_in_use
from radharm_daemon.state.series import is_dirty

POLL_SECONDS = 0.1


@dataclass
class Findings:
    """What the PACS holds for a list.

    Attributes:
        wanted: The masks, and the series that a route segments itself, by UID.
        candidates: The other series that a route may match. The node fetches those that a mask needs.
        missing: A sentence for each row that gives nothing to fetch.
    """

    wanted: dict[str, RemoteSeries] = field(default_factory=dict)
    candidates: dict[str, RemoteSeries] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    def rows(self, node: Node) -> list[tuple[str, ...]]:
        """Give each series' patient, modality, description and size, and whether it would be fetched."""
        found = self.candidates | self.wanted
        present = _already_in(node, found.values())
        rows = []
        for uid, series in found.items():
            description = series.tags.get("SeriesDescription", "")
            when = "yes" if uid in self.wanted else "if a mask needs it"
            if uid in present:
                when = "no, it has come"
            rows.append(
                (series.study.patient_id, series.modality, description, str(series.count or ""), when)
            )
        return sorted(rows)


@dataclass
class Fetched:
    """How many series came and how many the node had already, and the rows of those that did not come."""

    new: int = 0
    present: int = 0
    failed: list[FetchRow] = field(default_factory=list)


def check_ready(node: Node, *, dry_run: bool) -> None:
    """Refuse to start without a PACS, or without a node that would receive from it."""
    if node.pacs is None:
        raise InputError("The config names no PACS. Add `node.pacs: {host: ..., port: ..., ae_title: ...}`.")
    if dry_run:
        return
    if running_node(node.state) is None:
        raise InputError("The node is not running, so nothing could be received. Start `radharm serve`.")
    with open_database(node.state) as database:
        if pacs_in_use(database) != str(node.pacs):
            raise InputError("The node was started before the config named this PACS. Restart it first.")


def _studies_of(request: Request, client: PacsClient, config: NodeConfig) -> list[Study]:
    if request.refusal:
        raise PacsError(f"not asked for, since {request.refusal}")
    studies = client.studies(request.keys)
    if not studies:
        raise PacsError("not found in the PACS")
    if len({study.patient_id for study in studies}) > 1:
        raise PacsError("several patients have it. Add a column patient_id")
    if not config.trust_patient_ids and are_several_people(study.traits for study in studies):
        raise PacsError(
            "several people have it, who differ in issuer, sex or birth date. Add a column "
            f"issuer_of_patient_id, accession_number or study_uid. {TRUST_IDS}"
        )
    return studies


def _add_findings(request: Request, client: PacsClient, config: NodeConfig, findings: Findings) -> None:
    held = [series for study in _studies_of(request, client, config) for series in client.series(study)]
    wanted = {series.uid: series for series in held if is_mask(series) or is_segmented(series, config)}
    if not wanted:
        raise PacsError("found, but with no RTSTRUCT or SEG, and no series for a route with segmenters")
    findings.wanted |= wanted
    for series in held:
        if series.uid not in wanted and has_route(series, config):
            findings.candidates[series.uid] = series


def search(requests: Sequence[Request], config: NodeConfig) -> Findings:
    """Ask the PACS what it holds for each row of a list. This changes nothing."""
    findings = Findings()
    with closing(PacsClient(config.node)) as client:
        for request in track(requests, "Searching"):
            try:
                _add_findings(request, client, config, findings)
            except PacsUnavailableError as error:
                raise InputError(f"{error}. Nothing was fetched.") from error
            except PacsError as error:
                findings.missing.append(f"{request}: {error}.")
    return findings


def _has_come(database: Database, series: RemoteSeries) -> bool:
    fetch = find_fetch(database, series.uid)
    if fetch and fetch["state"] != DONE:
        return False
    if series.count:
        return objects_received(database, series.uid, deleted_too=True) >= series.count
    return fetch is not None


def _already_in(node: Node, found: Iterable[RemoteSeries]) -> set[str]:
    """Give the UIDs of those that a running node has. Opening a stopped node's state might migrate it."""
    if running_node(node.state) is None:
        return set()
    with open_database(node.state) as database:
        return {series.uid for series in found if _has_come(database, series)}


def _queue(database: Database, wanted: Sequence[RemoteSeries], now: float) -> set[str]:
    """Queue what the node lacks, and ask again for what its masks lack. Return the UIDs that it had."""
    present = set()
    with database:
        for series in wanted:
            if _has_come(database, series):
                present.add(series.uid)
            else:
                study = series.study
                queue_fetch(
                    database, FOUND, series.uid, study.uid, study.patient_id, expected=series.count, due=now
                )
            ask_again_for_masks(database, series.uid, now)
    return present


def _is_under_way(database: Database, series_uid: str) -> bool:
    """Whether a series, or one that its masks name, has yet to be tried."""
    with read_transaction(database):
        is_unplanned = is_dirty(database, series_uid)
        fetches = fetches_for(database, [series_uid])
    return is_unplanned or any(not fetch["reason"] for fetch in fetches)


def _as_they_end(database: Database, uids: Sequence[str], node: Node) -> Iterator[str]:
    for uid in uids:
        while _is_under_way(database, uid):
            if running_node(node.state) is None:
                raise InputError("The node has stopped. It goes on fetching when it is started again.")
            time.sleep(POLL_SECONDS)
        yield uid


def fetch(findings: Findings, node: Node) -> Fetched:
    """Have the node fetch the wanted series and what their masks need. Wait until each has been tried."""
    # Masks go first, so that no segmenter starts on a series whose drawn mask is still to come.
    wanted = sorted(findings.wanted.values(), key=is_mask, reverse=True)
    began, uids = time.time(), [series.uid for series in wanted]
    with open_database(node.state) as database:
        present = _queue(database, wanted, began)
        for _ in track(_as_they_end(database, uids, node), "Fetching", len(uids)):
            pass
        rows = {row["series_uid"]: row for row in fetches_for(database, uids, done_too=True)}
    fetched = Fetched(present=len(present - rows.keys()))
    for row in rows.values():
        if row["state"] == DONE and row["updated"] >= began:
            fetched.new += 1
        elif row["state"] == DONE:
            fetched.present += 1
        elif row["state"] != UNROUTED:
            fetched.failed.append(row)
    return fetched
