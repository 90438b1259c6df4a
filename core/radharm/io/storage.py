"""Where files lie: in folders at any depth, or in zip archives, which are read in place."""

import errno
import io
import os
import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from radharm.errors import CaseError
from radharm.io import limits
from radharm.runtime.system import file_identity
from radharm.runtime.zips import UNPACKING_ERRORS, open_member

# zipfile raises RuntimeError for encrypted members and for compression methods that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, *UNPACKING_ERRORS)


class Location(NamedTuple):
    """A file, or one member of a zip archive."""

    path: str
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def split(self) -> tuple[str, str]:
        """The folder and the file's name."""
        return os.path.split(str(self))

    @property
    def is_zip(self) -> bool:
        """Whether the file is taken for a zip archive."""
        return not self.member and self.path.lower().endswith(".zip")

    def contents(self) -> list["Location"]:
        """The members of a zip archive, or else the file itself."""
        return members(self.path) if self.is_zip else [self]

    def chunks(self, size: int) -> Iterator[bytes]:
        """Read it all. Raises `CaseError` for a damaged member, and `OSError` for a cause that may pass."""
        try:
            with self.open()[0] as stream:
                while chunk := stream.read(size):
                    yield chunk
        except READ_ERRORS as error:
            # Damage also gives `OSError`: without a number from bzip2, and EINVAL for a wrong offset.
            if self.member and getattr(error, "errno", None) in (None, errno.EINVAL):
                raise CaseError(f"it is damaged ({error})") from error
            raise

    def open(self) -> tuple[BinaryIO, int]:
        """A stream for reading the start of the file, and the file's size."""
        if not self.member:
            stream = open(self.path, "rb")  # noqa: SIM115, PTH123 - a Path costs more than the read
            return stream, os.fstat(stream.fileno()).st_size
        archive = _archive(self.path)
        return open_member(archive, self.member), archive.getinfo(self.member).file_size

    def open_whole(self) -> tuple[BinaryIO, int]:
        """Like `open`, for reading anywhere in the file. An archive's member is checked against its CRC."""
        stream, size = self.open()
        if not self.member:
            return stream, size
        with stream:
            return io.BytesIO(stream.read(size)), size


def _archive(path: str) -> zipfile.ZipFile:
    status = Path(path).stat()
    return _open_archive(path, status.st_mtime_ns, status.st_size, os.getpid())


@lru_cache(maxsize=2)
def _open_archive(path: str, *_version_and_process: int) -> zipfile.ZipFile:
    """Kept open, because reading the archive's directory again for each member would take quadratic time."""
    return zipfile.ZipFile(path)


def close_archives() -> None:
    """Let go of the zip archives that were read. Until then, Windows lets nobody delete or replace them."""
    _open_archive.cache_clear()


def members(path: str) -> list[Location]:
    """The files in a zip archive."""
    try:
        entries = [entry for entry in _archive(path).infolist() if not entry.is_dir()]
    except READ_ERRORS as error:
        raise CaseError(f"the zip archive cannot be read: {error}") from error
    sizes = [entry.file_size for entry in entries]
    for amount, limit, what in (
        (len(entries), limits.MAX_ARCHIVE_MEMBERS, "files"),
        (sum(sizes), limits.MAX_ARCHIVE_BYTES, "bytes when unpacked"),
        (max(sizes, default=0), limits.MAX_UNPACKED_FILE_BYTES, "bytes in one file"),
    ):
        if amount > limit:
            raise CaseError(f"the zip archive holds {amount:,} {what}; the limit is {limit:,}")
    if any(entry.flag_bits & 1 for entry in entries):
        raise CaseError("the zip archive is encrypted: unpack it first")
    return [Location(path, name) for name in sorted({entry.filename for entry in entries})]


def walk(folder: Path, on_error: Callable[[str, str], None]) -> Iterator[str]:
    """The regular files below a folder. Links are followed, and each folder is visited once."""
    pending, seen = [str(folder)], set()
    while pending:
        current = pending.pop()
        try:
            identity = file_identity(current)
            if identity in seen:
                continue
            seen.add(identity)
            with os.scandir(current) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                if entry.is_dir():
                    pending.append(entry.path)
                elif entry.is_file():
                    yield entry.path
                elif entry.is_symlink():
                    on_error(entry.path, "the link leads to no file")
        except OSError as error:
            on_error(current, f"the folder cannot be read: {error.strerror}")
