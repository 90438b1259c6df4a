"""What the node's child processes share."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress

import psutil

SPAWN = multiprocessing.get_context("spawn")
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    STOP_SIGNALS.append(signal.SIGBREAK)  # Ctrl-Break


def start_logging() -> None:
    """Log to standard error. Libraries' own messages stay out, since they can quote a patient's data."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name, level in (("radharm_daemon", logging.INFO), ("uvicorn.error", logging.ERROR)):
        log = logging.getLogger(name)
        log.handlers, log.propagate = [handler], False
        log.setLevel(level)
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)


def silence_core_log() -> None:
    """Drop what the core logs about a table, such as the keys that a join missed, since it names patients."""
    logging.getLogger("radharm").setLevel(logging.CRITICAL)


def lower_priority(steps: int) -> None:
    process = psutil.Process()
    process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else min(process.nice() + steps, 19))


def yield_to_others() -> None:
    """Run only while no other process wants the CPU. With `nice` alone, a time slice would end first."""
    lower_priority(10)
    if hasattr(os, "SCHED_IDLE"):
        with suppress(OSError):  # some sandboxes forbid the call
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def set_up_child_process() -> None:
    """Ignore the stop signals, which the main process handles, and exit if that process is killed."""

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        if parent:
            parent.join()
            os._exit(1)

    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    start_logging()
    threading.Thread(target=follow_parent, daemon=True).start()
