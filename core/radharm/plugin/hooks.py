"""The hooks. Each only registers things; the order of a chain comes from the config.

A hook is called when its kind is first needed, so an implementation that imports inside its body
costs the other commands nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from radharm.options.section import Section
    from radharm.plugin.base import Plugin

hookspec = pluggy.HookspecMarker("radharm")
hookimpl = pluggy.HookimplMarker("radharm")


@hookspec
def radharm_extractors() -> Iterable[type[Plugin]]:
    """Return extractor classes."""
    return ()


@hookspec
def radharm_correctors() -> Iterable[type[Plugin]]:
    """Return corrector classes."""
    return ()


@hookspec
def radharm_augmenters() -> Iterable[type[Plugin]]:
    """Return augmenter classes."""
    return ()


@hookspec
def radharm_segmenters() -> Iterable[type[Plugin]]:
    """Return segmenter classes."""
    return ()


@hookspec
def radharm_outputs() -> Iterable[type[Plugin]]:
    """Return classes that deliver a node's results."""
    return ()


@hookspec
def radharm_commands() -> Iterable[Callable[..., None]]:
    """Return typer command functions; each becomes `radharm <function name>`."""
    return ()


@hookspec
def radharm_configs() -> Iterable[type[Section]]:
    """Return subclasses of `radharm.toolkit.Config` that add top-level keys, as the node adds `routes`."""
    return ()
