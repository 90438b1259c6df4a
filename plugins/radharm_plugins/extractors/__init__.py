"""The built-in extractors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from radharm import hookimpl

if TYPE_CHECKING:
    from radharm import Extractor


@hookimpl
def radharm_extractors() -> list[type[Extractor]]:
    from radharm_plugins.extractors.mirp import Mirp
    from radharm_plugins.extractors.native import Native
    from radharm_plugins.extractors.pyradiomics import Pyradiomics

    return [Native, Pyradiomics, Mirp]
