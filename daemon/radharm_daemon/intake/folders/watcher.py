"""Copying DICOM files from watched folders into the spool. The folders are only ever read.

Many copy programs set a file's length first. While such a copy stalls, the file has its full size and
does not change, and the part that is missing reads as zeros: a valid image with wrong pixels.

So a file with a run of zeros must stay the same for `quiet_seconds`, and at least 10 s. One with unwritten
parts must stay the same for ten minutes. A copy that stalls for longer is taken as it is, and its result is
superseded when it goes on.

Files are found by a periodic scan, since network shares and moved-in folders raise no events. An event
only makes the next scan start sooner.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from watchdog import events
from watchdog.observers import Observer

from radharm_daemon.config import Node
from radharm_daemon.core import InputError, Location, close_archives, walk
from radharm_daemon.intake.folders.copying import Copier, file_stamp, modified_ns, series_of
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.objects import WatchedNote, update_watched_files, watched_files
from radharm_daemon.state.spool import MEGABYTE, Spool

log = logging.getLogger(__name__)


# Programs write whole sectors, so what is missing is at least one sector long, or is the file's end.
_BLANK_SECTOR = bytes(512)
_BLANK_END = bytes(8)


def has_unwritten_part(path: str) -> bool:
    """Whether the file system says that a part of the file was never written.

    Ask before the file is read, since some count as written what they hold in their cache.
    """
    if hasattr(os, "SEEK_HOLE"):
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return os.lseek(file.fileno(), 0, os.SEEK_HOLE) < os.fstat(file.fileno()).st_size
    return False


def has_blank_part(path: str) -> bool:
    """Whether the file has zeros where a copy could still write. A finished file can have them too."""
    end = b""
    # A file that cannot be read is reported when it is taken.
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        while chunk := file.read(MEGABYTE):
            if _BLANK_SECTOR in chunk:
                return True
            end = chunk[-len(_BLANK_END) :]
    return end == _BLANK_END


# A file is taken once it has stayed the same for this long.
SETTLE_SECONDS = 1.5
# A file with a run of zeros must stay the same for the quiet time, and at least for this long.
BLANK_SECONDS = 10
# A file with holes is nearly always unfinished. But file systems that compress make holes of zeros too.
UNWRITTEN_SECONDS = 600
UNWRITTEN = "a part of it has not been written, so its copy seems to have stalled; copy it again or remove it"
_WAKING = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


@dataclass
class _Pending:
    """A file that has not been copied yet.

    Attributes:
        stamp: Its size and times.
        since: When it was first seen with that stamp.
        rest: For how many seconds it must stay the same.
        examined: Whether it has been searched for parts that a copy has yet to write.
        unwritten: Whether the file system reports such parts.
    """

    stamp: str
    since: float
    rest: float
    examined: bool = False
    unwritten: bool = False


class Watcher(events.FileSystemEventHandler):
    """Scans the watched folders until it is stopped."""

    def __init__(self, options: Node, spool: Spool, wakeup: Wakeup) -> None:
        self._options = options
        self._copier = Copier(spool, wakeup, options.dicom.max_object_mb * MEGABYTE)
        self._pending: dict[str, _Pending] = {}
        # For each file that may still be filled, its series.
        self._awaited: dict[str, str] = {}
        self._woken, self._stopped = threading.Event(), threading.Event()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()

    def run(self) -> None:
        fault = None
        while not self._stopped.is_set():
            self._woken.clear()
            began = time.thread_time()
            try:
                with open_database(self._options.state) as database:
                    self.scan(database)
                fault = None
            except Exception as error:  # most often a full disk; the thread must outlive any cause
                if fault != str(error):
                    log.error("Watched files must wait: %s", error)
                fault = str(error)
            # Pause for as long as the scan took, within limits, so that large folders do not use up the CPU.
            self._stopped.wait(max(min(time.thread_time() - began, 2), SETTLE_SECONDS / 3))
            self._woken.wait(self._options.scan_seconds if fault else self._seconds_to_next_scan())

    def scan(self, database: Database) -> None:
        """Take the files that are new or changed, and have settled. Raises `OSError` if the spool is full."""
        known = watched_files(database)
        unlisted: dict[str, str] = {}  # the folders that cannot be listed, each with the cause
        found = {}
        for folder in self._options.watch:
            for path in walk(folder, unlisted.__setitem__):
                found[path] = file_stamp(path)
        now = time.monotonic()
        earlier, self._pending = self._pending, {}
        for path, stamp in found.items():
            if path in earlier and earlier[path].stamp == stamp:
                self._pending[path] = earlier[path]
            elif stamp and stamp != known.get(path, [None])[0]:
                self._pending[path] = _Pending(stamp, now, SETTLE_SECONDS)
        notes: dict[str, WatchedNote] = {}
        for path, cause in unlisted.items():
            if known.get(path) != ("", cause):
                notes[path] = ("", cause)
        # A share that is not mounted looks empty or unreadable. Its files stay known, or they would all be
        # copied again when it is back.
        listing_is_reliable = found and not unlisted
        gone = []
        for path, (_, problem) in known.items():
            if path not in found and path not in unlisted and (problem or listing_is_reliable):
                gone.append(path)
        try:
            # Of two versions of an object, the one that is taken last wins.
            for path, file in sorted(self._pending.items(), key=lambda item: modified_ns(item[1].stamp)):
                if self._stopped.is_set():
                    break
                if self._is_ready(path, file, now):
                    notes[path] = self._copier.take(path, file.stamp)
                    del self._pending[path]
                    self._awaited.pop(path, None)
                elif file.unwritten and known.get(path) != ("", UNWRITTEN):
                    notes[path] = ("", UNWRITTEN)
            for path in self._awaited.keys() - self._pending.keys():
                self._copier.break_off(self._awaited.pop(path))
            self._copier.finish(set(self._awaited.values()))
        finally:
            close_archives()
            with database:
                update_watched_files(database, notes, gone)

    def _is_ready(self, path: str, file: _Pending, now: float) -> bool:
        """Whether a file has rested for long enough. One that may still be filled must rest longer."""
        if now < file.since + file.rest:
            return False
        if file.examined or Location(path).is_zip:  # an archive's CRCs show what is missing
            return True
        unwritten = has_unwritten_part(path)
        series_uid = series_of(Location(path)) if unwritten or has_blank_part(path) else ""
        if series_uid:
            self._copier.hold(series_uid)
            self._awaited[path] = series_uid
            file.unwritten = unwritten
            file.rest = max(self._options.quiet_seconds, UNWRITTEN_SECONDS if unwritten else BLANK_SECONDS)
        file.examined = True
        return now >= file.since + file.rest

    def _seconds_to_next_scan(self) -> float:
        now = time.monotonic()
        waits = [file.since + file.rest - now for file in self._pending.values()]
        return max(min([self._options.scan_seconds, *waits]), 0)


@contextmanager
def watching(options: Node, spool: Spool, wakeup: Wakeup) -> Iterator[None]:
    """Watch the config's folders for the length of the block."""
    for folder in options.watch:
        if options.state.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The state folder {options.state} lies inside the watched folder {folder}.")
        if not folder.parent.is_dir():
            raise InputError(f"{folder}: there is no such folder to watch.")
        if not folder.is_dir():
            try:
                folder.mkdir()
            except OSError as error:
                raise InputError(f"{folder}: it is no folder to watch: {error.strerror}.") from None
            log.warning("The watched folder %s did not exist, and has been made.", folder)
    watcher, observer = Watcher(options, spool, wakeup), Observer()
    observer.start()
    for folder in options.watch:
        with suppress(OSError):  # without events, the periodic scan still finds everything
            observer.schedule(watcher, str(folder), recursive=True, event_filter=_WAKING)
        log.info("Watching %s", folder)
    thread = threading.Thread(target=watcher.run, daemon=True)
    if options.watch:
        thread.start()
    try:
        yield
    finally:
        watcher.stop()
        observer.stop()
        if options.watch:
            thread.join(5)
