"""From a scan and an ROI to named features, by the steps that pyradiomics takes and in its order."""

import math
from collections.abc import Collection
from functools import cache, lru_cache

import numpy as np

from radharm import CaseError, Roi, Scan
from radharm_plugins.extractors.features.firstorder import first_order
from radharm_plugins.extractors.features.levels import GreyLevels
from radharm_plugins.extractors.features.region import Region
from radharm_plugins.extractors.features.shape import shape, shape_2d
from radharm_plugins.extractors.features.texture import texture
from radharm_plugins.extractors.images import views
from radharm_plugins.extractors.images.derived import derived_values
from radharm_plugins.extractors.images.intensities import normalised
from radharm_plugins.extractors.parameters import Parameters, Settings


def extract(scan: Scan, roi: Roi, parameters: Parameters) -> dict[str, float]:
    settings = parameters.settings
    image, outline = _on_final_grid(scan, roi, parameters)
    _check_size(outline, settings, " after resampling" if settings.resamples else "")
    roi = outline
    if settings.resegmentRange:
        roi = _resegmented(image, outline, settings)
        _check_size(roi, settings, " after resegmentation")
    region = cache(lambda margin: Region(roi.mask, image.grid.spacing, margin))
    chosen = parameters.features_for(roi.mask.shape)
    features: dict[str, float] = {}

    def collect(prefix: str, found: dict[str, dict[str, float]]) -> None:
        for kind, wanted in chosen.items():
            if values := found.get(kind):
                features.update(
                    zip(_columns(prefix, kind, wanted), map(values.__getitem__, wanted), strict=True)
                )

    if roi is outline or settings.resegmentShape:
        solid = region(1)
    else:
        # pyradiomics measures the ROI as drawn, but only within the resegmented ROI's bounding box.
        solid = Region(outline.mask[views.within(roi.box, outline.box)], image.grid.spacing)
    if "shape" in chosen:
        collect("original", {"shape": shape(solid)})
    if "shape2D" in chosen:
        collect("original", {"shape2D": shape_2d(solid, settings.force2Ddimension)})
    if classes := chosen.keys() - {"shape", "shape2D"}:
        for image_type, own in parameters.image_types.items():
            for name, values in derived_values(image_type, image, roi, own):
                collect(name, _intensity_features(name, values, region(max(own.distances)), own, classes))
    if not features:
        raise CaseError(f"none of the chosen features applies to an image of {image.grid.shape} voxels")
    return features


def _on_final_grid(scan: Scan, roi: Roi, parameters: Parameters) -> tuple[Scan, Roi]:
    settings = parameters.settings
    if settings.normalize:
        scan = normalised(scan, settings.normalizeScale, settings.removeOutliers)
    if settings.resamples:
        from radharm_plugins.extractors.images.resampling import resampled

        return resampled(scan, roi, settings, roi_only=not parameters.filters)
    if settings.preCrop and parameters.filters:
        return views.cropped(scan, roi, settings.padDistance)
    return scan, roi


def _check_size(roi: Roi, settings: Settings, when: str) -> None:
    dimensions = sum(size > 1 for size in roi.mask.shape)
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
    low, high = values.min(), values.max()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise CaseError(
            f"{np.count_nonzero(~np.isfinite(values))} of the ROI's {values.size} voxels "
            f"are NaN or infinite in the {image_name} image"
        )
    return low, high


def _resegmented(scan: Scan, roi: Roi, settings: Settings) -> Roi:
    values, bounds = scan.read(roi.box)[roi.mask], list(settings.resegmentRange or ())
    _, highest = _extremes(values, "original")
    if settings.resegmentMode == "relative":
        bounds = [highest * bound for bound in bounds]
    elif settings.resegmentMode == "sigma":
        bounds = [values.mean() + values.std() * bound for bound in bounds]
    low, high = (*bounds, math.inf)[:2]
    mask = np.zeros_like(roi.mask)
    mask[roi.mask] = (values >= low) & (values <= high)
    if not mask.any():
        raise CaseError(f"no voxel of the ROI lies within resegmentRange, here {low:g} to {high:g}")
    return Roi.from_mask(roi.name, mask, views.corner(roi.box))


def _intensity_features(
    image_name: str, values: np.ndarray, region: Region, settings: Settings, classes: Collection[str]
) -> dict[str, dict[str, float]]:
    low, high = _extremes(values, image_name)
    values = values.astype(float, copy=False)
    grey = GreyLevels.of(values, low, high, region, settings)
    found = texture(region, grey, settings, classes)
    if "firstorder" in classes:
        shift, volume = settings.voxelArrayShift, math.prod(region.spacing)
        found["firstorder"] = first_order(values, float(low), float(high), grey.shares, shift, volume)
    return found


@lru_cache(maxsize=1024)
def _columns(prefix: str, kind: str, features: tuple[str, ...]) -> list[str]:
    return [f"{prefix}_{kind}_{name}" for name in features]
