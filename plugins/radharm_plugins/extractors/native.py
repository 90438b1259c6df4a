"""The default extractor."""

import importlib

from radharm import InputError, Roi, Scan
from radharm_plugins.citations import IBSI, PYRADIOMICS
from radharm_plugins.extractors.base import ParameterFileExtractor, params_source
from radharm_plugins.extractors.parameters import PYRADIOMICS_IMAGE_TYPES


class Native(ParameterFileExtractor):
    """Computes pyradiomics' features with compiled kernels, from the same parameter files.

    The features have pyradiomics' names and values. This is the default extractor. It has every image
    type except LBP2D and LBP3D.

    Example:
        >>> from radharm.testing import example_scan
        >>> from radharm_plugins.extractors.native import Native
        >>> example = example_scan()
        >>> features = Native(params="ct-25hu").extract(example.scan, example.roi)
        >>> len(features)
        107
    """

    name = "native"
    citations = PYRADIOMICS | IBSI

    def __post_init__(self) -> None:
        super().__post_init__()
        image_types = self.parameters("").image_types
        lacking = [name for name in image_types if name in PYRADIOMICS_IMAGE_TYPES]
        for settings in image_types.values():
            lacking += [key for key in settings.effective_settings() if key.startswith("lbp")]
        if lacking:
            raise InputError(
                f"{params_source(self.params)}: `native` lacks {lacking[0]}. "
                "The `pyradiomics` plugin has it: extractor: {use: pyradiomics, params: ...}"
            )

    def _software(self) -> str:
        return "radharm's extractor `native`, by the definitions of pyradiomics (van Griethuysen et al. 2017)"

    def prepare(self) -> None:
        """Compile the kernels that the parameters need, or load them from the cache."""
        # Importing a kernel's module is what compiles or loads it.
        importlib.import_module("radharm_plugins.extractors.engine")
        parameters = self.parameters("")
        if "Wavelet" in parameters.image_types:
            importlib.import_module("radharm_plugins.extractors.kernels.bands")
        if parameters.settings.resamples or "LoG" in parameters.image_types:
            importlib.import_module("radharm_plugins.extractors.kernels.lines")

    def extract(self, scan: Scan, roi: Roi) -> dict[str, float]:
        """Compute the features of one ROI by pyradiomics' names, such as `original_glcm_Contrast`."""
        from radharm_plugins.extractors.engine import extract

        return extract(scan, roi, self.parameters(scan.modality))
