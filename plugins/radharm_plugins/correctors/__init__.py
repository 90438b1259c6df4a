"""The built-in correctors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from radharm import hookimpl

if TYPE_CHECKING:
    from radharm import Corrector, ImageCorrector


@hookimpl
def radharm_correctors() -> list[type[Corrector | ImageCorrector]]:
    from radharm_plugins.correctors.adaptive import Adaptive
    from radharm_plugins.correctors.combat import ComBat
    from radharm_plugins.correctors.covbat import CovBat
    from radharm_plugins.correctors.exposure import Exposure
    from radharm_plugins.correctors.lrm import Lrm
    from radharm_plugins.correctors.stability_filter import StabilityFilter
    from radharm_plugins.correctors.svd import Svd
    from radharm_plugins.correctors.zscore import ZScore
    from radharm_plugins.image_correctors.kernel_match import KernelMatch
    from radharm_plugins.image_correctors.mr.n4 import N4
    from radharm_plugins.image_correctors.mr.nyul import Nyul
    from radharm_plugins.image_correctors.noise_match import NoiseMatch
    from radharm_plugins.image_correctors.pixel_match import PixelMatch
    from radharm_plugins.image_correctors.thickness_match import ThicknessMatch

    return [
        Adaptive,
        ComBat,
        CovBat,
        Exposure,
        Lrm,
        StabilityFilter,
        Svd,
        ZScore,
        KernelMatch,
        ThicknessMatch,
        PixelMatch,
        NoiseMatch,
        N4,
        Nyul,
    ]
