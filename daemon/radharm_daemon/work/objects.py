"""The objects that a node holds: reading new ones once, and finding those that belong together."""

import json
import logging
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from radharm.imaging import DamagedFileError, Header, read_header
from radharm.imaging.dicom.attributes import attributes_with
from radharm.imaging.dicom.header import FORMAT, text
from radharm.imaging.storage import Location
from radharm.version import __version__
from radharm_daemon.config import NodeConfig
from radharm_daemon.intake.associations import Associations, Unfinished
from radharm_daemon.state.database import Database
from radharm_daemon.state.spool import Origin, Spool, arrival_time
from radharm_daemon.work.chains import digest
from radharm_daemon.work.patient_ids import Checksums, checksums_by_patient, digest_and_checksum
from radharm_daemon.work.versions import Version, admit

log = logging.getLogger(__name__)

BATCH = 256
# Planning takes time for each object of a study. So that a slow sender's images cost the same however many
# there are, a larger study must pause for longer before it is planned again.
SHORTEST_PAUSE_SECONDS, PAUSE_SECONDS_PER_OBJECT, LONGEST_PAUSE_SECONDS = 0.1, 0.005, 30


@dataclass(frozen=True)
class Series:
    """`deleted` holds the paths of those `headers` whose files retention has deleted.

    `dismissed` masks are not among the `headers`. `transfer` says why more objects may belong to it.
    """

    uid: str
    senders: list[str]
    arrived: float
    headers: list[Header]
    deleted: set[str]
    dismissed: list[Header]
    transfer: Unfinished | None
    images_by_patient: dict[str, Checksums]


def content_digest(header: Header) -> str:
    """A stored object's digest, which is its file's name."""
    return Path(header.location.path).stem


def name_of(header: Header) -> str:
    """How messages refer to an object, whose path would tell a user nothing."""
    if not header.is_mask:
        return f"image {header.instance_uid}" if header.instance_uid else "an object"
    label = text(header.tags, "StructureSetLabel") or text(header.tags, "SeriesDescription")
    return f'mask "{label}" ({header.instance_uid})' if label else f"mask {header.instance_uid}"


def _links(header: Header) -> Iterator[str]:
    yield from (f"series {uid}" for uid in (header.series_uid, *header.references) if uid)
    if header.study_uid:
        yield f"study {header.study_uid} {header.patient_id}"
    if header.frame_of_reference and header.patient_id:
        yield f"frame {header.frame_of_reference} {header.patient_id}"


def _is_own_report(header: Header) -> bool:
    return header.modality == "SR" and text(header.tags, "Manufacturer") == "radharm"


class Objects:
    def __init__(self, config: NodeConfig, database: Database, spool: Spool) -> None:
        self._config, self._database, self._spool = config, database, spool
        self._keywords = sorted({keyword for route in config.routes for keyword in route.match})
        # A stored header is read again when the config, or a newer radharm, asks for other tags.
        usual_tags = sorted(map(int, attributes_with(()).wanted))
        further_keywords = sorted({*self._keywords, *config.header_keywords()})
        self._options = digest(FORMAT, __version__, usual_tags, further_keywords)
        self._associations = Associations(spool)
        self._unfinished: dict[str, Unfinished] = {}
        folders = "|".join(re.escape(str(folder)) for folder in (spool.images, spool.incoming))
        self._own_path = re.compile(
            rf"(?:{folders})(?:{re.escape(os.sep)}[\w+%.~-]*\w)*(?: \((\w* ?series[^)]*)\))?"
        )

    def ingest(self) -> float | None:
        """Take in a batch of arrivals. If more are left, return when the oldest of them came."""
        unfinished = self._associations.unfinished()
        arrivals = self._spool.arrivals(BATCH + 1)
        versions = []
        for path in arrivals[:BATCH]:
            header = self._read(path)
            if _is_own_report(header):
                path.unlink()
            else:
                versions.append(Version(path, header, *digest_and_checksum(path, header)))
        # A transfer has ended only once all that it brought has been read.
        more = len(arrivals) > BATCH
        unfinished = (self._unfinished if more else {}) | unfinished | self._associations.unfinished()
        with self._database as database:
            for version in versions:
                self._add_safely(version)
            for uid, _ in unfinished.items() ^ self._unfinished.items():
                database.execute("UPDATE series SET dirty = 1 WHERE uid = ?", [uid])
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
        except (sqlite3.OperationalError, OSError):
            raise
        except Exception as error:  # one odd object must not block all that came after it
            damage = f"its header cannot be stored ({type(error).__name__})"
            self._add(replace(version, header=Header(version.header.location, "unknown", damage=damage)))

    def _add(self, version: Version) -> None:
        execute, header, series_uid = self._database.execute, version.header, version.series_uid
        origin = Origin.of(version.path)
        admit(self._database, self._spool, version, self._options)
        known = execute("SELECT senders, pause, awaited FROM series WHERE uid = ?", [series_uid]).fetchone()
        if not known:
            log.info("Series %s: first object from %s", series_uid, origin)
        senders = {*(json.loads(known[0]) if known else ()), origin.ae_title, origin.address} - {""}
        may_complete = not known or header.is_mask or version.sop_uid == known["awaited"]
        pause = SHORTEST_PAUSE_SECONDS if may_complete else known["pause"]
        execute(
            "INSERT OR REPLACE INTO series (uid, senders, arrived, pause, awaited) VALUES (?, ?, ?, ?, ?)",
            [
                series_uid,
                json.dumps(sorted(senders)),
                arrival_time(version.path),
                pause,
                known["awaited"] if known else "",
            ],
        )
        for link in _links(header):
            execute("INSERT OR IGNORE INTO links VALUES (?, ?)", [link, series_uid])

    def related(self, uid: str) -> set[str]:
        """A series, and all that are linked to it, however indirectly."""
        found, pending, followed = {uid}, [uid], set()
        while pending:
            for (link,) in self._database.execute(
                "SELECT link FROM links WHERE series_uid = ?", [pending.pop()]
            ):
                if link not in followed:
                    followed.add(link)
                    linked = self._database.execute("SELECT series_uid FROM links WHERE link = ?", [link])
                    pending += (new := {row[0] for row in linked} - found)
                    found |= new
        return found

    def load(self, uids: Sequence[str]) -> dict[str, Series]:
        """The series by their UIDs."""
        return {uid: self._load(uid) for uid in uids}

    def mark_planned(self, group: Mapping[str, Series]) -> None:
        """Note that a group's cases are up to date, and what should have it planned again."""
        headers = [header for series in group.values() for header in series.headers]
        pause = min(
            max(len(headers) * PAUSE_SECONDS_PER_OBJECT, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS
        )
        masks = [header for header in headers if header.is_mask]
        for uid, series in group.items():
            absent = {listed for mask in masks for listed in mask.references.get(uid, ())}
            absent -= {header.instance_uid for header in series.headers}
            # No case is complete without this image. As it is chosen blindly, each time that it comes about
            # half of the absent ones have come too, in whatever order they are sent.
            awaited = min(absent, key=lambda listed: zlib.crc32(listed.encode()), default="")
            self._database.execute(
                "UPDATE series SET dirty = 0, pause = ?, awaited = ? WHERE uid = ?", [pause, awaited, uid]
            )

    def _stored_header(self, content: str, only_masks: bool = False) -> Header | None:
        query = "SELECT header FROM objects WHERE digest = ? AND is_mask >= ?"
        row = self._database.execute(query, [content, only_masks]).fetchone()
        return Header.from_json(row[0]) if row else None

    def mask_names(self, digests: Sequence[str]) -> list[str]:
        """The names of the masks among some objects."""
        headers = [self._stored_header(content, only_masks=True) for content in digests]
        return [name_of(header) for header in headers if header]

    def without_paths(self, message: str) -> str:
        """A message with the objects' names in place of their paths in the state folder."""

        def name(match: re.Match[str]) -> str:
            header = self._stored_header(Path(match[0]).stem)
            return name_of(header) if header else match[1] or "an object"

        return self._own_path.sub(name, message)

    def _load(self, uid: str) -> Series:
        """A series' current objects. Headers are read again only if the config now asks for other tags."""
        headers: list[Header] = []
        dismissed: list[Header] = []
        deleted = set()
        for row in self._database.execute(
            "SELECT * FROM objects WHERE series_uid = ? AND current", [uid]
        ).fetchall():
            path = self._spool.image(row["digest"])
            if row["stored"] and row["options"] != self._options:
                header = self._read(path)
                self._database.execute(
                    "UPDATE objects SET options = ?, header = ? WHERE digest = ?",
                    [self._options, header.to_json(), row["digest"]],
                )
            else:
                header = Header.from_json(row["header"])
            (dismissed if row["dismissed"] else headers).append(replace(header, location=Location(str(path))))
            if not row["stored"]:
                deleted.add(str(path))
        senders, arrived = self._database.execute(
            "SELECT senders, arrived FROM series WHERE uid = ?", [uid]
        ).fetchone()
        return Series(
            uid=uid,
            senders=json.loads(senders),
            arrived=arrived,
            headers=headers,
            deleted=deleted,
            dismissed=dismissed,
            transfer=self._unfinished.get(uid),
            images_by_patient=checksums_by_patient(self._database, self._spool, uid),
        )
