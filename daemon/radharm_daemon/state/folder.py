"""Locking a state folder for one node, and recording where that node listens."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from radharm_daemon.core import InputError, atomic, file_state, remove_file, when_free

DATABASE_FILE = "node.sqlite"
SPOOL_FOLDERS = ("partial", "incoming", "images")


@dataclass(frozen=True)
class RunningNode:
    """A running node: its process, its addresses, and the config and model `files` that it read."""

    pid: int
    started: float
    host: str
    port: int
    ae_title: str
    url: str
    files: list[str]

    def changed_files(self) -> list[str]:
        """List those of its files that have changed since it started."""
        changed = []
        for file in self.files:
            with suppress(OSError):
                _, _, changed_ns = file_state(file)
                if changed_ns / 1e9 > self.started:
                    changed.append(file)
        return changed

    def announce(self, state: Path) -> None:
        """Write the file by which `running_node` finds this node."""
        with atomic(state / "running.json") as draft:
            draft.touch(mode=0o600)
            draft.write_text(json.dumps(asdict(self)), encoding="utf-8")


def running_node(state: Path) -> RunningNode | None:
    """Return the node that runs on a state folder, ignoring the record that a killed one leaves."""
    try:
        node = RunningNode(**json.loads(when_free((state / "running.json").read_bytes)))
        process = psutil.Process(node.pid)
        # A process that started later is another one, which has been given the same process ID.
        is_same_process = process.create_time() <= node.started + 2
        return node if is_same_process and process.status() != "zombie" else None
    except (FileNotFoundError, psutil.Error):
        return None


@contextmanager
def locked_state_folder(state: Path) -> Iterator[None]:
    """Make the state folder, readable by its owner only, and keep other nodes out during the block."""
    from filelock import FileLock, Timeout

    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{state}: `node.state` cannot be made a folder: {error.strerror}.") from None
    lock = FileLock(state / "node.lock", mode=0o600)
    present = {path.name for path in state.iterdir()}
    is_state_folder = "node.lock" in present or DATABASE_FILE in present
    taken = present.intersection(SPOOL_FOLDERS)
    if taken and not is_state_folder:
        raise InputError(f"{state} already holds {min(taken)!r}. Give `node.state` a folder of its own.")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        other = running_node(state)
        process = f" (process {other.pid})" if other else ""
        raise InputError(f"Another node{process} already runs on the state folder {state}.") from None
    try:
        # What the node writes is private anyway, so a folder that holds other things keeps its mode.
        if not present:
            state.chmod(0o700)
        remove_file(state / "running.json")
        yield
    finally:
        remove_file(state / "running.json")
        lock.release()
