"""The built-in segmenters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from radharm import hookimpl

if TYPE_CHECKING:
    from radharm import Segmenter


@hookimpl
def radharm_segmenters() -> list[type[Segmenter]]:
    from radharm_plugins.segmenters.command import Command
    from radharm_plugins.segmenters.template import Template
    from radharm_plugins.segmenters.threshold import Threshold

    return [Command, Template, Threshold]
