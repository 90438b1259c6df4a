"""Reading newly arrived objects into the database, and loading the series that belong together."""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from radharm_daemon.config import NodeConfig
from radharm_daemon.core import (
    DamagedFileError,
    Header,
    Location,
    Traits,
    read_header,
    reader_version,
    remove_file,
    text,
)
from radharm_daemon.intake.associations import Associations, Unfinished
from radharm_daemon.state.database import DISK_ERRORS, Database
from radharm_daemon.state.names import with_named_objects
from radharm_daemon.state.objects import current_objects, find_object, store_header
from radharm_daemon.state.series import (
    add_links,
    expect_resend,
    find_series,
    note_arrival,
    note_planned,
    plan_after_pause,
)
from radharm_daemon.state.spool import Origin, Spool, arrival_time
from radharm_daemon.work.arrivals.patient_ids import Checksums, checksums_by_patient, digest_and_checksum
from radharm_daemon.work.arrivals.people import People, study_link
from radharm_daemon.work.arrivals.versions import Version, admit
from radharm_daemon.work.routes import digest

log = logging.getLogger(__name__)

BATCH = 256
# Planning a study takes time for each of its objects. The larger a study is, the longer its sender must
# pause before it is planned again. That keeps the cost of each image the same when a sender is slow.
SHORTEST_PAUSE_SECONDS, PAUSE_SECONDS_PER_OBJECT, LONGEST_PAUSE_SECONDS = 0.1, 0.005, 30


@dataclass(frozen=True)
class Series:
    """A received series, as the planner needs it.

    Attributes:
        uid: Its SeriesInstanceUID.
        senders: The AE titles and addresses that it came from.
        arrived: When its latest object came.
        headers: Its current objects, without the dismissed masks.
        deleted: The paths of those objects whose files retention has deleted.
        dismissed: The masks that the administrator has set aside.
        transfer: Why more objects may belong to it, or None if all its transfers have ended well.
        to_resend: How many objects must still come again after a transfer broke off. None if none ever did.
        images_by_patient: Each patient's images, if it holds those of several patients.
    """

    uid: str
    senders: list[str]
    arrived: float
    headers: list[Header]
    deleted: set[str]
    dismissed: list[Header]
    transfer: Unfinished | None
    to_resend: int | None
    images_by_patient: dict[str, Checksums]


def content_digest(header: Header) -> str:
    """A stored object's digest, which is its file's name."""
    return Path(header.location.path).stem


def _links(header: Header) -> Iterator[str]:
    """Yield what an object may share with others. Series that share a link are planned together."""
    yield from (f"series {uid}" for uid in (header.series_uid, *header.references) if uid)
    if header.study_uid:
        yield study_link(header.study_uid, header.patient_id)
    if header.frame_of_reference and header.patient_id:
        yield f"frame {header.frame_of_reference} {header.patient_id}"


def _is_own_report(header: Header) -> bool:
    return header.modality == "SR" and text(header.tags, "Manufacturer") == "radharm"


class Objects:
    """The DICOM objects that the node holds."""

    def __init__(self, config: NodeConfig, database: Database, spool: Spool, keywords: Iterable[str]) -> None:
        """`keywords` are the tags that the routes need, besides those of their `match`."""
        self._config, self._database, self._spool = config, database, spool
        self._keywords = sorted({*keywords, *(keyword for route in config.routes for keyword in route.match)})
        # A stored header is read again when the config, or a newer radharm, asks for other tags.
        self._options = digest(*reader_version(), self._keywords)
        self._associations, self._people = Associations(spool), People(database, spool)
        self._unfinished: dict[str, Unfinished] = {}

    def ingest(self) -> float | None:
        """Read a batch of arrivals. Return the arrival time of the oldest object still unread, if any."""
        unfinished = self._associations.unfinished()
        arrivals = self._spool.arrivals(BATCH + 1)
        versions = []
        for path in arrivals[:BATCH]:
            header = self._read(path)
            if _is_own_report(header):
                remove_file(path)
            else:
                versions.append(Version(path, header, *digest_and_checksum(path, header)))
        # A transfer counts as ended only once all of its objects have been read.
        more = len(arrivals) > BATCH
        if more:
            unfinished = self._unfinished | unfinished
        unfinished_now = self._associations.unfinished()
        unfinished = unfinished | unfinished_now
        changed_transfers = unfinished.items() ^ self._unfinished.items()
        with self._database as database:
            for version in versions:
                self._add_safely(version)
            for uid, _ in changed_transfers:
                plan_after_pause(database, uid)
                if unfinished_now.get(uid) is Unfinished.BROKEN:
                    expect_resend(database, uid)
        self._unfinished = unfinished
        for version in versions:
            self._spool.keep(version.path, version.digest)
        return arrival_time(arrivals[BATCH]) if more else None

    def _read(self, path: Path) -> Header:
        unknown = Header(Location(str(path)), "unknown", damage="the object is not DICOM")
        try:
            return read_header(path, self._config, self._keywords) or unknown
        except DamagedFileError as error:
            return error.header or unknown
        except Exception as error:  # one odd object must not block all that came after it
            return replace(unknown, damage=f"its header cannot be read ({type(error).__name__})")

    def _add_safely(self, version: Version) -> None:
        try:
            self._add(version)
        except DISK_ERRORS:
            raise
        except Exception as error:  # one odd object must not block all that came after it
            damage = f"its header cannot be stored ({type(error).__name__})"
            self._add(replace(version, header=Header(version.header.location, "unknown", damage=damage)))

    def _add(self, version: Version) -> None:
        if not self._config.trust_patient_ids:
            version = replace(version, header=self._people.identified(version))
        database, header, series_uid = self._database, version.header, version.series_uid
        origin = Origin.of(version.path)
        is_resent = find_object(database, version.digest) is not None
        admit(database, self._spool, version, self._options)
        known = find_series(database, series_uid)
        senders = {origin.ae_title, origin.address} - {""}
        pause, awaited, to_resend = SHORTEST_PAUSE_SECONDS, "", None
        if known:
            senders.update(json.loads(known["senders"]))
            awaited = known["awaited"]
            if known["to_resend"] is not None:
                to_resend = max(known["to_resend"] - 1, 0) if is_resent else 0
            may_complete_a_case = header.is_mask or version.sop_uid == awaited
            if not may_complete_a_case:
                pause = known["pause"]
        else:
            log.info("Series %s: first object from %s", series_uid, origin)
        arrived = arrival_time(version.path)
        note_arrival(
            database, series_uid, senders, arrived, pause=pause, awaited=awaited, to_resend=to_resend
        )
        add_links(database, series_uid, _links(header))

    def load(self, uids: Sequence[str]) -> dict[str, Series]:
        """The series by their UIDs."""
        return {uid: self._load(uid) for uid in uids}

    def mark_planned(self, group: Mapping[str, Series]) -> None:
        """Record that a group's cases are up to date, and which pause or image starts the next planning."""
        headers = [header for series in group.values() for header in series.headers]
        pause = min(
            max(len(headers) * PAUSE_SECONDS_PER_OBJECT, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS
        )
        masks = [header for header in headers if header.is_mask]
        for uid, series in group.items():
            absent = {listed for mask in masks for listed in mask.references.get(uid, ())}
            absent -= {header.instance_uid for header in series.headers}
            # Pick one missing image as if at random, and plan again when it comes. By then about half of
            # the missing images have come, in whatever order they are sent.
            awaited = min(absent, key=lambda listed: zlib.crc32(listed.encode()), default="")
            note_planned(self._database, uid, pause, awaited)

    def without_paths(self, message: str) -> str:
        """Replace the paths of stored objects in a message by the objects' names."""
        return with_named_objects(self._database, self._config.node.state, message)

    def _load(self, uid: str) -> Series:
        """Load a series' current objects. A file is read again only if other tags are now wanted."""
        headers: list[Header] = []
        dismissed: list[Header] = []
        deleted = set()
        for row in current_objects(self._database, uid):
            path = self._spool.image(row["digest"])
            header = Header.from_json(row["header"])
            if row["stored"] and row["options"] != self._options:
                # Whose an object is was settled when it came.
                header = replace(self._read(path), traits=Traits(), person_id=header.person_id)
                store_header(self._database, row["digest"], header.to_json(), self._options)
            header = replace(header, location=Location(str(path)))
            if row["dismissed"]:
                dismissed.append(header)
            else:
                headers.append(header)
            if not row["stored"]:
                deleted.add(str(path))
        series = find_series(self._database, uid)
        if series is None:
            raise KeyError(uid)
        return Series(
            uid=uid,
            senders=json.loads(series["senders"]),
            arrived=series["arrived"],
            headers=headers,
            deleted=deleted,
            dismissed=dismissed,
            transfer=self._unfinished.get(uid),
            to_resend=series["to_resend"],
            images_by_patient=checksums_by_patient(self._database, self._spool, uid),
        )
