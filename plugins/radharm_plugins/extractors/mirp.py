"""The extractor that hands a scan and an ROI to MIRP."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from radharm import CaseError, Extractor, InputError, Roi, Scan
from radharm.toolkit import Role, find_modality, import_extra, nearest, read_yaml
from radharm_plugins.citations import IBSI, MIRP

# MIRP has no default discretisation. IBSI advises a bin width for calibrated units, else a bin count.
_DISCRETISATION: dict[str, dict[str, Any]] = {
    "CT": {"base_discretisation_method": "fixed_bin_size", "base_discretisation_bin_width": 25.0},
    "PT": {"base_discretisation_method": "fixed_bin_size", "base_discretisation_bin_width": 0.25},
}
_BIN_COUNT = {"base_discretisation_method": "fixed_bin_number", "base_discretisation_n_bins": 32}
_DEFAULT_FAMILIES = {"base_feature_families": "all", "response_map_feature_families": "statistics"}
_SETTINGS_CLASSES = {
    "general_parameters": ["GeneralSettingsClass"],
    "image_processing_parameters": ["ImagePostProcessingClass"],
    "interpolation_parameters": ["ImageInterpolationSettingsClass", "MaskInterpolationSettingsClass"],
    "perturbation_parameters": ["ImagePerturbationSettingsClass"],
    "resegmentation_parameters": ["ResegmentationSettingsClass"],
    "feature_parameters": ["FeatureExtractionSettingsClass"],
    "transformation_parameters": ["ImageTransformationSettingsClass"],
}
# These act while MIRP reads DICOM or several masks, which radharm has done before.
_WITHOUT_EFFECT = (
    "pet_suv_conversion",
    "pet_autocorrect_administration_start",
    "adc_conversion",
    "mask_merge",
)
# The steps that a methods text must state: the keywords that turn each on, and how its keywords start.
_STEPS = {
    "Normalisation": (("intensity_normalisation",), ("intensity_normalisation",)),
    "Resampling": (("new_spacing",), ("new_spacing", "spline_order", "anti_aliasing", "roi_spline_order")),
    "Resegmentation": (("resegmentation_intensity_range", "resegmentation_sigma"), ("resegmentation_",)),
    "Filters": (("filter_kernels",), ("filter_kernels",)),
    "Discretisation into bins": (("base_discretisation_method",), ("base_discretisation_",)),
}
# MIRP's columns that describe a row, and hold no feature.
_DESCRIPTIVE = ("sample_name", "image_")


class Mirp(Extractor):
    """Runs MIRP, for IBSI's preprocessing, filters and feature families. It needs the extra `mirp`.

    Args:
        params: MIRP's own settings by their keywords, as a dict or the path of a YAML file. By default all
            families are computed in 3D without resampling, in bins of 25 HU for CT and 0.25 SUV for PET,
            and otherwise in 32 bins.

    Example:
        >>> from radharm_plugins.extractors.mirp import Mirp
        >>> Mirp(params={"new_spacing": 2.0}).settings("PT")["base_discretisation_bin_width"]
        0.25
    """

    name = "mirp"
    citations = MIRP | IBSI

    params: Annotated[Path | dict[str, Any] | None, Field(union_mode="left_to_right"), Role.PARAMETERS] = None

    def __post_init__(self) -> None:
        self._source, given = "params", self.params or {}
        if isinstance(given, str | Path):
            self._source, path = str(given), Path(given).expanduser()
            if not path.is_file():
                raise InputError(f"{given}: there is no such file of MIRP's settings.")
            given, _ = read_yaml(path)
        if not isinstance(given, dict):
            raise InputError(f"{self._source}: expected `name: value` lines with MIRP's settings.")
        self._given = {str(name): value for name, value in given.items()}

    def settings(self, modality: str) -> dict[str, Any]:
        """The extractor's name, and `params` with the modality's defaults filled in."""
        return {"extractor": self.name, **self._keywords(modality)}

    def methods_text(self, modality: str) -> str:
        """Describe the processing, the features and the deviations from IBSI, for a report."""
        keywords = self._keywords(modality)
        text = (
            f"Features were computed by MIRP {metadata.version('mirp')} (Zwanenburg and Löck 2024), "
            "which follows IBSI (Zwanenburg et al. 2020)."
        )
        for step, (switches, prefixes) in _STEPS.items():
            if any(keywords.get(name) not in (None, "none") for name in switches):
                own = {name: keywords.pop(name) for name in list(keywords) if name.startswith(prefixes)}
                text += f" {step} ({_listed_settings(own)})."
            else:
                text += f" {step}: none."
        text += (
            " Where Moran's I and Geary's C are among the features, radharm computed them exactly, in place "
            "of MIRP's estimates."
        )
        further = f"Further settings ({_listed_settings(keywords)}). " if keywords else ""
        return f"{text}\n\n{further}All other settings were at MIRP's defaults."

    @classmethod
    def options_for_table(cls, settings: dict[str, Any], features: Sequence[str]) -> dict[str, Any] | None:
        if settings.get("extractor") != cls.name:
            return None
        return {"params": {name: value for name, value in settings.items() if name != "extractor"}}

    def prepare(self) -> None:
        """Check that MIRP is installed, and that it accepts the settings."""
        self._checked_settings("CT")

    def extract(self, scan: Scan, roi: Roi) -> dict[str, float]:
        """Compute the features of one ROI by MIRP's names, such as `stat_mean`."""
        mirp, settings = import_extra("mirp", "mirp"), self._checked_settings(scan.modality)
        image, mask = _mirp_objects(scan, roi)
        try:
            with _quietly():
                results = mirp.extract_features_and_images(
                    image=image, mask=mask, settings=settings, image_export_format="native"
                )
        except (ValueError, TypeError, IndexError, RuntimeError) as error:
            raise CaseError(f"MIRP cannot handle the ROI: {error}") from error
        results = [result for result in results if result and result[0] is not None]
        rows = sum(len(table) for table, _, _ in results)
        if rows > 1:
            raise CaseError(
                f"{self._source} makes MIRP give {rows} rows for one ROI. Use one `new_spacing`, and neither "
                "perturb nor split the mask"
            )
        features = _features(*results[0]) if rows else {}
        if np.isnan(list(features.values())).all():
            raise CaseError("MIRP gives no features: the ROI is empty after resampling or resegmentation")
        return features

    def _keywords(self, modality: str) -> dict[str, Any]:
        record = find_modality(modality)
        discretisation = _DISCRETISATION.get(record.name if record else "", _BIN_COUNT)
        if "base_discretisation_method" in self._given:
            discretisation = {}
        elif "base_discretisation_n_bins" in self._given:
            discretisation = {"base_discretisation_method": "fixed_bin_number"}
        elif "base_discretisation_bin_width" in self._given:
            discretisation = {"base_discretisation_method": "fixed_bin_size"}
        return _DEFAULT_FAMILIES | discretisation | self._given

    def _checked_settings(self, modality: str) -> Any:
        """Build MIRP's settings object. MIRP itself would pass over a misspelt keyword in silence."""
        known = _known_keywords()
        for name in self._given:
            if name in _WITHOUT_EFFECT:
                raise InputError(f"{self._source}: {name} has no effect, since radharm reads the files.")
            if name not in known:
                raise InputError(f"{self._source}: {name!r} is no setting of MIRP. {nearest(name, known)}")
        keywords = {
            name: _as_mirp_types(value, known[name]) for name, value in self._keywords(modality).items()
        }
        try:
            with _quietly():
                return import_extra("mirp.settings.generic", "mirp").SettingsClass(**keywords)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._source}: MIRP refuses the settings: {error}") from None


def _listed_settings(settings: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in settings.items()).replace("'", "")


def _known_keywords() -> dict[str, str]:
    """Find MIRP's settings, each with the text of its type annotation."""
    known = {}
    for module_name, class_names in _SETTINGS_CLASSES.items():
        module = import_extra(f"mirp.settings.{module_name}", "mirp")
        for class_name in class_names:
            for name, parameter in inspect.signature(getattr(module, class_name)).parameters.items():
                if parameter.kind is not parameter.VAR_KEYWORD:
                    known[name] = str(parameter.annotation)
    return known


def _as_mirp_types(value: Any, annotation: str) -> Any:
    """MIRP refuses 25 where it expects 25.0, and takes NaN for the open end of a range."""
    if isinstance(value, list | tuple):
        return [np.nan if part in (None, ".nan") else _as_mirp_types(part, annotation) for part in value]
    if type(value) is int and "float" in annotation:
        return float(value)
    return value


def _mirp_objects(scan: Scan, roi: Roi) -> tuple[Any, Any]:
    """Wrap the whole scan, since IBSI aligns the resampled grid to the image's centre.

    MIRP takes its own image objects as input, but keeps their classes in private modules. Its public way
    to pass a voxel size is a file, which it reads with ITK, and loading ITK takes 4 s in each worker.
    """
    from mirp._images.generic_image import GenericImage
    from mirp._masks.base_mask import BaseMask

    voxels = scan.read().astype(float)
    if not np.isfinite(voxels).all():
        raise CaseError("some of the image's voxels are NaN or infinite")
    record = find_modality(scan.modality)
    geometry = {
        "sample_name": "scan",
        "image_spacing": scan.grid.spacing,
        "image_dimensions": scan.grid.shape,
        "image_origin": (0.0, 0.0, 0.0),
        "image_orientation": np.eye(3),
    }
    image = GenericImage(image_data=voxels, image_modality=record.name if record else "generic", **geometry)
    mask = BaseMask(
        roi_name="roi", image_data=roi.full_mask(scan.grid), image_modality="generic_mask", **geometry
    )
    return image, mask


def _features(table: Any, images: list[Any], masks: list[Any]) -> dict[str, float]:
    """Take the features from MIRP's row, given the processed images and masks that it came from."""
    from radharm_plugins.extractors.features.autocorrelation import moran_and_geary

    features = {}
    for name, value in table.iloc[0].items():
        if not name.startswith(_DESCRIPTIVE):
            features[name] = np.nan if value is None else float(value)
    # MIRP estimates these two from samples of 100 voxels, which misses IBSI's tolerances.
    if np.isfinite(features.get("morph_moran_i", np.nan)):
        inside = masks[0].roi_intensity.get_voxel_grid()
        exact = moran_and_geary(images[0].get_voxel_grid(), inside, images[0].image_spacing)
        features["morph_moran_i"], features["morph_geary_c"] = exact
    return features


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep MIRP from sending the whole program's log to stdout, which it does if the log has no handler."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        root.removeHandler(placeholder)
