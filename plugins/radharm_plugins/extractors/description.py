"""The methods text for a pyradiomics parameter file: its processing, and where that is not IBSI's."""

from collections.abc import Iterator

from radharm.toolkit import find_modality, joined
from radharm_plugins.extractors.parameters import Parameters
from radharm_plugins.extractors.settings import Settings

_CLASS_NAMES = {"firstorder": "first-order", "shape": "shape", "shape2D": "2D shape"}
_TEXTURES = {"glcm", "glrlm", "glszm", "gldm", "ngtdm"}
_IBSI = "IBSI (Zwanenburg et al. 2020)"
_AXES = ("slice", "row", "column")


def describe(parameters: Parameters, modality: str) -> str:
    """Describe the processing that the parameters ask for, in its order. Lists come last."""
    settings, record = parameters.settings, find_modality(modality)
    unit = "intensity units"
    if record and not settings.normalize:
        if record.in_hounsfield_units:
            unit = "HU"
        elif record.in_suv:
            unit = "SUV"
    steps = {
        "normalise": _normalisation(settings),
        "resample": _resampling(settings),
        "resegment": _resegmentation(settings, unit),
        "filter": _filters(parameters),
    }
    sentences = [text for text in steps.values() if text]
    omitted = [step for step, text in steps.items() if not text]
    if omitted:
        sentences.append(f"The extractor did not {joined(omitted, conjunction='or')}.")
    deviations = _deviations(parameters)
    sentences += [
        _binning(parameters, unit),
        f"The table lists the deviations from {_IBSI}."
        if deviations
        else f"No known deviation from {_IBSI} applies.",
    ]
    paragraphs = [" ".join(sentences), " ".join(_features(parameters, modality)), deviations]
    return "\n\n".join(filter(None, paragraphs))


def _normalisation(settings: Settings) -> str:
    if not settings.normalize:
        return ""
    text = "Each image was converted to z-scores over all its voxels"
    if settings.removeOutliers:
        text += f", clipped at {settings.removeOutliers:g} SD"
    return f"{text} and multiplied by {settings.normalizeScale:g}."


def _resampling(settings: Settings) -> str:
    if not (settings.resampledPixelSpacing and settings.interpolator):
        return ""
    spacing = list(settings.resampledPixelSpacing)
    sizes = " \N{MULTIPLICATION SIGN} ".join(f"{size:g} mm" if size else "unchanged" for size in spacing)
    return (
        f"Images were resampled to {sizes} (x, y, z) by {settings.interpolator.removeprefix('sitk')} "
        "interpolation, and masks by nearest neighbour, except along an axis on which an ROI is one "
        "voxel thick."
    )


def _resegmentation(settings: Settings, unit: str) -> str:
    bounds = settings.resegmentRange
    if not bounds:
        return ""
    if settings.resegmentMode == "sigma":
        kept = f"within {bounds[0]:g} SD of their mean"
    else:
        if settings.resegmentMode == "relative":
            unit = "times their maximum"
        kept = f"of at least {bounds[0]:g} {unit}"
        if len(bounds) == 2:
            kept = f"from {bounds[0]:g} to {bounds[1]:g} {unit}"
    shape = "also" if settings.resegmentShape else "but not"
    return f"ROIs were resegmented to the values {kept}, {shape} for shape features."


def _filters(parameters: Parameters) -> str:
    overrides = parameters.effective_settings().get("imageType", {})
    if not (parameters.has_filters or overrides):
        return ""
    texts = []
    for name, settings in parameters.image_types.items():
        details = {}
        if name == "LoG":
            details["sigma"] = ", ".join(f"{sigma:g} mm" for sigma in settings.sigma)
        elif name == "Wavelet":
            details = settings.model_dump(include={"wavelet", "start_level", "level"})
        elif name.startswith("LBP"):
            details = {key: value for key, value in settings if key.lower().startswith(name.lower())}
        details |= overrides.get(name, {})
        text = "; ".join(f"{key}: {value}" for key, value in details.items())
        texts.append(f"{name} ({text})" if text else name)
    return f"The image types were {', '.join(texts)}."


def _binning(parameters: Parameters, unit: str) -> str:
    settings = parameters.settings
    text = f"Grey levels were discretised with a fixed bin width of {settings.binWidth:g} {unit}"
    if settings.binCount:
        text = f"Grey levels were discretised into a fixed number of {settings.binCount} bins"
    if "imageType" in parameters.effective_settings():
        text += ". An image type's own settings, given above, take precedence"
    return f"{text}."


def _features(parameters: Parameters, modality: str) -> Iterator[str]:
    settings, classes = parameters.settings, _classes(parameters)
    names = []
    for name in classes:
        names.append(f"{_CLASS_NAMES.get(name, name.upper())} ({len(parameters.features[name])})")
        if name == "shape2D" and parameters.all_classes:
            names[-1] += " for ROIs of one slice"
    if names:
        yield f"The feature classes were {', '.join(names)}."
    pet_features = parameters.pet_features_for(modality)
    if pet_features:
        yield f"{', '.join(pet_features)}: computed in SUV, without normalisation or resampling."
    if _TEXTURES.intersection(classes):
        space = "in 3D"
        if settings.force2D:
            space = f"in 2D, without neighbours along the {_AXES[settings.force2Ddimension]} axis"
        yield f"Texture was computed {space}."
    if {"glcm", "gldm", "ngtdm"}.intersection(classes):
        yield f"Neighbours lay at a Chebyshev distance of {' and '.join(map(str, settings.distances))}."
    if "glcm" in classes:
        yield f"Co-occurrence matrices were {'symmetric' if settings.symmetricalGLCM else 'asymmetric'}."
    if {"glcm", "glrlm"}.intersection(classes):
        if settings.weightingNorm:
            yield f"The directions' matrices were merged (weighting: {settings.weightingNorm})."
        else:
            yield "Features of directional matrices were averaged over the directions."
    if "gldm" in classes:
        yield f"The GLDM's coarseness parameter was {settings.gldm_a}."
    if settings.voxelArrayShift and "firstorder" in classes:
        yield f"For energy and RMS, intensities were shifted by {settings.voxelArrayShift:g}."


def _classes(parameters: Parameters) -> list[str]:
    return [name for name, features in parameters.features.items() if features]


def _deviations(parameters: Parameters) -> str:
    """List those of pyradiomics' differences from IBSI that these parameters meet."""
    types = parameters.image_types
    features: set[str] = set()
    for names in parameters.features.values():
        features.update(names)
    undefined = sorted(name for name in features if name in ("TotalEnergy", "MCC") or "2DDiameter" in name)
    if "shape2D" in _classes(parameters):
        undefined.append("2D shape")
    applies = {
        "kurtosis is not reduced by 3": "Kurtosis" in features,
        "axis lengths use the covariance over n, not n \N{MINUS SIGN} 1": any(
            name.endswith("AxisLength") for name in features
        ),
        "bin edges lie at multiples of the width, and the first level holds the ROI's minimum": any(
            not settings.binCount for settings in types.values()
        ),
        "the resampled grid shares the mask's first corner, not the scan's centre, and resampled integer "
        "images are truncated, not rounded": parameters.settings.resamples,
        "the NGTDM counts voxels without neighbours": "ngtdm" in _classes(parameters),
        "the LoG is recursive and scaled by sigma squared": "LoG" in types,
        "wavelet levels above 1 do not dilate the filters": any(
            name == "Wavelet" and settings.start_level + settings.level > 1
            for name, settings in types.items()
        ),
        f"IBSI does not define {', '.join(undefined)}": bool(undefined),
    }
    deviations = [text for text, is_met in applies.items() if is_met]
    return f"Deviations from IBSI: {'; '.join(deviations)}." if deviations else ""
