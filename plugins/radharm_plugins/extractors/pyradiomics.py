"""The extractor that runs pyradiomics itself."""

import importlib
import logging
import warnings
from importlib import metadata
from types import ModuleType

import numpy as np

from radharm import CaseError, InputError, Roi, Scan
from radharm.toolkit import import_extra
from radharm_plugins.citations import IBSI, PYRADIOMICS
from radharm_plugins.extractors.base import ParameterFileExtractor, params_source
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.settings import ImageSettings

# pyradiomics skips these image types if it cannot import their (module, function, pip requirement).
_REQUIREMENTS = {
    "LBP2D": [("skimage.feature", "local_binary_pattern", "scikit-image")],
    "LBP3D": [("trimesh.creation", "icosphere", "trimesh"), ("scipy.special", "sph_harm", "'scipy<1.17'")],
}


class Pyradiomics(ParameterFileExtractor):
    """Runs the pyradiomics package itself: slower than `native`, but it has the LBP image types.

    It needs the extra `pyradiomics`, which builds only on Python 3.11.

    Example:
        >>> from radharm_plugins.extractors.pyradiomics import Pyradiomics
        >>> extractor = Pyradiomics(params={"setting": {"binCount": 32}, "imageType": {"LBP2D": {}}})
        >>> extractor.settings("CT")
        {'setting': {'binCount': 32}}
    """

    name = "pyradiomics"
    citations = PYRADIOMICS | IBSI

    def prepare(self) -> None:
        """Check that pyradiomics, and the packages that the chosen image types need, are installed."""
        self._import_pyradiomics()

    def _software(self) -> str:
        return f"pyradiomics {metadata.version('pyradiomics')} (van Griethuysen et al. 2017)"

    def _import_pyradiomics(self) -> ModuleType:
        package = import_extra("radiomics.featureextractor", "pyradiomics")
        # Otherwise it logs, for every image, that a symmetric GLCM's sum average is twice its joint average.
        logging.getLogger("radiomics.glcm").setLevel(logging.ERROR)
        for image_type in self.parameters("").image_types:
            for module, function, requirement in _REQUIREMENTS.get(image_type, ()):
                try:
                    getattr(importlib.import_module(module), function)
                except (ImportError, AttributeError):
                    source = params_source(self.params)
                    raise InputError(
                        f"{source}: imageType: {image_type} needs: pip install {requirement}"
                    ) from None
        return package

    def extract(self, scan: Scan, roi: Roi) -> dict[str, float]:
        """Have pyradiomics compute the features of one ROI."""
        parameters, roi = self.parameters(scan.modality), self._to_resample(scan, roi)
        settings = parameters.settings.model_dump(exclude={"geometryTolerance", "label", "additionalInfo"})
        extractor = self._import_pyradiomics().RadiomicsFeatureExtractor(**settings, additionalInfo=False)
        extractor.enabledImagetypes = {}
        for name, type_settings in parameters.image_types.items():
            extractor.enabledImagetypes[name] = type_settings.model_dump(
                include=set(ImageSettings.model_fields)
            )
        extractor.enabledFeatures = {}
        for feature_class, wanted in parameters.features_for(roi.mask.shape).items():
            # To pyradiomics, an empty list would mean all of the class's features.
            if wanted:
                extractor.enabledFeatures[feature_class] = list(wanted)
        voxels = scan.read(roi.box)
        if not np.isfinite(voxels[roi.mask]).all():
            raise CaseError("some of the ROI's voxels are NaN or infinite")
        grid, drawn = scan.grid, roi
        if parameters.settings.resamples and roi.drawn:
            # pyradiomics aligns the resampled grid to the grid on which the mask was drawn.
            grid, drawn = roi.drawn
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
        features = {name: float(np.real(value)) for name, value in features.items()}
        if parameters.pet_features_for(scan.modality):
            from radharm_plugins.extractors.engine import extract_pet_features

            features |= extract_pet_features(scan, roi, parameters)
        return features
