"""What the two extractors share: the option `params`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from radharm import Extractor, InputError, Roi, Scan
from radharm.toolkit import read_yaml
from radharm_plugins.extractors.parameters import Parameters

Preset = Literal["ct-25hu", "ct-1mm-50hu", "mr-normalized"]

PRESETS: dict[Preset, dict[str, Any]] = {
    "ct-25hu": {"binWidth": 25},
    "ct-1mm-50hu": {"binWidth": 50, "resampledPixelSpacing": [1, 1, 1], "interpolator": "sitkBSpline"},
    "mr-normalized": {"binWidth": 15, "normalize": True, "normalizeScale": 100},
}


class ParameterFileExtractor(Extractor):
    """An extractor that is set up as pyradiomics is.

    `params` is a preset's name, the path of a parameter file, or such a file's content. Without it, MR
    scans get `mr-normalized` and all others `ct-25hu`, which is pyradiomics' default.
    """

    params: Annotated[Preset | Path | dict[str, Any] | None, Field(union_mode="left_to_right")] = None

    def __post_init__(self) -> None:
        self._usual = _load("ct-25hu" if self.params is None else self.params)
        self._for_mr = _load("mr-normalized") if self.params is None else self._usual

    def wanted_mask_label(self) -> int | None:
        return self._usual.settings.label

    def parameters(self, modality: str) -> Parameters:
        return self._for_mr if modality.upper() == "MR" else self._usual

    def settings(self, modality: str) -> dict[str, Any]:
        return self.parameters(modality).deciding()

    def review(self, scan: Scan, roi: Roi) -> list[str]:
        from radharm_plugins.extractors.binning import check_binning

        guessed = self.params is None and scan.modality.upper() not in ("CT", "MR")
        return check_binning(scan, roi, self.parameters(scan.modality), guessed)

    def is_local(self, modality: str) -> bool:
        parameters = self.parameters(modality)
        settings = parameters.settings
        return not (settings.normalize or settings.resamples or parameters.filters)


def source_of(params: Any) -> str:
    """How messages refer to the parameters."""
    return str(params) if isinstance(params, str | Path) else "params"


def _load(params: Any) -> Parameters:
    source = source_of(params)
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
