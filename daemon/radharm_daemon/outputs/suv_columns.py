"""Which of a result's features were measured on an image of SUV."""

import json

from radharm.columns import EXTRACTION
from radharm.modality import find_modality
from radharm.plugin.output import Result
from radharm_daemon.outputs.document import read_attributes


def suv_prefixes(result: Result) -> list[str]:
    """Find the column prefixes of the PET series whose values the extractor left in SUV.

    The prefix is empty unless the rows are wide, where it is a sequence's name, as in `PET_`.
    """
    if result.raw.empty:
        return []
    in_suv = _series_in_suv(result)
    prefixes = []
    for column in result.raw.columns:
        if column.endswith(EXTRACTION):
            prefix = column.removesuffix(EXTRACTION)
            is_pet = in_suv.intersection(result.raw.get(f"{prefix}series_uid", ()))
            if is_pet and not any(map(_rescales, result.raw[column].dropna())):
                prefixes.append(prefix)
    return prefixes


def _series_in_suv(result: Result) -> set[str]:
    """A wide row states only one modality, so its files are asked. Other rows have a single series."""
    files = result.files[:1] if EXTRACTION in result.raw else result.files
    series_uids = set()
    for path in files:
        found = read_attributes(path, ["Modality", "SeriesInstanceUID"])
        modality = find_modality(found.get("Modality"))
        if modality and modality.in_suv:
            series_uids.add(str(found.get("SeriesInstanceUID")))
    return series_uids


def _rescales(settings_json: str) -> bool:
    """Whether pyradiomics' settings or MIRP's normalise or scale the image."""
    settings = json.loads(settings_json)
    if settings.get("extractor") == "mirp":
        is_normalised = settings.get("intensity_normalisation", "none") != "none"
        return is_normalised or settings.get("intensity_scaling") not in (None, 1)
    return bool(settings.get("setting", {}).get("normalize"))
