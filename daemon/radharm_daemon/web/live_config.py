"""The config, models and clinical tables as they are on disk now, which is what `radharm export` reads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from radharm_daemon.config import NodeConfig, load_node_config
from radharm_daemon.core import file_state
from radharm_daemon.monitor.assessment import assess
from radharm_daemon.monitor.changes import watch
from radharm_daemon.state.database import Database, open_database
from radharm_daemon.state.results import routes_with_results
from radharm_daemon.state.spool import Spool
from radharm_daemon.work.routes import Route, digest, load_routes

REFRESH_SECONDS = 2
LONGEST_REFRESH_SECONDS = 5
CATCHING_UP = "The lists and plots are being brought up to date with the model. Reload the page in a minute."


def _file_state(path: Path) -> tuple[int, ...]:
    try:
        return file_state(path)
    except OSError:
        return ()


def _files_of(route: Route) -> list[Path]:
    """List the files that a route's harmonized values depend on.

    If the config has no `join`, a model reads the tables that it was fitted with.
    """
    if route.model is None or route.options.model is None:
        return []
    return [route.options.model, *route.recipe.possible_tables()]


class LiveConfig:
    """Follows changes to the config file, the models and the joined tables while a node runs.

    Attributes:
        config: The config as last read. Its state folder stays that of the running node.
        config_file: Its file, if it has one.
        routes: Its routes.
        trouble: Why the page may differ from an export, if it may.
        assessed: How many times a result has been assessed so far.
    """

    def __init__(self, config: NodeConfig, routes: dict[str, Route], config_file: Path | None = None) -> None:
        self.config, self.routes = config, routes
        self.trouble: str | None = None
        self.assessed = 0
        self.config_file = config_file
        self._state = config.node.state
        self._spool = Spool(self._state, config.node.min_free_mb)
        self._lock = threading.RLock()
        self._loaded = self._file_states()
        self._closing = threading.Event()

    def refresh(self) -> None:
        """Reload what has changed on disk, and assess the results that are new or affected by it.

        With very many results this stops after a few seconds, says so in `trouble`, and goes on next time.
        """
        deadline = time.monotonic() + LONGEST_REFRESH_SECONDS
        if not self._lock.acquire(timeout=LONGEST_REFRESH_SECONDS):
            self.trouble = CATCHING_UP
            return
        try:
            self.on_disk()
            with open_database(self._state) as database:
                self.trouble = None if self._assess(database, deadline) else CATCHING_UP
        except Exception as error:  # whatever a plugin or a half-saved file does, the page must still show
            self.trouble = f"The values on this page cannot be brought up to date: {error}"
        finally:
            self._lock.release()

    def on_disk(self) -> tuple[NodeConfig, dict[str, Route]]:
        """Give the config and its routes as they are now, or raise what `radharm export` would."""
        with self._lock:
            if self._file_states() != self._loaded:
                self._reload()
            return self.config, self.routes

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        """Refresh in a thread for the length of the block, so that `radharm status` is current too."""
        thread = threading.Thread(target=self._keep_refreshing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closing.set()
            thread.join(10)

    def _keep_refreshing(self) -> None:
        while not self._closing.wait(REFRESH_SECONDS):
            self.refresh()

    def _file_states(self) -> dict[Path, tuple[int, ...]]:
        files = [self.config_file] if self.config_file else []
        for route in self.routes.values():
            files += _files_of(route)
        return {file: _file_state(file) for file in files}

    def _reload(self) -> None:
        # Taken first, so that a file that changes while it is read is read again.
        before = self._file_states()
        config = load_node_config(self.config_file) if self.config_file else self.config
        node = config.node.model_copy(update={"state": self._state})
        config = config.model_copy(update={"node": node})
        self.config, self.routes = config, load_routes(config)
        self._loaded = {file: before.get(file, state) for file, state in self._file_states().items()}

    def _basis(self, name: str) -> str:
        route = self.routes.get(name)
        if route is None or route.model is None:
            return "raw"
        files = [self._loaded[file] for file in _files_of(route)]
        return digest(route.fingerprints.finishing, files, route.shared_ids())

    def _assess_batch(self, database: Database, route: str) -> bool:
        """Assess some results, or watch their machines once all are assessed. Return whether any changed."""
        basis = self._basis(route)
        count = assess(database, self._spool, route, self.routes, basis)
        if not count:
            count = watch(database, route, self.routes.get(route), basis)
        self.assessed += count
        return count > 0

    def _assess(self, database: Database, deadline: float) -> bool:
        """Return whether all results were reached."""
        for route in routes_with_results(database):
            while self._assess_batch(database, route):
                if time.monotonic() > deadline or self._closing.is_set():
                    return False
        return True
