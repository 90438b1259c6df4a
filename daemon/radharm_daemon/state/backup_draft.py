"""What a backup makes on its way. It holds patient data, so it is removed even if the backup is killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from radharm_daemon.core import InputError, remove_file
from radharm_daemon.state.spool import Spool

UNFINISHED = ".unfinished"
# A node holds the lock only while it tidies up.
LOCK_SECONDS = 5


class BackupDraft:
    """A backup's working `folder` within the state, and the record of where its unfinished archive lies."""

    def __init__(self, state: Path) -> None:
        from filelock import FileLock

        self.folder = Spool(state, 0).partial / "backup"
        self._state, self._record = state, state / "backup.path"
        self._lock = FileLock(state / "backup.lock", mode=0o600)

    @contextmanager
    def writing(self, output: Path) -> Iterator[Path]:
        """Keep other backups out, and give the file to write the archive to. It goes when the block ends."""
        try:
            self._lock.acquire(timeout=LOCK_SECONDS)
        except TimeoutError:
            raise InputError(f"Another backup of {self._state} is under way.") from None
        try:
            self._remove()
            archive = output.absolute().with_name(output.name + UNFINISHED)
            self._record.write_bytes(os.fsencode(archive))
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            self.folder.mkdir(mode=0o700)
            remove_file(archive)
            archive.touch(mode=0o600, exist_ok=False)
            yield archive
        finally:
            self._remove()
            self._lock.release()

    def remove_if_abandoned(self) -> None:
        """Remove what a killed backup has left. One that is under way holds the lock, and is left alone."""
        if self._record.exists():
            with suppress(TimeoutError), self._lock.acquire(timeout=0):
                self._remove()

    def _remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        # If the node may not write where the archive lies, the record stays for the next backup.
        with suppress(OSError):
            archive = Path(os.fsdecode(self._record.read_bytes()))
            if archive.name.endswith(UNFINISHED):
                remove_file(archive)
            remove_file(self._record)
