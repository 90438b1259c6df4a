"""Reading and validating the sections of pyradiomics' parameter file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import (
    ValidationError,
)

from radharm import InputError
from radharm.toolkit import find_modality, nearest
from radharm_plugins.extractors import names
from radharm_plugins.extractors.settings import ImageSettings, Settings, canonical

logger = logging.getLogger(__name__)

IMAGE_TYPES = ("Original", "Wavelet", "LoG", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient")
PYRADIOMICS_IMAGE_TYPES = ("LBP2D", "LBP3D")


@dataclass(frozen=True)
class Parameters:
    """The validated content of a parameter file.

    Attributes:
        settings: The `setting` section.
        image_types: Each image type's full settings: `settings`, with the type's overrides applied.
        features: The names of the features to compute, by feature class.
        all_classes: Whether the file has no `featureClass`. shape2D is then skipped where it does not apply.
        pet_features: The features of the class `pet`, which pyradiomics does not know.
    """

    settings: Settings
    image_types: dict[str, Settings]
    features: dict[str, tuple[str, ...]]
    all_classes: bool
    pet_features: tuple[str, ...] = ()

    @classmethod
    def parse(cls, content: Any, source: str) -> Self:
        """Validate the content of a parameter file. Error messages start with `source`, the file's name."""
        # As in pyradiomics, voxelSetting matters only for feature maps.
        sections = _check_section(content, ("setting", "imageType", "featureClass", "voxelSetting"), source)
        common = _check_section(sections.get("setting"), Settings.model_fields, f"{source}: setting")
        settings = _parse_settings(common, f"{source}: setting")
        image_types = _parse_image_types(sections.get("imageType"), common, settings, source)
        classes = _check_section(sections.get("featureClass"), names.DEFAULT, f"{source}: featureClass")
        features = {}
        for feature_class, listed in (classes or dict.fromkeys(names.DEFAULT)).items():
            place = f"{source}: featureClass: {feature_class}"
            features[feature_class] = _parse_features(feature_class, listed, place)
        if not settings.force2D and "shape2D" in features:
            del features["shape2D"]
            if classes:
                logger.warning("%s: shape2D needs force2D, so there are no shape2D features.", source)
        if not any(features.values()):
            raise InputError(f"{source}: featureClass leaves no feature to compute.")
        pet_features = features.pop("pet", ())
        return cls(settings, image_types, features, all_classes=not classes, pet_features=pet_features)

    def resampled_to(self, spacing: Sequence[float]) -> Self:
        """Give these parameters with another `resampledPixelSpacing`."""
        interpolator = self.settings.interpolator or Settings().interpolator
        change = {"resampledPixelSpacing": tuple(map(float, spacing)), "interpolator": interpolator}
        image_types = {name: own.model_copy(update=change) for name, own in self.image_types.items()}
        return replace(self, settings=self.settings.model_copy(update=change), image_types=image_types)

    @property
    def has_filters(self) -> bool:
        """Whether there are image types other than Original, which read beyond the ROI."""
        return list(self.image_types) != ["Original"]

    def pet_features_for(self, modality: str) -> tuple[str, ...]:
        """Return the features of the class `pet` to compute: none, unless the modality's values are SUV."""
        record = find_modality(modality)
        return self.pet_features if record and record.in_suv else ()

    def features_for(self, shape: tuple[int, ...]) -> dict[str, tuple[str, ...]]:
        """Return the features to compute for an ROI whose bounding box has this shape."""
        if self.all_classes and shape[self.settings.force2Ddimension] > 1:
            return {name: wanted for name, wanted in self.features.items() if name != "shape2D"}
        return self.features

    def effective_settings(self) -> dict[str, Any]:
        """Return the settings that determine the features' values, in the form of a parameter file."""
        common = self.settings.effective_settings()
        differing = {}
        for name, settings in sorted(self.image_types.items()):
            for_type = settings.effective_settings()
            keys = [
                key for key in sorted(for_type.keys() | common.keys()) if for_type.get(key) != common.get(key)
            ]
            if settings.binCount and "binWidth" in keys:
                keys.remove("binWidth")
            if keys:
                differing[name] = {key: canonical(getattr(settings, key)) for key in keys}
        if differing:
            return {"setting": common, "imageType": differing}
        return {"setting": common}


def _check_section(content: Any, known: Any, place: str) -> dict[str, Any]:
    """Check that a section is a mapping with only `known` keys. `place` names the section in errors."""
    if content is None:
        return {}
    if not isinstance(content, Mapping):
        raise InputError(f"{place}: expected `name: value` lines, and found {content!r:.60}.")
    for key in content:
        if key not in known:
            raise InputError(f"{place}: {key!r} is unknown here. {nearest(str(key), known)}")
    return dict(content)


def _parse_settings(content: dict[str, Any], place: str) -> Settings:
    """Validate settings, and turn pydantic's first error into a message for the user."""
    # A key without a value means the default, but an empty interpolator turns resampling off.
    given = {key: value for key, value in content.items() if value is not None or key == "interpolator"}
    try:
        return Settings(**given)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(first_error["loc"][0])
        reason = first_error["msg"].removeprefix("Value error, ").replace("tuple", "list")
        raise InputError(f"{place}: {key} is {given[key]!r:.60}: {reason.rstrip('.')}.") from None


def _parse_image_types(
    content: Any, common: dict[str, Any], settings: Settings, source: str
) -> dict[str, Settings]:
    """Validate `imageType`. `common` is the raw `setting` section, `settings` the parsed one."""
    chosen = _check_section(content, IMAGE_TYPES + PYRADIOMICS_IMAGE_TYPES, f"{source}: imageType")
    image_types = {}
    for name, section in (chosen or {"Original": None}).items():
        place = f"{source}: imageType: {name}"
        overrides = _check_section(section, Settings.model_fields, place)
        merged = _parse_settings(common | overrides, place)
        for key in overrides.keys() - ImageSettings.model_fields.keys():
            if getattr(merged, key) != getattr(settings, key):
                raise InputError(
                    f"{place}: {key} cannot differ between image types (pyradiomics ignores it here). "
                    "Remove it, or move it to `setting`."
                )
        if name == "LoG" and not merged.sigma:
            logger.warning("%s: no sigma is given, so there are no LoG features.", place)
        image_types[name] = merged
    return image_types


def _parse_features(feature_class: str, listed: Any, place: str) -> tuple[str, ...]:
    """Validate the features listed for one class. An empty list means the class's default features."""
    if listed is None or listed == []:
        return names.DEFAULT[feature_class]
    if not isinstance(listed, list | tuple):
        raise InputError(f"{place}: expected a list of feature names, and found {listed!r:.60}.")
    known = names.DEFAULT[feature_class] + names.OPTIONAL.get(feature_class, ())
    removed = names.REMOVED.get(feature_class, {})
    for name in map(str, listed):
        if name in removed:
            logger.warning("%s: pyradiomics gives no %s, which equals %s.", place, name, removed[name])
        elif name not in known:
            raise InputError(f"{place}: there is no feature {name!r}. {nearest(name, known)}")
    return tuple(dict.fromkeys(name for name in listed if name in known))
