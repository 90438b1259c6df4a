"""What differs between systems when files are stored, replaced, unpacked and told apart."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

WINDOWS = sys.platform == "win32"
SECONDS_TO_WAIT = 2.0
#: The variables that limit the threads of BLAS and OpenMP.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
#: A regular expression for the start of a path within a text: /a, ~/a, ../a, C:\a or \\server.
PATH_START = r"(?<![\w/\\.)\]<*?-])(?:(?:~|\.\.?)?/(?=[^\s/])|[A-Za-z]:[\\/]|(?:\\{2,}|(?<!:)//)(?=[\w?]))"


def sync_file(descriptor: int) -> None:
    """Return once what was written to an open file would survive a power cut."""
    if sys.platform == "darwin":
        import fcntl

        # There, `fsync` leaves the data in the drive's cache. Network shares refuse the stronger call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Put a folder's entries on disk. Windows has no call for that, and journals them."""
    if not WINDOWS:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def replace_file(source: Path, target: Path) -> None:
    """Give a file another's name, in one step."""
    when_free(partial(source.replace, target))


def remove_file(path: Path) -> None:
    """Delete a file, if it is there."""
    when_free(partial(path.unlink, missing_ok=True))


def when_free(action: Callable[[], Result]) -> Result:
    """Do something with a file, and on Windows keep trying for a moment if another program is using it.

    There, a file cannot be moved or deleted while a reader or a virus scanner has it open, nor be opened
    while it is being moved or deleted.
    """
    deadline = time.monotonic() + SECONDS_TO_WAIT
    while True:
        try:
            return action()
        except PermissionError:
            if not WINDOWS or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


def file_identity(path: str | os.PathLike[str]) -> object:
    """Give a value that is the same for all the names of one file or folder, and for no other."""
    status = os.stat(path)  # noqa: PTH116
    if status.st_ino:
        return status.st_dev, status.st_ino
    # Some drives, such as WebDAV and sshfs, report inode 0 for everything.
    return os.path.normcase(os.path.realpath(path))


def file_state(path: str | os.PathLike[str]) -> tuple[int, int, int]:
    """Give a file's size, modification time and change time, in nanoseconds.

    The change time reveals a copy that kept the size and the modification time.
    """
    status = os.stat(path)  # noqa: PTH116  (making a Path for each slice would take longer than this)
    changed = status.st_ctime_ns
    if WINDOWS:
        # There, `st_ctime` is the time of creation. Drives that keep no change time give 0.
        changed = max(changed, _windows_change_time(os.fspath(path)))
    return status.st_size, status.st_mtime_ns, changed


def _windows_change_time(path: str) -> int:
    """Read `ChangeTime` of FILE_BASIC_INFO, which Python does not pass on. Give 0 if that fails."""
    if sys.platform != "win32":
        return 0
    import ctypes
    from ctypes.wintypes import HANDLE

    read_attributes, share_all, open_existing, file_basic_info = 0x80, 0x7, 3, 0
    ticks_from_1601_to_1970 = 116_444_736_000_000_000
    kernel = ctypes.windll.kernel32
    create_file = kernel["CreateFileW"]
    create_file.restype = HANDLE
    handle = HANDLE(create_file(path, read_attributes, share_all, None, open_existing, 0, None))
    if handle.value == HANDLE(-1).value:
        return 0
    # The times of creation, access, writing and change, in ticks of 100 ns, and then the attributes.
    fields = (ctypes.c_int64 * 5)()
    kernel.GetFileInformationByHandleEx(handle, file_basic_info, fields, ctypes.sizeof(fields))
    kernel.CloseHandle(handle)
    return max(fields[3] - ticks_from_1601_to_1970, 0) * 100


def shell_word(text: str | Path) -> str:
    """Quote a name or path as one word of a command that a user can paste."""
    if WINDOWS:
        return subprocess.list2cmdline([text])
    return shlex.quote(str(text))
