"""The extractor that runs pyradiomics itself."""

import importlib
import logging
import warnings
from types import ModuleType

import numpy as np

from radharm import CaseError, InputError, Roi, Scan
from radharm.toolkit import import_extra
from radharm_plugins.extractors.base import ParameterFileExtractor, source_of
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.parameters import ImageSettings

# pyradiomics skips these image types where it cannot import what they need.
_NEEDS = {
    "LBP2D": [("skimage.feature", "local_binary_pattern", "scikit-image")],
    "LBP3D": [("trimesh.creation", "icosphere", "trimesh"), ("scipy.special", "sph_harm", "'scipy<1.17'")],
}


class Pyradiomics(ParameterFileExtractor):
    """The pyradiomics package itself (extra `pyradiomics`, Python 3.11): slower, and has the LBP images."""

    name = "pyradiomics"

    def prepare(self) -> None:
        self._package()

    def _package(self) -> ModuleType:
        package = import_extra("radiomics.featureextractor", "pyradiomics")
        # It would remark on every image that a symmetric GLCM's sum average is twice its joint average.
        logging.getLogger("radiomics.glcm").setLevel(logging.ERROR)
        for image_type in self.parameters("").image_types:
            for module, function, requirement in _NEEDS.get(image_type, ()):
                try:
                    getattr(importlib.import_module(module), function)
                except (ImportError, AttributeError):
                    raise InputError(
                        f"{source_of(self.params)}: imageType: {image_type} needs: pip install {requirement}"
                    ) from None
        return package

    def extract(self, scan: Scan, roi: Roi) -> dict[str, float]:
        parameters = self.parameters(scan.modality)
        settings = parameters.settings.model_dump(exclude={"geometryTolerance", "label", "additionalInfo"})
        extractor = self._package().RadiomicsFeatureExtractor(**settings, additionalInfo=False)
        extractor.enabledImagetypes = {
            name: own.model_dump(include=set(ImageSettings.model_fields))
            for name, own in parameters.image_types.items()
        }
        extractor.enabledFeatures = {
            kind: list(wanted) for kind, wanted in parameters.features_for(roi.mask.shape).items() if wanted
        }
        voxels = scan.read(roi.box)
        if not np.isfinite(voxels[roi.mask]).all():
            raise CaseError("some of the ROI's voxels are NaN or infinite")
        grid, drawn = (parameters.settings.resamples and roi.drawn) or (scan.grid, roi)
        if self.is_local(scan.modality):
            # The margin gives the mask a background, without which pyradiomics finds no label in it.
            image, mask = views.itk_image(np.pad(voxels, 1), scan.grid), np.pad(roi.mask, 1)
        else:
            image, mask = views.whole_itk_image(scan), drawn.full_mask(grid)
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                features = extractor.execute(image, views.itk_image(mask, grid))
        except (ValueError, IndexError, RuntimeError, MemoryError) as error:
            raise CaseError(f"pyradiomics cannot handle the ROI: {error}") from error
        return {name: float(np.real(value)) for name, value in features.items()}
