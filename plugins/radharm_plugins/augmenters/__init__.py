"""The built-in augmenters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from radharm import hookimpl

if TYPE_CHECKING:
    from radharm import ImageAugmenter, TableAugmenter


@hookimpl
def radharm_augmenters() -> list[type[ImageAugmenter | TableAugmenter]]:
    from radharm_plugins.augmenters.dafit import Dafit
    from radharm_plugins.augmenters.poisson import Poisson

    return [Dafit, Poisson]
