"""The node's hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from radharm_daemon.core import hookimpl

if TYPE_CHECKING:
    from radharm_daemon.core import Config, Output


@hookimpl
def radharm_commands() -> list[Callable[..., None]]:
    from radharm_daemon.cli import backup, demo, dismiss, export, extend, fetch, retry, serve, status

    return [demo, serve, status, export, extend, fetch, retry, dismiss, backup]


@hookimpl
def radharm_outputs() -> list[type[Output]]:
    from radharm_daemon.outputs.sr.output import DicomSr

    return [DicomSr]


@hookimpl
def radharm_configs() -> list[type[Config]]:
    from radharm_daemon.config import NodeConfig

    return [NodeConfig]
