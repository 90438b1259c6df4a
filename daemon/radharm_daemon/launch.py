"""Starting a node from Python, in a process of its own."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from radharm_daemon.config import load_node_config
from radharm_daemon.core import RadharmError
from radharm_daemon.monitor.overview import status
from radharm_daemon.state.folder import RunningNode, running_node
from radharm_daemon.web.token import page_token

Found = TypeVar("Found")


@dataclass
class LaunchedNode:
    """A `radharm serve` process."""

    config: Path
    process: subprocess.Popen[bytes]

    def wait_for(self, condition: Callable[[], Found | None], timeout: float = 300) -> Found:
        """Poll until `condition` gives something true, and return that."""
        deadline = time.monotonic() + timeout
        while True:
            found = condition()
            if found:
                return found
            if self.process.poll() is not None:
                raise RadharmError(f"The node ended with exit status {self.process.returncode}.")
            if time.monotonic() > deadline:
                raise TimeoutError(f"The node did not get there in {timeout:g} s.")
            time.sleep(0.03)

    @property
    def address(self) -> RunningNode:
        """Where the node listens. This waits until it does."""
        state = load_node_config(self.config, only=["node"]).node.state
        return self.wait_for(lambda: running_node(state))

    @property
    def token(self) -> str:
        """The status page's token, to send as a bearer token."""
        options = load_node_config(self.config, only=["node"]).node
        self.wait_for(lambda: running_node(options.state))
        return page_token(options)

    def wait_until_idle(self, timeout: float = 300) -> dict[str, Any]:
        """Wait until the node has finished all that it was sent by C-STORE, and return its status."""

        def status_if_idle() -> dict[str, Any] | None:
            summary = status(self.config)
            return summary if summary["idle"] else None

        return self.wait_for(status_if_idle, timeout)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a node, and return once none of its processes has a file open."""
    children = []
    if psutil.WINDOWS and process.poll() is None:
        # There, `terminate` kills the node at once, and its children end a moment later by themselves.
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
    psutil.wait_procs(children, timeout=30)


@contextmanager
def launch(config: Path, log: IO[Any] | None = None) -> Iterator[LaunchedNode]:
    """Run `radharm serve` for the length of the block. Its log goes to `log`, or else to standard error."""
    command = [sys.executable, "-m", "radharm", "serve", "-c", str(config)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
        try:
            yield LaunchedNode(config, process)
        finally:
            _stop(process)
