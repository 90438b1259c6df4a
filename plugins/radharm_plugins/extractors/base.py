"""The base class of both extractors, which reads their option `params`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat

from radharm import Extractor, InputError, RadharmError, Roi, Scan
from radharm.toolkit import Role, find_modality, read_yaml
from radharm_plugins.extractors.from_table import parameters_for
from radharm_plugins.extractors.parameters import Parameters

Preset = Literal["ct-25hu", "ct-1mm-50hu", "mr-normalized", "pet-0.25suv"]

Spacing = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]

PRESETS: dict[Preset, dict[str, Any]] = {
    "ct-25hu": {"binWidth": 25},
    "ct-1mm-50hu": {"binWidth": 50, "resampledPixelSpacing": [1, 1, 1], "interpolator": "sitkBSpline"},
    "mr-normalized": {"binWidth": 15, "normalize": True, "normalizeScale": 100},
    "pet-0.25suv": {"binWidth": 0.25},
}
# For images whose modality is not known.
_DEFAULT_PRESET: Preset = "ct-25hu"
_BINS_ON_A_COMMON_SCALE = 50
_is_same_size = partial(math.isclose, rel_tol=1e-3)


class ParameterFileExtractor(Extractor):
    """An extractor that is configured by a pyradiomics parameter file.

    Args:
        params: A preset (`ct-25hu`, `ct-1mm-50hu`, `mr-normalized` or `pet-0.25suv`), the path of a
            pyradiomics parameter file, or such a file's content as a dict. By default, MR scans get
            `mr-normalized`, PET `pet-0.25suv` and all others `ct-25hu`, which equals pyradiomics' defaults.
        spacing: The voxel size to resample to, in place of the parameters' `resampledPixelSpacing`: x, y
            and z in mm, where 0 keeps the scan's. It may be given by modality, as in `{CT: [1, 1, 0]}`.
    """

    params: Annotated[
        Preset | Path | dict[str, Any] | None, Field(union_mode="left_to_right"), Role.PARAMETERS
    ] = None
    spacing: Spacing | Mapping[Literal["CT", "MR", "PT"], Spacing] | None = None

    def __post_init__(self) -> None:
        self._given = None if self.params is None else _load(self.params)

    def wanted_mask_label(self) -> int | None:
        """Return the parameter file's `label`, or None if every label of a mask file is to be read."""
        return self.parameters("").settings.label

    def parameters(self, modality: str) -> Parameters:
        """The validated parameters. The modality chooses the default preset and the `spacing`."""
        record = find_modality(modality)
        parameters = self._given or _preset(record.default_preset if record else _DEFAULT_PRESET)
        spacing = self.spacing
        if isinstance(spacing, Mapping):
            spacing = spacing.get(record.name) if record else None
        return parameters.resampled_to(spacing) if spacing else parameters

    def _to_resample(self, scan: Scan, roi: Roi) -> Roi:
        """With `spacing`, forget a mask file's other voxel size, so that an axis keeps the scan's."""
        if (
            self.spacing
            and roi.drawn
            and not all(map(_is_same_size, roi.drawn[0].spacing, scan.grid.spacing))
        ):
            return replace(roi, drawn=None)
        return roi

    def settings(self, modality: str) -> dict[str, Any]:
        """The binning, and each setting that can change a value and is not at pyradiomics' default."""
        return self.parameters(modality).effective_settings()

    def methods_text(self, modality: str) -> str:
        """Describe the processing, the features and the deviations from IBSI, for a report."""
        from radharm_plugins.extractors.description import describe

        return (
            f"Features were computed by {self._software()}. {describe(self.parameters(modality), modality)}"
        )

    def _software(self) -> str:
        return f"the extractor `{self.name}`"

    @classmethod
    def options_for_table(cls, settings: dict[str, Any], features: Sequence[str]) -> dict[str, Any] | None:
        if "setting" not in settings:
            return None
        params = parameters_for(settings, features)
        if params is None:
            return None
        try:
            cls(params=params)
        except RadharmError:
            return None
        return {"params": params}

    def review(self, scan: Scan, roi: Roi) -> list[str]:
        """Check that the bin width leaves the ROI enough grey levels for texture features."""
        from radharm_plugins.extractors.binning import check_binning

        assumed_ct = self.params is None and find_modality(scan.modality) is None
        return check_binning(scan, roi, self.parameters(scan.modality), assumed_ct)

    def for_common_scale(self, width: float) -> Extractor:
        """Without `params`, do not normalise, and divide the scale into about 50 bins."""
        if self.params is not None:
            return self
        bin_width = float(f"{width / _BINS_ON_A_COMMON_SCALE:.2g}")
        return type(self)(**{**self.options(), "params": {"setting": {"binWidth": bin_width}}})

    def is_local(self, modality: str) -> bool:
        """False if the image is normalised, resampled or filtered, or for SUVpeak."""
        parameters = self.parameters(modality)
        settings = parameters.settings
        if "SUVpeak" in parameters.pet_features_for(modality):
            return False
        return not (settings.normalize or settings.resamples or parameters.has_filters)


def params_source(params: Any) -> str:
    """Name the parameters in a message: by their file or preset, or as `params` if they are inline."""
    return str(params) if isinstance(params, str | Path) else "params"


@cache
def _preset(name: str) -> Parameters:
    """Validate a preset, once for each process."""
    return _load(name)


def _load(params: Any) -> Parameters:
    """Read and validate a preset, a parameter file or inline parameters."""
    source = params_source(params)
    if isinstance(params, str) and params in PRESETS:
        return Parameters.parse({"setting": PRESETS[params]}, source)
    if not isinstance(params, str | Path):
        return Parameters.parse(params, source)
    path = Path(params).expanduser()
    if not path.is_file():
        raise InputError(f"{source}: there is no such parameter file. The presets are {', '.join(PRESETS)}.")
    content, _ = read_yaml(path)
    if content is None:
        raise InputError(f"{source}: this parameter file is empty.")
    return Parameters.parse(content, source)
