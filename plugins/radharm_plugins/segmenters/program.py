"""Running a user's program with a time limit, so that none of its processes outlives it."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from radharm import CaseError

_ERROR_BYTES = 600


def run_program(arguments: Sequence[str], folder: Path, seconds: float) -> str:
    """Run a program without a shell, with `folder` for its temporary files.

    Returns:
        The end of its error output, after a colon; empty if it had none.

    Raises:
        CaseError: It cannot start, fails, or does not end in time.
    """
    name, errors = Path(arguments[0]).name, folder / "errors.txt"
    environment = {**os.environ, **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))}
    try:
        with errors.open("wb") as error_file:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=error_file,
                env=environment,
                start_new_session=True,
            )
    except OSError as error:
        raise CaseError(f"{name} cannot be started: {error.strerror}") from error
    try:
        with _watched(process, folder):
            status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        raise CaseError(
            f"{name} was stopped after {seconds:g} s (`timeout_seconds`){_tail(errors)}"
        ) from None
    finally:
        _end_all(process)
    if status < 0:
        raise CaseError(f"{name} crashed ({signal.strsignal(-status)}){_tail(errors)}")
    if status > 0:
        raise CaseError(f"{name} failed with exit status {status}{_tail(errors)}")
    return _tail(errors)


@contextmanager
def _watched(process: subprocess.Popen[bytes], folder: Path) -> Iterator[None]:
    """Have the program ended even if this process is killed, as a node does to a slow worker."""
    if not psutil.POSIX:
        yield
        return
    script = Path(__file__).with_name("watchman.py")
    arguments = [sys.executable, "-I", "-S", str(script), str(process.pid), str(folder)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, start_new_session=True) as watchman:
        try:
            yield
        finally:
            watchman.kill()


def _end_all(process: subprocess.Popen[bytes]) -> None:
    """Kill the program's process group, and those of its descendants that have left the group."""
    descendants = []
    if process.poll() is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    if psutil.POSIX:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()


def _tail(errors: Path) -> str:
    """The end of the error output, as one line of printable text."""
    with errors.open("rb") as file:
        file.seek(max(errors.stat().st_size - _ERROR_BYTES, 0))
        text = file.read(_ERROR_BYTES).decode(errors="replace")
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return f": {line}" if line else ""
