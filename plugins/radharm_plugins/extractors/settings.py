"""The settings of pyradiomics' parameter file: their names, types, defaults and limits."""

from typing import Annotated, Any, Literal, get_args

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
    ValidationInfo,
    field_validator,
)

from radharm.toolkit import nearest

MAX_BINS = 65_000
MAX_DISTANCE = 16
MAX_WAVELET_LEVEL = 16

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
    """Translate an interpolator's number to its name, as the installed SimpleITK numbers them."""
    if type(value) is not int:
        return value
    import SimpleITK as sitk

    for name in get_args(_Interpolator):
        if getattr(sitk, name) == value:
            return name
    return value


def _check_wavelet(name: str) -> str:
    import pywt

    known = pywt.wavelist(kind="discrete")
    if name not in known:
        raise ValueError(f"PyWavelets has no discrete wavelet {name!r}. {nearest(name, known)}")
    return name


_Distance = Annotated[int, Field(ge=1, le=MAX_DISTANCE)]


class ImageSettings(BaseModel):
    """The settings that can differ between image types, with pyradiomics' names and defaults."""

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
    # 1 and 1.0 stay distinct, because sigma is part of the features' names.
    sigma: tuple[PositiveInt | PositiveFloat, ...] = ()
    wavelet: Annotated[str, AfterValidator(_check_wavelet)] = "coif1"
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
    def _reject_boolean_for_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("this setting is not a switch")
        return value

    @field_validator("distances")
    @classmethod
    def _sort_distances(cls, distances: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(distances)))


class Settings(ImageSettings):
    """All settings. Those added here apply to the scan and mask before any image type is computed."""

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
    def _require_three_sizes(cls, spacing: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if spacing is not None and len(spacing) != 3:
            raise ValueError("give three sizes, [x, y, z]; 0 keeps an axis as it is")
        return spacing

    @field_validator("resegmentRange")
    @classmethod
    def _sort_bounds(cls, bounds: tuple[float, ...] | None) -> tuple[float, ...] | None:
        return bounds and tuple(sorted(bounds))

    @field_validator("label_channel")
    @classmethod
    def _require_first_channel(cls, channel: int) -> int:
        if channel:
            raise ValueError("radharm reads masks itself, and chooses among their ROIs with `rois`")
        return channel

    @property
    def resamples(self) -> bool:
        return bool(self.resampledPixelSpacing and self.interpolator)

    def effective_settings(self) -> dict[str, Any]:
        """Return the binning, and every other setting that is not at its default and can change a value."""
        irrelevant = {"sigma", "level", "minimumROIDimensions", "minimumROISize", "additionalInfo"}
        irrelevant |= {"label", "correctMask", "geometryTolerance"}
        if self.binCount:
            irrelevant.add("binWidth")
        if not self.normalize:
            irrelevant |= {"normalizeScale", "removeOutliers"}
        if self.resamples:
            irrelevant.add("preCrop")
        else:
            irrelevant |= {"resampledPixelSpacing", "interpolator"}
            if not self.preCrop:
                irrelevant.add("padDistance")
        if not self.resegmentRange:
            irrelevant |= {"resegmentMode", "resegmentShape"}
        if not self.force2D:
            irrelevant.add("force2Ddimension")
        chosen = {"binWidth": self.binWidth} | self.model_dump(exclude_defaults=True)
        return {key: canonical(chosen[key]) for key in sorted(chosen.keys() - irrelevant)}


def canonical(value: Any) -> Any:
    """Write equal values the same way: a tuple as a list, and 25.0 as 25."""
    if isinstance(value, tuple):
        return [canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
