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

    It differs from pyradiomics in these cases:

    - Flat ROI of non-integer values. pyradiomics: Rounding error can give Skewness ±1 and Kurtosis 1. Here:
      0 and 0, as both give for integers.
    - A direction whose neighbours are exactly independent. pyradiomics: Rounding error can drop it from the
      mean of MCC and Imc2. Here: It counts as 0.
    - Asymmetric GLCM with a single row or column. pyradiomics: Correlation is 1 or rounding error. Here: 1.
    - Entropies and Imc1. pyradiomics: 2e-16 is added inside each logarithm. Here: It is not; values differ
      by about 1e-10.
    - Values near the top of an integer type, whole `binWidth`. pyradiomics: The last bin edge overflows,
      under NumPy 2. Here: Correct bins.
    - NaN or infinite voxels in the ROI, or within a filter's reach. pyradiomics: An error or arbitrary
      values. Here: No row, and a reason.
    - `correctMask`, where a voxel's centre lies midway between two of the mask's. pyradiomics: Rounding
      error picks one. Here: The upper one.
    - The mask fills the image. pyradiomics: "No labels found". Here: Features.
    - `force2D` on a solid ROI, with no `featureClass`. pyradiomics: An error from `shape2D`. Here: All
      classes but `shape2D`.
    - `shape2D` with `force2Ddimension` 1 or 2. pyradiomics: Often left out, since it tests the wrong axis.
      Here: Computed.
    - A two-dimensional image file. pyradiomics: Filtered in 2D, with `shape2D` in place of `shape`. Here: A
      volume of one slice: set `force2D`.

    A parameter file can hold:

    - Classes: `shape`, `shape2D`, `firstorder`, `glcm`, `glrlm`, `glszm`, `gldm`, `ngtdm`, whole or by
      feature.
    - Image types: `Original`, `Wavelet`, `LoG`, `Square`, `SquareRoot`, `Logarithm`, `Exponential`,
      `Gradient`.
    - Normalisation: `normalize`, `normalizeScale`, `removeOutliers`.
    - Resampling: `resampledPixelSpacing`, `interpolator` (all ten), `padDistance`, `preCrop`.
    - Resegmentation: `resegmentRange`, `resegmentMode`, `resegmentShape`.
    - ROI checks: `minimumROIDimensions`, `minimumROISize`.
    - Binning: `binWidth`, `binCount`.
    - Features: `voxelArrayShift`, `distances`, `weightingNorm`, `symmetricalGLCM`, `gldm_a`, `force2D`,
      `force2Ddimension`.
    - Filters: `sigma`, `wavelet`, `level`, `start_level`, `gradientUseSpacing`.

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

        return extract(scan, self._to_resample(scan, roi), self.parameters(scan.modality))
