"""When the tracer was injected, and for which moment a slice's values hold.

That moment depends on DecayCorrection:

- `ADMIN`: the injection.
- `START`: Siemens' (0071,1022) or GE's (0009,100D), if the standard times bear it out; else AcquisitionTime,
  if it equals SeriesTime; else AcquisitionTime less FrameReferenceTime, plus the average count time except
  for GE. Where all beds have the scan's start as AcquisitionTime, as Philips may write, that start.
- `NONE`: AcquisitionTime plus the average count time.

Enhanced PET states DecayCorrectionDateTime or, if it is not corrected, each frame's own time.

Where the standard times do not bear out a private one, they are used, with a note: an anonymiser may have
shifted only them. If SeriesTime agrees with a private time that lies after a slice's acquisition, and the
frame times do not explain that, either clock may be the injection's, and the slice is refused.

A scan up to 5 hours after the injection is accepted, but at least 2 half-lives and at most 8. If injection
and scan have dates that agree, so are 6 half-lives. For an injection without a date, or with a shifted one,
the times of day decide. From a half-life of 11.5 hours, the date is needed.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from radharm.errors import CaseError
from radharm.io.dicom.header import Tags, is_ge, is_made_by, number, positive, text
from radharm.io.dicom.pet.entries import half_life_s, named, required_number, unusable
from radharm.io.dicom.traits import parse_date

_DAY_S = 86_400
# A dynamic scan may start this long before the injection.
_EARLIEST_START_S = -3600
_MOST_HALF_LIVES_BEFORE = 3
# Two half-lives after the injection are always plausible. Short-lived tracers are scanned later than that,
# and any tracer may be if the dates of injection and scan say so.
_MOST_HALF_LIVES, _LATEST_WITHOUT_DATE_S = 8, 5 * 3600
_MOST_DATED_HALF_LIVES = 6
# Below this half-life, only one day puts an injection's time of day within the limits.
_DATE_INFERRED_BELOW_S = 41_400
# Stands in for a date that an anonymiser has removed.
_NO_DATE = date(1800, 1, 1)
_SAME_MOMENT_S = 60
_START_DELAY_S = 10
_LONGEST_SCAN_S = 3600
# Vendors differ in what FrameReferenceTime counts, so alone it overrules a private time only from this far.
_FRAME_TIMES_LEEWAY_S = 840
_ONE_TIME_FOR_ALL_BEDS = "OneAcquisitionTimeForAllBeds"


def decay_time_s(tags: Tags) -> float:
    """Find the seconds for which the dose has decayed at the moment for which the slice's values hold."""
    correction = text(tags, "DecayCorrection").upper()
    if correction == "ADMIN":
        return 0.0
    if correction == "START":
        return since_injection_s(tags, _start(tags))
    if correction == "NONE" or text(tags, "DecayCorrected") == "NO":
        return _uncorrected_decay_time_s(tags)
    if text(tags, "DecayCorrected") == "YES":
        reference = _date_time(tags, "DecayCorrectionDateTime")
        if reference is None:
            raise unusable(tags, "DecayCorrectionDateTime")
        return since_injection_s(tags, reference)
    raise unusable(tags, "DecayCorrection")


def uptake_time_s(tags: Tags) -> float:
    """Find the seconds from the injection to the start of the slice's own acquisition."""
    acquired = _acquired(tags)
    series = _series_time(tags, acquired)
    if series and is_made_by(tags, "PHILIPS") and abs(_seconds_between(series, acquired)) <= _START_DELAY_S:
        with suppress(CaseError):
            acquired = _bed_start(tags)
    return since_injection_s(tags, acquired, checked=False)


def since_injection_s(tags: Tags, moment: datetime, checked: bool = True) -> float:
    """Count the seconds from the injection to a moment. If `checked`, an implausible time is refused.

    Anonymisers shift some dates and not others, and old files give the injection no date. Unless the dates
    give a plausible time, the times of day therefore decide, where the half-life leaves only one day.
    """
    half_life = half_life_s(tags)
    keyword = "RadiopharmaceuticalStartDateTime"
    injected = _date_time(tags, keyword)
    if injected is None:
        keyword = "RadiopharmaceuticalStartTime"
        injected = _on_day(tags, _NO_DATE, keyword)
    if injected is None:
        raise CaseError(f"{unusable(tags, keyword)}, as is {named('RadiopharmaceuticalStartDateTime')}")
    seconds = _seconds_between(injected, moment)
    earliest = max(_EARLIEST_START_S, -_MOST_HALF_LIVES_BEFORE * half_life)
    latest = max(2 * half_life, min(_MOST_HALF_LIVES * half_life, _LATEST_WITHOUT_DATE_S))
    # Midnight is what anonymisers and empty forms leave.
    is_dated = _NO_DATE not in (injected.date(), moment.date()) and injected.time() != time()
    if is_dated and earliest <= seconds <= _MOST_DATED_HALF_LIVES * half_life:
        return seconds
    if half_life < _DATE_INFERRED_BELOW_S:
        seconds = (seconds - _EARLIEST_START_S) % _DAY_S + _EARLIEST_START_S
    elif injected.date() == _NO_DATE:
        missing = unusable(tags, "RadiopharmaceuticalStartDateTime")
        raise CaseError(f"{missing}, and with so long a half-life the day of the injection is not known")
    elif moment.date() == _NO_DATE:
        raise unusable(tags, "AcquisitionDate")
    if checked and not earliest <= seconds <= latest:
        raise CaseError(
            f"{named(keyword)} gives an implausible uptake time of {seconds / 60:.0f} min, for a "
            f"{named('RadionuclideHalfLife')} of {half_life / 60:.4g} min"
        )
    return seconds


def vendor_time_note(tags: Tags) -> str:
    """Say if a vendor's private time was passed over."""
    by_vendor = _vendor_start(tags) if text(tags, "DecayCorrection").upper() == "START" else None
    if by_vendor and not _fits_standard_times(tags, by_vendor):
        return "the vendor's private scan time contradicts the standard times, which are used"
    return ""


def injection_notes(tags: Tags) -> list[str]:
    """Say if the two attributes for the injection's time contradict each other."""
    injected = _date_time(tags, "RadiopharmaceuticalStartDateTime")
    if injected is None:
        return []
    by_time = _on_day(tags, injected.date(), "RadiopharmaceuticalStartTime")
    if by_time and abs(_seconds_between(by_time, injected)) > 60:
        return ["RadiopharmaceuticalStartTime differs from RadiopharmaceuticalStartDateTime, which is used"]
    return []


def frame_duration_s(tags: Tags) -> float:
    milliseconds = positive(tags, "FrameAcquisitionDuration") or required_number(tags, "ActualFrameDuration")
    return milliseconds / 1000


def series_timing(slices: Sequence[Tags]) -> Tags:
    """Give what only several slices show: that beds which follow each other have one AcquisitionTime."""
    references = [number(tags, "FrameReferenceTime") for tags in slices]
    known = [milliseconds for milliseconds in references if milliseconds is not None]
    times = {text(tags, "AcquisitionTime") for tags in slices}
    if not known or len(times) > 1 or "" in times:
        return {}
    # Where beds overlap, the slices of one differ by up to half of its duration.
    longest = max(positive(tags, "ActualFrameDuration") or math.inf for tags in slices)
    return {_ONE_TIME_FOR_ALL_BEDS: "YES"} if max(known) - min(known) >= longest / 2 else {}


def _start(tags: Tags) -> datetime:
    """Find the moment to which DecayCorrection START refers."""
    by_vendor = _vendor_start(tags)
    if by_vendor and _fits_standard_times(tags, by_vendor):
        _require_one_clock(tags, by_vendor)
        return by_vendor
    return _standard_start(tags)


def _require_one_clock(tags: Tags, by_vendor: datetime) -> None:
    """Refuse a private time that lies after the slice's acquisition, unless the frame times say so too."""
    try:
        acquired = _acquired(tags)
    except CaseError:
        return
    late_s = _seconds_between(acquired, by_vendor)
    if late_s <= _SAME_MOMENT_S:
        return
    standard = acquired
    with suppress(CaseError):
        standard = _standard_start(tags)
    if _seconds_between(standard, by_vendor) > _FRAME_TIMES_LEEWAY_S:
        raise CaseError(
            f"{named('SeriesTime')} and the vendor's private scan time lie {late_s / 60:.0f} min after "
            f"{named('AcquisitionTime')}, so the time of the decay correction is not known"
        )


def _vendor_start(tags: Tags) -> datetime | None:
    """Read a vendor's private time. Its day is the scan's, since anonymisers often miss private dates."""
    for keyword in ("SiemensDecayDateTime", "GEScanDateTime"):
        by_vendor = _date_time(tags, keyword) or _on_day(tags, _scan_day(tags), keyword)
        if by_vendor:
            with suppress(CaseError):
                return _on_nearest_day(by_vendor, _acquired(tags))
            return by_vendor
    return None


def _fits_standard_times(tags: Tags, by_vendor: datetime) -> bool:
    """Tell whether a private time is on the same clock as the standard times, and so as the injection."""
    series = _series_time(tags, by_vendor)
    if series and abs(_seconds_between(series, by_vendor)) <= _SAME_MOMENT_S:
        return True
    acquired = _acquired(tags)
    if _seconds_between(acquired, by_vendor) > _SAME_MOMENT_S:
        return False
    try:
        standard = _standard_start(tags)
    except CaseError:
        return _seconds_between(by_vendor, acquired) < _LONGEST_SCAN_S
    with suppress(CaseError):
        if abs(_seconds_between(by_vendor, _start_by_frame_times(tags, acquired))) <= _SAME_MOMENT_S:
            return True
    is_confirmed = series and abs(_seconds_between(series, standard)) <= _SAME_MOMENT_S
    leeway = _SAME_MOMENT_S if is_confirmed else _FRAME_TIMES_LEEWAY_S
    return abs(_seconds_between(by_vendor, standard)) <= leeway


def _standard_start(tags: Tags) -> datetime:
    """Find the scan's start from the standard attributes. Post-processing may have changed SeriesTime."""
    acquired = _acquired(tags)
    series = _series_time(tags, acquired)
    if series and abs(_seconds_between(series, acquired)) < 1:
        return acquired
    if _ONE_TIME_FOR_ALL_BEDS in tags:
        return series if series and _may_have_begun_at(tags, series, acquired) else acquired
    start = _start_by_frame_times(tags, acquired)
    if series is None:
        return start
    # Where the two differ only by the rounding of AcquisitionTime, SeriesTime is the more exact.
    if abs(_seconds_between(series, start)) <= 1:
        return series
    # A start before the series began shows that AcquisitionTime is not this bed's own.
    if _seconds_between(series, start) < 0 and _may_have_begun_at(tags, series, acquired):
        return series
    return start


def _may_have_begun_at(tags: Tags, series: datetime, acquired: datetime) -> bool:
    """Others than Philips may set SeriesTime before the scan, or on reconstructing while it goes on."""
    longest_s = _LONGEST_SCAN_S if is_made_by(tags, "PHILIPS") else _START_DELAY_S
    return 0 <= _seconds_between(series, acquired) <= longest_s


def _bed_start(tags: Tags) -> datetime:
    """Find when a slice's acquisition began, if its AcquisitionTime is the start of the whole scan."""
    acquired = _acquired(tags)
    offset = acquired - _start_by_frame_times(tags, acquired)
    return acquired + offset if offset.total_seconds() > _START_DELAY_S else acquired


def _series_time(tags: Tags, near: datetime) -> datetime | None:
    series = _on_day(tags, near.date(), "SeriesTime")
    return _on_nearest_day(series, near) if series else None


def _on_nearest_day(moment: datetime, near: datetime) -> datetime:
    return moment + timedelta(days=round(_seconds_between(moment, near) / _DAY_S))


def _start_by_frame_times(tags: Tags, acquired: datetime) -> datetime:
    reference_ms = number(tags, "FrameReferenceTime")
    if reference_ms is None:
        raise unusable(tags, "FrameReferenceTime")
    start = acquired - timedelta(milliseconds=reference_ms)
    if is_ge(tags):  # GE counts FrameReferenceTime to the start of the frame.
        return start
    return start + timedelta(seconds=_average_count_time_s(tags))


def _uncorrected_decay_time_s(tags: Tags) -> float:
    reference = _date_time(tags, "FrameReferenceDateTime")
    if reference and "DecayCorrection" not in tags:
        return since_injection_s(tags, reference)
    start = _bed_start(tags) if _ONE_TIME_FOR_ALL_BEDS in tags else _acquired(tags)
    return since_injection_s(tags, start) + _average_count_time_s(tags)


def _average_count_time_s(tags: Tags) -> float:
    """Find the seconds into the frame at which the decaying activity equals its mean over the frame."""
    rate = math.log(2) / half_life_s(tags)
    decay = rate * frame_duration_s(tags)
    return math.log(decay / -math.expm1(-decay)) / rate


def _acquired(tags: Tags) -> datetime:
    acquired = (
        _date_time(tags, "FrameAcquisitionDateTime")
        or _on_day(tags, _scan_day(tags), "AcquisitionTime")
        or _date_time(tags, "AcquisitionDateTime")
    )
    if acquired is None:
        raise unusable(tags, "AcquisitionTime")
    return acquired


def _scan_day(tags: Tags) -> date:
    for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"):
        if day := parse_date(text(tags, keyword)):
            return day
    return _NO_DATE


def _date_time(tags: Tags, keyword: str) -> datetime | None:
    return _parsed(text(tags, keyword), tags)


def _on_day(tags: Tags, day: date, keyword: str) -> datetime | None:
    """Combine a day with an attribute's time of day. Old files write colons in it."""
    return _parsed(day.isoformat().replace("-", "") + text(tags, keyword).replace(":", ""), tags)


def _parsed(value: str, tags: Tags) -> datetime | None:
    """Parse a DICOM date and time; None unless it is valid and precise to the minute."""
    parts = re.fullmatch(r"(\d{12})(\d\d(?:\.\d*)?)?([+-]\d{4})?", value)
    if parts is None:
        return None
    to_the_minute, seconds, zone = parts.groups()
    zone = zone or text(tags, "TimezoneOffsetFromUTC")
    try:
        minute = datetime.fromisoformat(f"{to_the_minute[:8]}T{to_the_minute[8:]}{zone}")
    except ValueError:
        return None
    return minute + timedelta(seconds=float(seconds or 0))


def _seconds_between(earlier: datetime, later: datetime) -> float:
    """A time without a zone is taken to be in the other's zone."""
    if earlier.tzinfo is None or later.tzinfo is None:
        earlier, later = earlier.replace(tzinfo=None), later.replace(tzinfo=None)
    return (later - earlier).total_seconds()
