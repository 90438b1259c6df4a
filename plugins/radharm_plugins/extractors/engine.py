"""Compute an ROI's features, with the same steps as pyradiomics and in the same order."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm_plugins.extractors.features.firstorder import first_order
from radharm_plugins.extractors.features.pet import pet_features
from radharm_plugins.extractors.features.region import GreyLevels, Region
from radharm_plugins.extractors.features.shape import shape, shape_2d
from radharm_plugins.extractors.features.texture import texture
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.images.derived import derived_values, normalised
from radharm_plugins.extractors.parameters import Parameters
from radharm_plugins.extractors.settings import Settings


def extract(scan: Scan, roi: Roi, parameters: Parameters) -> dict[str, float]:
    """Compute the features by column name. Raises CaseError for an ROI that cannot be measured."""
    settings = parameters.settings
    image, drawn_roi = _preprocess(scan, roi, parameters)
    _check_size(drawn_roi, settings, " after resampling" if settings.resamples else "")
    roi = drawn_roi
    if settings.resegmentRange:
        roi = _resegmented(image, drawn_roi, settings)
        _check_size(roi, settings, " after resegmentation")
    region = Region(roi.mask, image.grid.spacing)
    chosen = parameters.features_for(roi.mask.shape)
    features: dict[str, float] = {}

    def collect(prefix: str, by_class: dict[str, dict[str, float]]) -> None:
        for feature_class, wanted in chosen.items():
            if feature_class in by_class:
                columns = _column_names(prefix, feature_class, wanted)
                values = map(by_class[feature_class].__getitem__, wanted)
                features.update(zip(columns, values, strict=True))

    if roi is drawn_roi or settings.resegmentShape:
        shape_region = region
    else:
        # pyradiomics measures the ROI as drawn, but only within the resegmented ROI's bounding box.
        shape_region = Region(drawn_roi.mask[views.within(roi.box, drawn_roi.box)], image.grid.spacing)
    if "shape" in chosen:
        collect("original", {"shape": shape(shape_region)})
    if "shape2D" in chosen:
        collect("original", {"shape2D": shape_2d(shape_region, settings.force2Ddimension)})
    classes = chosen.keys() - {"shape", "shape2D"}
    if classes:
        for image_type, type_settings in parameters.image_types.items():
            margin = max(type_settings.distances)
            if region.margin != margin:
                region = Region(roi.mask, image.grid.spacing, margin)
            images = derived_values(image_type, image, roi, type_settings)
            for name, by_class in _intensity_features(images, region, type_settings, classes):
                collect(name, by_class)
    features |= extract_pet_features(scan, roi, parameters)
    if not features:
        raise CaseError(f"none of the chosen features applies to an image of {image.grid.shape} voxels")
    return features


def extract_pet_features(scan: Scan, roi: Roi, parameters: Parameters) -> dict[str, float]:
    """Compute the class `pet`, in SUV and without resampling. `resegmentRange` thresholds its ROI too."""
    wanted, settings = parameters.pet_features_for(scan.modality), parameters.settings
    if not wanted:
        return {}
    if settings.resegmentRange and settings.normalize:
        roi = _resegmented(normalised(scan, settings.normalizeScale, settings.removeOutliers), roi, settings)
    elif settings.resegmentRange:
        roi = _resegmented(scan, roi, settings)
    _extremes(scan.read(roi.box)[roi.mask], "original")
    return pet_features(scan, roi, wanted)


def _preprocess(scan: Scan, roi: Roi, parameters: Parameters) -> tuple[Scan, Roi]:
    """Normalise, and then resample or crop, as far as the settings ask for it."""
    settings = parameters.settings
    if settings.normalize:
        scan = normalised(scan, settings.normalizeScale, settings.removeOutliers)
    if settings.resamples:
        from radharm_plugins.extractors.images.resampling import resampled

        return resampled(scan, roi, settings, roi_only=not parameters.has_filters)
    if settings.preCrop and parameters.has_filters:
        return views.cropped(scan, roi, settings.padDistance)
    return scan, roi


def _check_size(roi: Roi, settings: Settings, when: str) -> None:
    """Refuse an ROI that is too small. `when` names the step after which it is checked, for messages."""
    dimensions = roi.mask.ndim - roi.mask.shape.count(1)
    if not dimensions:
        raise CaseError(f"the ROI is a single voxel{when}, which has no shape or texture")
    if dimensions < settings.minimumROIDimensions:
        raise CaseError(
            f"the ROI is a {('line', 'plane')[dimensions - 1]} of voxels{when}, "
            f"and minimumROIDimensions is {settings.minimumROIDimensions}"
        )
    if settings.minimumROISize and roi.voxel_count <= settings.minimumROISize:
        raise CaseError(
            f"the ROI has {roi.voxel_count} voxels{when}, and must have more than "
            f"minimumROISize, {settings.minimumROISize}"
        )


def _extremes(values: np.ndarray, image_name: str) -> tuple[np.number, np.number]:
    """Return the minimum and maximum, and refuse values that are NaN or infinite."""
    low, high = values.min(), values.max()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise CaseError(
            f"{np.count_nonzero(~np.isfinite(values))} of the ROI's {values.size} voxels "
            f"are NaN or infinite in the {image_name} image"
        )
    return low, high


def _resegmented(scan: Scan, roi: Roi, settings: Settings) -> Roi:
    """Remove the ROI's voxels that lie outside `resegmentRange`."""
    values, bounds = scan.read(roi.box)[roi.mask], list(settings.resegmentRange or ())
    _, highest = _extremes(values, "original")
    if settings.resegmentMode == "relative":
        bounds = [highest * bound for bound in bounds]
    elif settings.resegmentMode == "sigma":
        bounds = [values.mean() + values.std() * bound for bound in bounds]
    if len(bounds) == 1:
        bounds.append(math.inf)
    low, high = bounds
    mask = np.zeros_like(roi.mask)
    mask[roi.mask] = (values >= low) & (values <= high)
    if not mask.any():
        raise CaseError(f"no voxel of the ROI lies within resegmentRange, here {low:g} to {high:g}")
    return Roi.from_mask(roi.name, mask, views.corner(roi.box))


def _intensity_features(
    images: Iterable[tuple[str, np.ndarray]], region: Region, settings: Settings, classes: Collection[str]
) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    """Yield each image's name with its first-order and texture features, by class and then by name."""
    for image_name, values in images:
        low, high = _extremes(values, image_name)
        values = values.astype(float, copy=False)
        grey = GreyLevels.from_values(values, low, high, region, settings)
        features = {}
        if "firstorder" in classes:
            shift, volume = settings.voxelArrayShift, math.prod(region.spacing)
            features["firstorder"] = first_order(
                values, float(low), float(high), grey.probabilities, shift, volume
            )
        # Memory that is freed early is used again, which is faster than taking more from the system.
        del values
        features |= texture(region, grey, settings, classes)
        del grey
        yield image_name, features


@lru_cache(maxsize=1024)
def _column_names(prefix: str, feature_class: str, features: tuple[str, ...]) -> list[str]:
    return [f"{prefix}_{feature_class}_{name}" for name in features]
