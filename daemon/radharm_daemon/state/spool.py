"""The files of a node. An object moves from `partial/` to `incoming/` to `images/`.

It enters `incoming/` only when it is whole and on disk, and leaves only when the database knows it,
so a node that is killed finds every acknowledged object in one of the two.
"""

import errno
import hashlib
import os
import re
import shutil
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from radharm_daemon.core import replace_file, sync_file, sync_folder

MEGABYTE = 2**20
IMAGES_DELETED = "its images were deleted by the retention rule; send them again"
DISK_FULL = "The state folder's disk is nearly full. New objects are refused until there is room."
_ARRIVAL = re.compile(r"\d+\+.*\+.*\+")  # time+AE title+address+random, then perhaps +source


@dataclass(frozen=True)
class Origin:
    """Who sent an object: the calling AE title or `UPLOAD`, and the address; or `WATCH` and nothing."""

    ae_title: str
    address: str = ""

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.address}" if self.address else self.ae_title

    @classmethod
    def of(cls, spooled: Path) -> Self:
        ae_title, address = map(unquote, spooled.name.split("+")[1:3])
        return cls(ae_title, address)


WATCHED = Origin("WATCH")


def arrival_time(spooled: Path) -> float:
    return int(spooled.name.partition("+")[0]) / 1e9


def watched_source(spooled: Path) -> str:
    """A digest of the path that an object was copied from. Empty if it came over the network."""
    return "".join(spooled.name.split("+")[4:])


class _ArrivalClock:
    """Gives no time twice, so that arrivals sort in their order. Windows' clock ticks only every 16 ms."""

    def __init__(self) -> None:
        self._lock, self._latest = threading.Lock(), 0

    def now_ns(self) -> int:
        with self._lock:
            self._latest = max(time.time_ns(), self._latest + 1)
            return self._latest


_CLOCK = _ArrivalClock()


class Spool:
    """The three folders of a node's files."""

    def __init__(self, state: Path, min_free_mb: float) -> None:
        self.partial, self.incoming, self.images = state / "partial", state / "incoming", state / "images"
        self._min_free = min_free_mb * MEGABYTE

    def prepare(self) -> None:
        """Make the folders, and drop what was never acknowledged."""
        shutil.rmtree(self.partial, ignore_errors=True)
        for folder in (self.partial, self.incoming, self.images):
            folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(self.incoming.parent)

    def has_room(self, more_bytes: int = 0) -> bool:
        """Tell whether, after `more_bytes`, the database has space to finish the work already accepted."""
        usage = shutil.disk_usage(self.incoming)
        return usage.free - more_bytes > min(self._min_free, usage.total / 10)

    def need_room(self, more_bytes: int = 0) -> None:
        if not self.has_room(more_bytes):
            raise OSError(errno.ENOSPC, "the state folder's disk is nearly full")

    def arrivals(self, most: int | None = None) -> list[Path]:
        """The objects that the database does not know yet, oldest first."""
        return [self.incoming / name for name in sorted(self._incoming_names())[:most]]

    def backlog(self) -> int:
        """Count the objects that the database does not know yet."""
        return len(self._incoming_names())

    def _incoming_names(self) -> list[str]:
        return list(filter(_ARRIVAL.match, os.listdir(self.incoming)))  # noqa: PTH208

    def image(self, digest: str) -> Path:
        """Where the object with this content is kept. No path is ever made from a sender's UID."""
        return self.images / digest[:2] / f"{digest}.dcm"

    def keep(self, arrival: Path, digest: str) -> None:
        """Move an object that the database now knows from `incoming/` to `images/`."""
        place = self.image(digest)
        if not place.parent.exists():
            place.parent.mkdir(mode=0o700)
        replace_file(arrival, place)


class Upload:
    """One object on its way into the spool. Every failure to store it is an `OSError`."""

    def __init__(self, spool: Spool, origin: Origin) -> None:
        spool.need_room()
        self._spool, self._origin = spool, origin
        self.path = spool.partial / uuid.uuid4().hex
        self._file = open(  # noqa: SIM115
            self.path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
        )
        self.write = self._file.write

    def commit(self, source: str = "") -> None:
        """Return once the object would survive a power cut. `source` is the watched file that it copies."""
        self.sync()
        self.hand_over(source)
        sync_folder(self._spool.incoming)

    def sync(self) -> None:
        """Put the content on disk: the first step of `commit`."""
        self._file.flush()
        sync_file(self._file.fileno())
        self._file.close()

    def hand_over(self, source: str = "") -> None:
        """Move it to `incoming/` after `sync`. The caller syncs that folder, once for many objects."""
        sender = f"{quote(self._origin.ae_title, safe='')}+{quote(self._origin.address, safe='')}"
        name = f"{_CLOCK.now_ns():020}+{sender}+{self.path.name}"
        if source:
            name += f"+{hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}"
        replace_file(self.path, self._spool.incoming / name)

    def discard(self) -> None:
        """Drop the object, unless it was committed."""
        with suppress(OSError):  # closing tries once more to write what is buffered
            self._file.close()
        self.path.unlink(missing_ok=True)
