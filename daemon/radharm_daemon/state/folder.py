"""Owning a state folder, and telling others where its node listens."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from radharm.errors import InputError
from radharm.files import atomic


@dataclass(frozen=True)
class RunningNode:
    """A node that runs, with the ports that it really got, and the config and models that it read."""

    pid: int
    started: float
    host: str
    port: int
    ae_title: str
    url: str
    files: list[str]

    def changed_files(self) -> list[str]:
        changed = []
        for file in self.files:
            with suppress(OSError):
                if Path(file).stat().st_ctime > self.started:
                    changed.append(file)
        return changed

    def announce(self, state: Path) -> None:
        with atomic(state / "running.json") as draft:
            draft.touch(mode=0o600)
            draft.write_text(json.dumps(asdict(self)))


def running_node(state: Path) -> RunningNode | None:
    """The node that runs on a state folder. What a killed one left behind does not count."""
    try:
        node = RunningNode(**json.loads((state / "running.json").read_bytes()))
        process = psutil.Process(node.pid)
        # A process that started later has only been given the same number.
        return node if process.create_time() <= node.started + 2 and process.status() != "zombie" else None
    except (FileNotFoundError, psutil.Error):
        return None


@contextmanager
def locked_state_folder(state: Path) -> Iterator[None]:
    """Make the folder, for its owner's eyes only, and keep other nodes out of it."""
    from filelock import FileLock, Timeout

    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{state}: `node.state` cannot be made a folder: {error.strerror}.") from None
    lock = FileLock(state / "node.lock", mode=0o600)
    present = {path.name for path in state.iterdir()}
    if present.isdisjoint({"node.lock", "node.sqlite"}) and (
        taken := present & {"partial", "incoming", "images"}
    ):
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
        (state / "running.json").unlink(missing_ok=True)
        yield
    finally:
        (state / "running.json").unlink(missing_ok=True)
        lock.release()
