"""Writing files without losing any: readers see the old one or the whole new one."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from radharm.errors import InputError
from radharm.runtime.system import WINDOWS, file_identity, replace_file, sync_file


def refuse_to_overwrite(output: Path, *inputs: str | os.PathLike[str] | None) -> None:
    """Raise an `InputError` if the output is the same file as one of the inputs."""
    if not output.exists():
        return
    for path in inputs:
        if path and Path(path).exists() and file_identity(output) == file_identity(path):
            raise InputError(f"{output} is also an input. Give the output another name.")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make an output folder, and refuse it while another command is writing to it."""
    from filelock import FileLock, Timeout

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give the output a folder's name.")
    folder.mkdir(parents=True, exist_ok=True)
    lock_file = folder / ".lock"
    try:
        held = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another radharm command is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps an open file, and filelock then removes it.
                lock_file.unlink()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path that replaces `path` if the block succeeds, so no reader sees half a file."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the output a file's name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _only_draft_of(path)
    try:
        yield draft
        if not draft.exists():
            raise InputError(f"{path} was not written, because another command began to write it.")
        with draft.open("rb+") as written:
            sync_file(written.fileno())
        if path.exists() and not WINDOWS:
            shutil.copymode(path, draft)
        try:
            replace_file(draft, path)
        except PermissionError as error:
            raise InputError(
                f"{path} cannot be replaced. It is read-only, or open in another program."
            ) from error
    finally:
        draft.unlink(missing_ok=True)


def _only_draft_of(path: Path) -> Path:
    """Name a new draft, and remove this file's earlier ones, which a killed command leaves with its data."""
    prefix = f".unfinished-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}-"
    for earlier in path.parent.glob(f"{prefix}*"):
        with suppress(OSError):  # It is another user's, or open on Windows.
            earlier.unlink()
    return path.with_name(f"{prefix}{uuid.uuid4().hex[:12]}{path.suffix}")
