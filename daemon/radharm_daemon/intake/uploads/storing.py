"""Storing the files of one upload, and keeping account of each."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from pydicom.uid import MediaStorageDirectoryStorage

from radharm_daemon.core import CaseError, Location, close_archives, remove_file, sync_folder
from radharm_daemon.intake.associations import Transfers
from radharm_daemon.intake.identity import HEAD_BYTES, Identity, Status, identify_file, is_usable_uid
from radharm_daemon.intake.uploads.parts import BrokenUploadError, Part
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.state.spool import Origin, Spool, Upload

log = logging.getLogger(__name__)

SENDER = "UPLOAD"
ZIP_CHUNK_BYTES = 2**16
#: This many files go to disk while the next one is read.
SYNCS_AT_ONCE = 4


class Refusal(NamedTuple):
    """A file that was not stored. Its name may be a patient's, and stays out of the log."""

    name: str
    status: Status
    reason: str
    identity: Identity = Identity()

    @property
    def names_an_instance(self) -> bool:
        return is_usable_uid(self.identity.sop_class) and is_usable_uid(self.identity.instance)


@dataclass
class Receipt:
    """What became of an upload. `stored` has the SOP class and instance of each object that is on disk."""

    stored: list[tuple[str, str]] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    series: set[str] = field(default_factory=set)
    is_broken: bool = False
    ended: float = 0


class _Written(NamedTuple):
    """A file whose content is on disk once `sync` has returned."""

    name: str
    identity: Identity
    upload: Upload
    sync: Callable[[], None]


class _RefusedError(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, reason


class Storer:
    """Takes one upload, whose series are unfinished until it ends. With a `study`, others are refused."""

    def __init__(self, spool: Spool, wakeup: Wakeup, max_bytes: float, address: str, study: str) -> None:
        self._spool, self._wakeup, self._max_bytes, self._study = spool, wakeup, max_bytes, study
        self._origin, self._transfers = Origin(SENDER, address), Transfers(spool)
        self._receipt = Receipt()
        self._lost_unknown_object = False
        self._syncing = ThreadPoolExecutor(SYNCS_AT_ONCE)
        self._written: deque[_Written] = deque()

    def store(self, parts: Iterable[Part]) -> Receipt:
        """Store all that can be stored, and return once it would survive a power cut."""
        receipt, is_whole = self._receipt, False
        try:
            self._take_all(parts)
            self._hand_over(leave=0)
            sync_folder(self._spool.incoming)
            is_whole = not (receipt.is_broken or self._lost_unknown_object)
        finally:
            self._syncing.shutdown()
            for written in self._written:
                self._break_off(written.identity.series)
                written.upload.discard()
            if not is_whole:
                for series_uid in receipt.series:
                    self._break_off(series_uid)
            self._transfers.finish(awaited=set())
            self._wakeup.note_upload()
            self._wakeup.notify()
        receipt.ended = time.time()
        return receipt

    def _take_all(self, parts: Iterable[Part]) -> None:
        try:
            for part in parts:
                take = self._take_zip if part.is_zip else self._take_file
                take(part)
        except BrokenUploadError as error:
            self._receipt.is_broken = True
            self._refuse(Refusal("the rest of the upload", Status.NOT_UNDERSTOOD, str(error)))

    def _take_zip(self, part: Part) -> None:
        path = self._spool.partial / f"{uuid.uuid4().hex}.zip"
        try:
            self._spool.need_room(part.size)
            path.touch(mode=0o600)
            with path.open("wb") as file:
                for chunk in part.chunks:
                    self._spool.need_room(len(chunk))
                    file.write(chunk)
            for member in Location(str(path)).contents():
                self._take_file(Part(f"{part.name}/{member.member}", self._unpacked(member)))
        except CaseError as error:
            self._refuse(Refusal(part.name, Status.NOT_UNDERSTOOD, str(error)))
        except OSError as error:
            self._refuse(Refusal(part.name, Status.OUT_OF_RESOURCES, str(error.strerror)))
        finally:
            close_archives()
            remove_file(path)

    def _unpacked(self, member: Location) -> Iterator[bytes]:
        """Unpack a member. One that is too large is refused after the chunk that tells what it is."""
        chunks = member.chunks(ZIP_CHUNK_BYTES)
        yield next(chunks, b"")
        stream, size = member.open()
        stream.close()
        self._check_size(size)
        self._spool.need_room(size)
        yield from chunks

    def _take_file(self, part: Part) -> None:
        if PurePosixPath(part.name).name.startswith("._"):  # macOS puts one beside each file
            return
        self._wakeup.note_upload()
        head = bytearray()
        try:
            for chunk in part.chunks:
                head += chunk
                if len(head) >= HEAD_BYTES:
                    break
            self._write(bytes(head), part)
            return
        except BrokenUploadError:
            self._break_off(identify_file(bytes(head)).series)
            raise
        except _RefusedError as error:
            status, reason = error.status, error.reason
        except CaseError as error:
            status, reason = Status.NOT_UNDERSTOOD, str(error)
            self._lost_unknown_object |= not identify_file(bytes(head)).series
        except OSError as error:
            status, reason = Status.OUT_OF_RESOURCES, str(error.strerror)
        identity = identify_file(bytes(head))
        if status is not Status.OTHER_STUDY:
            self._break_off(identity.series)
        self._refuse(Refusal(part.name, status, reason, identity))

    def _write(self, head: bytes, part: Part) -> None:
        identity = identify_file(head)
        self._check_identity(identity)
        self._check_size(part.size)
        upload, size = Upload(self._spool, self._origin), 0
        try:
            for chunk in chain([head], part.chunks):
                size += len(chunk)
                self._check_size(size)
                self._spool.need_room(len(chunk))
                upload.write(chunk)
            if part.is_followed():
                self._transfers.hold(identity.series)
                sync: Callable[[], None] = self._syncing.submit(upload.sync).result
            else:
                self._transfers.add_last(identity.series)
                sync = upload.sync
        except BaseException:
            upload.discard()
            raise
        self._written.append(_Written(part.name, identity, upload, sync))
        self._hand_over(leave=SYNCS_AT_ONCE)

    def _hand_over(self, leave: int) -> None:
        """Finish the written files in their order, but for the last `leave`."""
        while len(self._written) > leave:
            name, identity, upload, sync = self._written.popleft()
            try:
                sync()
                upload.hand_over()
            except OSError as error:
                upload.discard()
                self._break_off(identity.series)
                self._refuse(Refusal(name, Status.OUT_OF_RESOURCES, str(error.strerror), identity))
            else:
                self._receipt.stored.append((identity.sop_class, identity.instance))
                self._receipt.series.add(identity.series)

    def _check_identity(self, identity: Identity) -> None:
        if not any(identity):
            raise _RefusedError(Status.NOT_UNDERSTOOD, "it is not DICOM, which is all that a node reads")
        if identity.sop_class == MediaStorageDirectoryStorage:
            raise _RefusedError(Status.NOT_UNDERSTOOD, "it is a DICOMDIR, which only lists other files")
        if not (is_usable_uid(identity.sop_class) and is_usable_uid(identity.instance)):
            raise _RefusedError(Status.INVALID_INSTANCE, "its SOP class or instance UID is not a UID")
        if self._study and identity.study != self._study:
            raise _RefusedError(Status.OTHER_STUDY, "it is not of the study in the address")

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise _RefusedError(Status.TOO_LARGE, "it is larger than `max_object_mb`")

    def _break_off(self, series_uid: str) -> None:
        with suppress(OSError):  # without a marker, no object of the series has been stored either
            self._transfers.break_off(series_uid)

    def _refuse(self, refusal: Refusal) -> None:
        self._receipt.refusals.append(refusal)
        # A library's words, which follow a colon or a bracket, may quote the file's name.
        cause = refusal.reason.partition(":")[0].partition(" (")[0]
        what = f"object {refusal.identity.instance}" if refusal.names_an_instance else "a file"
        log.warning("Refused %s from %s with 0x%04X: %s", what, self._origin, refusal.status, cause)
