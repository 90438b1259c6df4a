"""pyradiomics' parameter file: its schema, and what it means."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from radharm import InputError
from radharm.toolkit import nearest
from radharm_plugins.extractors import names

logger = logging.getLogger(__name__)

MAX_BINS = 65_000
MAX_DISTANCE = 16
MAX_WAVELET_LEVEL = 16

IMAGE_TYPES = ("Original", "Wavelet", "LoG", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient")
PYRADIOMICS_IMAGE_TYPES = ("LBP2D", "LBP3D")

_Interpolator = Literal[
    "sitkNearestNeighbor",
    "sitkLinear",
    "sitkBSpline",
    "sitkGaussian",
    "sitkLabelGaussian",
    "sitkHammingWindowedSinc",
    "sitkCosineWindowedSinc",
    "sitkWelchWindowedSinc",
    "sitkLanczosWindowedSinc",
    "sitkBlackmanWindowedSinc",
]


def _interpolator_name(value: Any) -> Any:
    """A number means what it does to the installed SimpleITK."""
    if type(value) is not int:
        return value
    import SimpleITK as sitk

    return next((name for name in _Interpolator.__args__ if getattr(sitk, name) == value), value)  # type: ignore[attr-defined]


def _known_wavelet(name: str) -> str:
    import pywt

    known = pywt.wavelist(kind="discrete")
    if name not in known:
        raise ValueError(f"PyWavelets has no discrete wavelet {name!r}. {nearest(name, known)}")
    return name


_Distance = Annotated[int, Field(ge=1, le=MAX_DISTANCE)]


class ImageSettings(BaseModel):
    """The settings that each image type may set for itself, under pyradiomics' names and defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    binWidth: PositiveFloat = 25
    binCount: Annotated[int, Field(ge=1, le=MAX_BINS)] | None = None
    voxelArrayShift: float = 0
    distances: Annotated[tuple[_Distance, ...], Field(min_length=1)] = (1,)
    force2D: bool = False
    force2Ddimension: Literal[0, 1, 2] = 0
    symmetricalGLCM: bool = True
    weightingNorm: Literal["euclidean", "manhattan", "infinity", "no_weighting"] | None = None
    gldm_a: NonNegativeInt = 0
    # A whole number keeps its type, since it is spelled out in the features' names.
    sigma: tuple[PositiveInt | PositiveFloat, ...] = ()
    wavelet: Annotated[str, AfterValidator(_known_wavelet)] = "coif1"
    start_level: Annotated[int, Field(ge=0, le=MAX_WAVELET_LEVEL)] = 0
    level: Annotated[int, Field(ge=1, le=MAX_WAVELET_LEVEL)] = 1
    gradientUseSpacing: bool = True
    lbp2DRadius: PositiveFloat = 1
    lbp2DSamples: PositiveInt = 8
    lbp2DMethod: Literal["default", "ror", "uniform", "var"] = "uniform"
    lbp3DLevels: PositiveInt = 2
    lbp3DIcosphereRadius: PositiveFloat = 1
    lbp3DIcosphereSubdivision: NonNegativeInt = 1

    @field_validator("*", mode="before")
    @classmethod
    def _no_switch_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("this setting is not a switch")
        return value

    @field_validator("distances")
    @classmethod
    def _in_order(cls, distances: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(distances)))


class Settings(ImageSettings):
    """All settings: also those that act on the scan and the mask before any image type."""

    normalize: bool = False
    normalizeScale: PositiveFloat = 1
    removeOutliers: PositiveFloat | None = None
    resampledPixelSpacing: tuple[NonNegativeFloat, ...] | None = None
    interpolator: Annotated[_Interpolator | None, BeforeValidator(_interpolator_name)] = "sitkBSpline"
    padDistance: NonNegativeInt = 5
    preCrop: bool = False
    resegmentRange: Annotated[tuple[float, ...], Field(min_length=1, max_length=2)] | None = None
    resegmentMode: Literal["absolute", "relative", "sigma"] = "absolute"
    resegmentShape: bool = False
    minimumROIDimensions: Literal[1, 2, 3] = 2
    minimumROISize: PositiveInt | None = None
    label: PositiveInt | None = None
    label_channel: NonNegativeInt = 0
    correctMask: bool = False
    geometryTolerance: PositiveFloat | None = None
    additionalInfo: bool = True

    @field_validator("resampledPixelSpacing")
    @classmethod
    def _three_sizes(cls, spacing: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if spacing is not None and len(spacing) != 3:
            raise ValueError("give three sizes, [x, y, z]; 0 keeps an axis as it is")
        return spacing

    @field_validator("resegmentRange")
    @classmethod
    def _lower_first(cls, bounds: tuple[float, ...] | None) -> tuple[float, ...] | None:
        return bounds and tuple(sorted(bounds))

    @field_validator("label_channel")
    @classmethod
    def _first_channel(cls, channel: int) -> int:
        if channel:
            raise ValueError("radharm reads masks itself, and chooses among their ROIs with `rois`")
        return channel

    @property
    def resamples(self) -> bool:
        return bool(self.resampledPixelSpacing and self.interpolator)

    def deciding(self) -> dict[str, Any]:
        """The binning, and whatever else differs from the defaults and can change a feature's value."""
        idle = {"sigma", "level", "minimumROIDimensions", "minimumROISize", "additionalInfo"}
        idle |= {"label", "correctMask", "geometryTolerance"}
        for unused, keys in (
            (self.binCount, {"binWidth"}),
            (not self.normalize, {"normalizeScale", "removeOutliers"}),
            (not self.resamples, {"resampledPixelSpacing", "interpolator"}),
            (self.resamples, {"preCrop"}),
            (not self.resamples and not self.preCrop, {"padDistance"}),
            (not self.resegmentRange, {"resegmentMode", "resegmentShape"}),
            (not self.force2D, {"force2Ddimension"}),
        ):
            if unused:
                idle |= keys
        chosen = {"binWidth": self.binWidth} | self.model_dump(exclude_defaults=True)
        return {key: _plain(chosen[key]) for key in sorted(chosen.keys() - idle)}


def _plain(value: Any) -> Any:
    """One spelling for each value: lists for tuples, and 25 for 25.0."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class Parameters:
    """A checked parameter file. `image_types` holds each type's full settings, `features` each class's names.

    `all_classes` says that the file chose no classes, so that shape2D is taken only where it applies.
    """

    settings: Settings
    image_types: dict[str, Settings]
    features: dict[str, tuple[str, ...]]
    all_classes: bool

    @classmethod
    def parse(cls, content: Any, source: str) -> Self:
        """Check the content of a parameter file. Errors start with `source`."""
        # As in pyradiomics, voxelSetting matters only for feature maps.
        sections = _mapping(content, ("setting", "imageType", "featureClass", "voxelSetting"), source)
        common = _mapping(sections.get("setting"), Settings.model_fields, f"{source}: setting")
        settings = _settings(common, f"{source}: setting")
        image_types = {}
        chosen = _mapping(
            sections.get("imageType"), IMAGE_TYPES + PYRADIOMICS_IMAGE_TYPES, f"{source}: imageType"
        )
        for name, own in (chosen or {"Original": None}).items():
            place = f"{source}: imageType: {name}"
            own = _mapping(own, Settings.model_fields, place)
            image_types[name] = merged = _settings(common | own, place)
            for key in own.keys() - ImageSettings.model_fields.keys():
                if getattr(merged, key) != getattr(settings, key):
                    raise InputError(
                        f"{place}: {key} cannot differ between image types (pyradiomics passes over it "
                        "here). Remove it, or move it to `setting`."
                    )
            if name == "LoG" and not merged.sigma:
                logger.warning("%s: no sigma is given, so there are no LoG features.", place)
        classes = _mapping(sections.get("featureClass"), names.DEFAULT, f"{source}: featureClass")
        features = {
            kind: _features(kind, listed, f"{source}: featureClass: {kind}")
            for kind, listed in (classes or dict.fromkeys(names.DEFAULT)).items()
        }
        if not settings.force2D and "shape2D" in features:
            del features["shape2D"]
            if classes:
                logger.warning("%s: shape2D needs force2D, so there are no shape2D features.", source)
        if not any(features.values()):
            raise InputError(f"{source}: featureClass leaves no feature to compute.")
        return cls(settings, image_types, features, all_classes=not classes)

    @property
    def filters(self) -> bool:
        """Whether there are image types other than Original, which read beyond the ROI."""
        return list(self.image_types) != ["Original"]

    def features_for(self, shape: tuple[int, ...]) -> dict[str, tuple[str, ...]]:
        """The features for an ROI whose bounding box has this shape."""
        if self.all_classes and shape[self.settings.force2Ddimension] > 1:
            return {kind: wanted for kind, wanted in self.features.items() if kind != "shape2D"}
        return self.features

    def deciding(self) -> dict[str, Any]:
        """What decides the features' values, itself in the form of a parameter file."""
        common = self.settings.deciding()
        differing = {}
        for name, settings in sorted(self.image_types.items()):
            own = settings.deciding()
            keys = [key for key in sorted(own.keys() | common.keys()) if own.get(key) != common.get(key)]
            if settings.binCount and "binWidth" in keys:
                keys.remove("binWidth")
            if keys:
                differing[name] = {key: _plain(getattr(settings, key)) for key in keys}
        return {"setting": common} | ({"imageType": differing} if differing else {})


def _mapping(content: Any, known: Any, place: str) -> dict[str, Any]:
    if content is None:
        return {}
    if not isinstance(content, Mapping):
        raise InputError(f"{place}: expected `name: value` lines, and found {content!r:.60}.")
    for key in content:
        if key not in known:
            raise InputError(f"{place}: {key!r} is unknown here. {nearest(str(key), known)}")
    return dict(content)


def _settings(content: dict[str, Any], place: str) -> Settings:
    # A key without a value means the default, but an empty interpolator turns resampling off.
    given = {key: value for key, value in content.items() if value is not None or key == "interpolator"}
    try:
        return Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        key, reason = (
            str(fault["loc"][0]),
            fault["msg"].removeprefix("Value error, ").replace("tuple", "list"),
        )
        raise InputError(f"{place}: {key} is {given[key]!r:.60}: {reason.rstrip('.')}.") from None


def _features(kind: str, listed: Any, place: str) -> tuple[str, ...]:
    if listed is None or listed == []:
        return names.DEFAULT[kind]
    if not isinstance(listed, list | tuple):
        raise InputError(f"{place}: expected a list of feature names, and found {listed!r:.60}.")
    known, removed = names.DEFAULT[kind] + names.OPTIONAL.get(kind, ()), names.REMOVED.get(kind, {})
    for name in map(str, listed):
        if name in removed:
            logger.warning("%s: pyradiomics gives no %s, which equals %s.", place, name, removed[name])
        elif name not in known:
            raise InputError(f"{place}: there is no feature {name!r}. {nearest(name, known)}")
    return tuple(dict.fromkeys(name for name in listed if name in known))
