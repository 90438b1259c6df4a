"""From a slice's stored values to the values that are measured."""

from radharm.io.dicom.header import Tags, is_pet, number, text
from radharm.io.dicom.pixels.frames import bits_stored, is_signed

Line = tuple[float, float]

_IDENTITY = (1.0, 0.0)


def _line(tags: Tags, prefix: str) -> Line:
    return number(tags, f"{prefix}Slope") or 1.0, number(tags, f"{prefix}Intercept") or 0.0


def _has_rescale(tags: Tags) -> bool:
    """Whether there is a real rescale. Slope 1 with intercept 0 is a placeholder, unless its type is HU."""
    return _line(tags, "Rescale") != _IDENTITY or text(tags, "RescaleType") == "HU"


def is_mapped(tags: Tags) -> bool:
    """Whether the real world value mapping takes the place of a rescale."""
    return "RealWorldValueSlope" in tags and not _has_rescale(tags)


def _has_only_private_rescale(tags: Tags) -> bool:
    return bool(number(tags, "PhilipsRescaleSlope")) and "RescaleSlope" not in tags


def _is_inverted(tags: Tags) -> bool:
    whole_numbers = "PixelRepresentation" in tags
    return text(tags, "PhotometricInterpretation") == "MONOCHROME1" and whole_numbers and not is_mapped(tags)


def rescale(tags: Tags) -> Line:
    """The slope and intercept for a slice's stored values.

    As in ITK, MONOCHROME1 values are first mirrored within the range that their bits can hold.
    """
    if is_mapped(tags):
        return _line(tags, "RealWorldValue")
    if _has_only_private_rescale(tags):
        slope, intercept = _line(tags, "PhilipsRescale")
    else:
        slope, intercept = _line(tags, "Rescale")
    if _is_inverted(tags):
        lowest_plus_highest = -1 if is_signed(tags) else 2 ** bits_stored(tags) - 1
        return -slope, intercept + slope * lowest_plus_highest
    return slope, intercept


def rescale_notes(tags: Tags) -> list[str]:
    """Return the notes for a slice whose values do not come from RescaleSlope and RescaleIntercept alone."""
    if is_pet(tags):
        return []
    notes = []
    if is_mapped(tags):
        units = text(tags, "RealWorldValueUnits")
        if rescale(tags) != _IDENTITY:
            notes.append("real world value mapping applied" + (f" (units: {units})" if units else ""))
    elif _has_only_private_rescale(tags):
        if _line(tags, "PhilipsRescale") != _IDENTITY:
            notes.append("Philips' private rescale applied")
    elif "RealWorldValueSlope" in tags and not _maps_as_it_rescales(tags):
        notes.append("values are rescaled, and the real world value mapping is not applied")
    if _is_inverted(tags):
        notes.append("MONOCHROME1: values inverted, as ITK does")
    return notes


def _maps_as_it_rescales(tags: Tags) -> bool:
    """The rescale is a decimal string, and so may be a rounded copy of the mapping."""
    pairs = zip(_line(tags, "RealWorldValue"), _line(tags, "Rescale"), strict=True)
    return all(abs(mapped - rescaled) <= 1e-3 * abs(mapped) for mapped, rescaled in pairs)
