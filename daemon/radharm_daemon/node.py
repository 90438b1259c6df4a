"""Starting and stopping the parts of a node."""

import logging
import os
import signal
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from radharm_daemon.config import NodeConfig, load_node_config
from radharm_daemon.core import ConfigSource
from radharm_daemon.intake.cstore.process import ReceiverProcess
from radharm_daemon.intake.wakeup import Wakeup
from radharm_daemon.processes import STOP_SIGNALS, lower_priority, silence_core_log, start_logging
from radharm_daemon.state.database import create_database, open_database
from radharm_daemon.state.folder import RunningNode, locked_state_folder
from radharm_daemon.state.spool import Spool

log = logging.getLogger(__name__)

WITHOUT_CONFIG = {"node": {"web": {"writable": True}}}


def _run(
    config: NodeConfig,
    config_file: Path | None,
    spool: Spool,
    wakeup: Wakeup,
    receiver: ReceiverProcess,
    stop: threading.Event,
) -> None:
    # These imports take a second. They are made here so that the receiver's process starts meanwhile.
    from radharm_daemon.intake.folders.watcher import watching
    from radharm_daemon.outputs.pseudonyms import pseudonym_key
    from radharm_daemon.web.live_config import LiveConfig
    from radharm_daemon.web.pages import Pages
    from radharm_daemon.web.server import serving
    from radharm_daemon.web.uploads import Uploads
    from radharm_daemon.work.engine import Engine
    from radharm_daemon.work.routes import load_routes

    options = config.node
    pseudonym_key(options.pseudonym_key_file)
    routes = load_routes(config)
    for route in routes.values():
        route.check()
    paths = [config_file, *(path for route in routes.values() for path in route.files)]
    files = sorted({str(path.absolute()) for path in paths if path})
    silence_core_log()  # the page harmonizes in this process
    with ExitStack() as stack:
        database = stack.enter_context(open_database(options.state))
        engine = stack.enter_context(closing(Engine(config, routes, database, spool, wakeup)))
        live = LiveConfig(config, routes, config_file)
        stack.enter_context(live.refreshing())
        uploaded = [0, 0]
        pages = Pages(live, engine.troubles, receiver.counts, uploaded)
        uploads = Uploads(live, pages.render, spool, wakeup, uploaded)
        url = stack.enter_context(serving(pages.app(*uploads.routes()), options))
        stack.enter_context(watching(options, spool, wakeup))
        dicom = options.dicom
        node = RunningNode(
            os.getpid(), time.time(), dicom.host, receiver.listen(), dicom.ae_title, url, files
        )
        node.announce(options.state)
        secured = " with TLS" if dicom.tls else ""
        log.info("Listening as %s on %s:%d%s", node.ae_title, node.host, node.port, secured)
        log.info("Status page at %s, state in %s", url, options.state)
        # When many objects come at once, answering their senders matters more than reading them.
        lower_priority(5)
        while not stop.is_set():
            engine.run_once()
            receiver.restart_if_dead()
        receiver.stop()
    log.info("Stopped. What is unfinished goes on at the next start.")


def serve(config: ConfigSource = None) -> None:
    """Run a node in this process's main thread until SIGTERM or Ctrl-C."""
    config_file = Path(config) if isinstance(config, str | os.PathLike) else None
    config = load_node_config(WITHOUT_CONFIG if config is None else config)
    start_logging()
    stop = threading.Event()
    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        stack.enter_context(locked_state_folder(config.node.state))
        spool = Spool(config.node.state, config.node.min_free_mb)
        create_database(config.node.state)
        spool.prepare()
        wakeup = stack.enter_context(closing(Wakeup()))
        receiver = ReceiverProcess(config.node.dicom, spool, wakeup)
        stack.callback(receiver.stop)
        _run(config, config_file, spool, wakeup, receiver, stop)
