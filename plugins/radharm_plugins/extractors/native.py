"""The default extractor."""

import importlib

from radharm import InputError, Roi, Scan
from radharm_plugins.extractors.base import ParameterFileExtractor, source_of
from radharm_plugins.extractors.parameters import PYRADIOMICS_IMAGE_TYPES


class Native(ParameterFileExtractor):
    """pyradiomics' features, with its names, values and parameter file, from compiled kernels."""

    name = "native"

    def __post_init__(self) -> None:
        super().__post_init__()
        image_types = self.parameters("").image_types
        lacking = [name for name in image_types if name in PYRADIOMICS_IMAGE_TYPES]
        lacking += [key for own in image_types.values() for key in own.deciding() if key.startswith("lbp")]
        if lacking:
            raise InputError(
                f"{source_of(self.params)}: `native` lacks {lacking[0]}. "
                "The `pyradiomics` plugin has it: extractor: {use: pyradiomics, params: ...}"
            )

    def prepare(self) -> None:
        # Importing a kernel compiles it, or loads it from the cache.
        importlib.import_module("radharm_plugins.extractors.engine")
        parameters = self.parameters("")
        if parameters.settings.resamples or parameters.image_types.keys() & {"Wavelet", "LoG"}:
            importlib.import_module("radharm_plugins.extractors.kernels.lines")

    def extract(self, scan: Scan, roi: Roi) -> dict[str, float]:
        from radharm_plugins.extractors.engine import extract

        return extract(scan, roi, self.parameters(scan.modality))
