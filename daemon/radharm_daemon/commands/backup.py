"""Writing a node's state to one archive, as it was at one moment, while the node goes on.

The files are first given second names (hard links) in a folder of their own. That takes no room and little
time, and from then on the node may move or delete them as it likes.
"""

import os
import tarfile
from contextlib import suppress
from pathlib import Path

from radharm_daemon.config import load_node_config
from radharm_daemon.core import ConfigSource, InputError, replace_file, sync_file
from radharm_daemon.intake.associations import Associations
from radharm_daemon.state.backup_draft import BackupDraft
from radharm_daemon.state.database import (
    Database,
    DatabaseError,
    copy_held_moment,
    hold_moment,
    open_database,
    write_transaction,
)
from radharm_daemon.state.folder import DATABASE_FILE, SPOOL_FOLDERS
from radharm_daemon.state.spool import Spool


class _Links:
    """Hard links to files of the state folder. `names` are their paths within it."""

    def __init__(self, state: Path, folder: Path) -> None:
        self.state, self.folder = state, folder
        self.names: set[str] = set()

    def add(self, source: Path) -> set[str]:
        """Link the files below a folder, the latest arrival first, and return their names."""
        found = set()
        for parent, _, files in os.walk(source, onerror=_raise_unless_gone):
            relative = Path(parent).relative_to(self.state).as_posix()
            (self.folder / relative).mkdir(exist_ok=True)
            for file in sorted(files, reverse=True):
                name = f"{relative}/{file}"
                with suppress(FileNotFoundError):  # the node has moved or deleted it meanwhile
                    if name not in self.names:
                        os.link(self.state / name, self.folder / name)
                        self.names.add(name)
                    found.add(name)
        if not self.folder.exists():
            raise InputError("The node was started during the backup. Run the backup again.")
        return found


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _freeze(links: _Links, reader: Database) -> set[str]:
    """Start a read transaction on `reader`, and link the files of that same moment. Return their names."""
    spool = Spool(links.state, 0)
    markers = Associations(spool).folder
    # Most images are linked before the lock is taken, so that the node hardly has to wait.
    links.add(spool.images)
    with open_database(links.state) as lock, write_transaction(lock):
        # This lock stops the node from committing. Until it can again, it moves only arrivals that the
        # database already knows, oldest first, and deletes only images that the database shows to be expired.
        hold_moment(reader)
        names = links.add(markers)
        names |= links.add(spool.incoming)
        names |= links.add(markers)
        return names | links.add(spool.images)


def _write_archive(draft: Path, output: Path, folder: Path, names: set[str]) -> None:
    compressed = output.suffix.lower() in (".gz", ".tgz")
    with draft.open("wb") as file:
        # One object may be there under two names, which must not be restored as links to one file.
        with tarfile.open(output, "w:gz" if compressed else "w", file, dereference=True) as archive:
            archive.add(folder / DATABASE_FILE, DATABASE_FILE)
            for name in SPOOL_FOLDERS:
                archive.add(folder, name, recursive=False)  # as empty folders, for their owner only
            for name in sorted(names):
                archive.add(folder / name, name)
        file.flush()
        sync_file(file.fileno())
    replace_file(draft, output)


def backup(config: ConfigSource, output: Path) -> int:
    """Write a node's database and stored objects to a tar archive, whether or not the node runs.

    The archive is compressed if its name ends in `.gz` or `.tgz`. Return how many DICOM objects it holds.
    """
    state = load_node_config(config).node.state
    if output.resolve().is_relative_to(state.resolve()):
        raise InputError(f"{output} lies inside the state folder. Put the backup somewhere else.")
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is a folder or a device. Give the output a file's name.")
    if output.suffix.lower() in (".zip", ".7z", ".bz2", ".xz", ".zst"):
        raise InputError(f"{output}: a backup is a tar archive. End its name in .tar or .tar.gz.")
    try:
        with open_database(state) as reader:
            output.parent.mkdir(parents=True, exist_ok=True)
            draft = BackupDraft(state)
            with draft.writing(output) as unfinished:
                names = _freeze(_Links(state, draft.folder), reader)
                copy_held_moment(reader, draft.folder / DATABASE_FILE)
                _write_archive(unfinished, output, draft.folder, names)
    except (OSError, DatabaseError) as error:
        raise InputError(f"{output}: the backup of {state} failed: {error}") from error
    return sum(name.startswith(("images/", "incoming/")) for name in names)
