"""Reading b-values. Vendors use private tags, omit a b-value of 0, or write 0 for scans without diffusion."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from radharm.io.dicom.header import Header, Tags, distinct_tags, is_ge, is_made_by, number, text

VENDOR_B_VALUE = "VendorBValue"

_SAME_IN_ONE_SCAN = ("ScanningSequence", "RepetitionTime", "EchoTime", "Rows", "Columns", "PixelSpacing")


def b_value(tags: Tags) -> float | None:
    """A slice's b-value: that of the standard tag, or else that of a vendor's."""
    standard = number(tags, "DiffusionBValue")
    return number(tags, VENDOR_B_VALUE) if standard is None else standard


def series_b_values(slices: Iterable[Tags]) -> tuple[float, ...]:
    """Return the distinct b-values. If all are 0, they count only where other tags confirm diffusion."""
    distinct = distinct_tags(slices)
    values = {value for value in map(b_value, distinct) if value is not None}
    if any(values) or any(map(_zero_is_meant, distinct)):
        return tuple(sorted(values))
    return ()


def _zero_is_meant(tags: Tags) -> bool:
    """Whether b=0 shows diffusion imaging. Private tags, and Philips' standard tag, hold 0 in any scan."""
    if "DIFFUSION" in text(tags, "ImageType"):
        return True
    return "DiffusionBValue" in tags and not is_made_by(tags, "PHILIPS")


def _omits_zero(tags: Tags) -> bool:
    return is_ge(tags) or is_made_by(tags, "TOSHIBA", "CANON")


def is_original(tags: Tags) -> bool:
    return text(tags, "ImageType").startswith("ORIGINAL")


def with_omitted_b_values(series: list[Header]) -> list[Header]:
    """A series' files, with b=0 filled in where Toshiba, Canon or GE left it out beside higher b-values."""
    weighted_types = {text(header.tags, "ImageType") for header in series if b_value(header.tags)}
    if not weighted_types:
        return series
    completed = []
    for header in series:
        is_acquired_image = is_original(header.tags) or text(header.tags, "ImageType") in weighted_types
        if (
            is_acquired_image
            and len(header.frames) == 1
            and b_value(header.tags) is None
            and _omits_zero(header.tags)
        ):
            tags = {**header.tags, VENDOR_B_VALUE: 0.0}
            completed.append(replace(header, tags=tags, frames=(header.frames[0]._replace(tags=tags),)))
        else:
            completed.append(header)
    return completed


def is_unweighted_part(tags: Tags, weighted: Sequence[Tags]) -> bool:
    """Whether a series without b-values is the b=0 of a scan that has a series for each b-value."""
    if not is_original(tags) or not (b_value(tags) == 0 or _omits_zero(tags)) or "EchoTime" not in tags:
        return False
    return any(all(tags.get(name) == other.get(name) for name in _SAME_IN_ONE_SCAN) for other in weighted)
