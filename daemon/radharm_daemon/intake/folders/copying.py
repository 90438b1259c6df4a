"""Copying one watched file, or the members of one zip archive, into the spool."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from radharm_daemon.core import (
    CaseError,
    DamagedFileError,
    Header,
    Location,
    file_state,
    is_image_file,
    read_header,
)
from radharm_daemon.intake.associations import Transfers
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.state.spool import MEGABYTE, WATCHED, Spool, Upload


def file_stamp(path: str) -> str | None:
    """Return a text that changes whenever the file does."""
    try:
        size, modified, changed = file_state(path)
    except OSError:
        return None
    return f"{size} {modified} {changed}"


def modified_ns(stamp: str) -> int:
    """When the file with this stamp was last written."""
    return int(stamp.split()[1])


def series_of(location: Location) -> str:
    """The UID of the series that a file names, or nothing."""
    try:
        header = read_header(location)
    except DamagedFileError as error:
        header = error.header
    return header.series_uid if header else ""


class _UnreadableError(Exception):
    """Reading failed for a cause that may pass, such as a share that dropped."""


class _DamagedMemberError(CaseError):
    """A member of a zip archive fails its CRC or cannot be unpacked, and will until the archive changes."""


def _chunks(location: Location) -> Iterator[bytes]:
    try:
        yield from location.chunks(MEGABYTE)
    except CaseError as error:
        raise _DamagedMemberError(str(error)) from error
    except OSError as error:
        raise _UnreadableError(f"the file cannot be read ({error})") from error


def _header(location: Location) -> Header | None:
    """The header of a file that belongs in the spool, or None for one that is passed over."""
    try:
        header = read_header(location)
    except DamagedFileError as error:
        # A damaged file that names its series is kept, so that the series is not taken for whole.
        if error.header and error.header.series_uid:
            return error.header
        reason = str(error).removeprefix(f"{location}: ")
        if error.header and error.header.size:
            raise CaseError(reason) from None
        for _ in _chunks(location):  # reading it again raises the error that tells the cause
            pass
        raise _UnreadableError(reason) from None
    if header is None and (is_image_file(str(location)) or str(location).lower().endswith(".dcm")):
        raise CaseError("the file is not DICOM, which is all that a node reads")
    return header


class Copier(Transfers):
    """Copies files into the spool. As with an association, a series is unfinished until `finish`."""

    def __init__(self, spool: Spool, wakeup: Wakeup, max_bytes: float) -> None:
        super().__init__(spool)
        self._spool, self._wakeup, self._max_bytes = spool, wakeup, max_bytes

    def take(self, path: str, stamp: str) -> tuple[str, str | None]:
        """Copy a file, or a zip archive's members, into the spool.

        Returns:
            The stamp to remember, and what is wrong with the file, if anything. An empty stamp means
            that the file is to be tried again.
        """
        if Path(path).name.startswith("._"):
            return stamp, None
        try:
            locations = Location(path).contents()
        except CaseError as error:
            return stamp, str(error)
        problems, damaged = [], []
        series_in: dict[str, set[str]] = defaultdict(set)
        for location in locations:
            header = None
            try:
                header = _header(location)
                if header:
                    series_in[location.split()[0]].add(header.series_uid)
                    self._copy(header, stamp)
            except _UnreadableError as error:
                for series_uid in set().union(*series_in.values()):
                    self.break_off(series_uid)
                return "", str(error)
            except CaseError as error:
                problems.append(f"{location.member}: {error}" if location.member else str(error))
                if isinstance(error, _DamagedMemberError):
                    damaged.append((location, header.series_uid if header else ""))
        for location, named in damaged:
            # A member whose header is lost could belong to any series in its folder.
            for series_uid in [named] if named else series_in[location.split()[0]]:
                self.break_off(series_uid)
        return stamp, "; ".join(problems[:3]) or None

    def _copy(self, header: Header, stamp: str) -> None:
        if header.size > self._max_bytes:
            self.break_off(header.series_uid)
            raise CaseError("the file is larger than `max_object_mb`")
        location = header.location
        self.hold(header.series_uid)
        upload = Upload(self._spool, WATCHED)
        try:
            for chunk in _chunks(location):
                upload.write(chunk)
            if file_stamp(location.path) != stamp:
                raise _UnreadableError("the file changed while it was read")
            upload.commit(source=str(location))
        finally:
            upload.discard()
        self._wakeup.notify()
