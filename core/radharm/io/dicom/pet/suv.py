"""The factor from a PET slice's stored values to body-weight SUV, for each unit that DICOM allows.

- `BQML`: times the weight, over the decayed dose.
- `GML`: as it is. With an SUVType for lean or ideal body mass, converted back by weight, height and sex.
- `CM2ML`: converted back from Du Bois' body surface area.
- `CNTS`: by Philips' activity scale factor (7053,1009); else by its SUV scale factor (7053,1000); else as
  `CPS`, by the frame's duration.
- `CPS`: over the voxel's volume, and times DoseCalibrationFactor unless CorrectedImage has `DCAL`. Then as
  `BQML`.

Other units are refused, and so is a RescaleIntercept other than 0.
"""

import math
import re
from contextlib import suppress

from radharm.errors import CaseError
from radharm.io.dicom.header import Tags, number, numbers, positive, text
from radharm.io.dicom.pet.entries import (
    dose_bq,
    half_life_s,
    lean_mass_kg,
    named,
    required_number,
    surface_cm2,
    unusable,
    weight_kg,
)
from radharm.io.dicom.pet.plausibility import check_dose_for_weight
from radharm.io.dicom.pet.timing import decay_time_s, frame_duration_s

# Enhanced PET codes its unit in UCUM. These are the codes' letters and digits, with Units and SUVType.
_CODED_UNITS = {
    "bqml": ("BQML", ""),
    "gml": ("GML", ""),
    "cm2ml": ("CM2ML", ""),
    "counts": ("CNTS", ""),
    "countss": ("CPS", ""),
    "propcounts": ("PROPCNTS", ""),
    "propcountss": ("PROPCPS", ""),
}
for _annotation, _unit, _suv_type in (
    ("suvbw", "gml", "BW"),
    ("suvlbm", "gml", "LBM"),
    ("suvlbmjames128", "gml", "LBMJAMES128"),
    ("suvlbmjanma", "gml", "LBMJANMA"),
    ("suvibw", "gml", "IBW"),
    ("suvbsa", "cm2ml", "BSA"),
):
    # Editions of the standard differ in which of the two comes first.
    _CODED_UNITS[_unit + _annotation] = _CODED_UNITS[_annotation + _unit] = (_unit.upper(), _suv_type)


def suv_slope(tags: Tags) -> float:
    """The body-weight SUV of a slice's stored value 1. A CaseError names a missing or implausible tag."""
    try:
        slope, units, suv_type = _stored_unit(tags)
        factor = _suv_per_unit(tags, units, suv_type)
    except CaseError as error:
        raise CaseError(f"the PET image cannot be converted to SUV: {error}") from None
    except OverflowError:
        raise CaseError("the PET image cannot be converted to SUV: its times are out of range") from None
    return slope * factor


def _stored_unit(tags: Tags) -> tuple[float, str, str]:
    """Find the slope of the stored values, and the Units and SUVType that it leads to."""
    prefix, units, suv_type = "Rescale", text(tags, "Units").upper(), text(tags, "SUVType").upper()
    if not units:
        code = re.sub("[^a-z0-9]", "", text(tags, "RealWorldValueUnits").lower())
        if code in _CODED_UNITS:
            prefix = "RealWorldValue"
            units, coded_type = _CODED_UNITS[code]
            suv_type = coded_type or suv_type
        elif text(tags, "RescaleType").upper() in ("BQML", "GML", "CM2ML"):
            units = text(tags, "RescaleType").upper()
        else:
            raise unusable(tags, "Units")
    if number(tags, f"{prefix}Intercept"):
        raise CaseError(f"{named(f'{prefix}Intercept')} is {text(tags, f'{prefix}Intercept')}, and must be 0")
    return required_number(tags, f"{prefix}Slope"), units, suv_type


def why_not_quantitative(tags: Tags) -> str:
    """Say why a PET image is of a kind that scanners make for viewing only; empty if it is not."""
    if "CorrectedImage" in tags and "ATTN" not in _corrections(tags):
        return f"PET without attenuation correction has no SUV: {named('CorrectedImage')} lacks ATTN"
    if text(tags, "AttenuationCorrected") == "NO":
        return f"PET without attenuation correction has no SUV: {named('AttenuationCorrected')} is NO"
    if "REPROJECTION" in text(tags, "SeriesType"):
        return "it is a projection of a PET volume"
    return ""


def _corrections(tags: Tags) -> list[str]:
    return text(tags, "CorrectedImage").upper().split("\\")


def _suv_per_unit(tags: Tags, units: str, suv_type: str) -> float:
    if units == "BQML":
        return _suv_per_bq_ml(tags)
    if units == "GML":
        if suv_type in ("", "BW"):
            return 1.0
        return weight_kg(tags) / lean_mass_kg(tags, suv_type)
    if units == "CM2ML":
        if suv_type not in ("", "BSA"):
            raise unusable(tags, "SUVType")
        return 1000 * weight_kg(tags) / surface_cm2(tags)
    if units == "CNTS":
        return _suv_per_count(tags)
    if units == "CPS":
        return _bq_ml_per_count_rate(tags) * _suv_per_bq_ml(tags)
    raise CaseError(f"{named('Units')} is {units!r:.40}, which is no measure of activity")


def _suv_per_bq_ml(tags: Tags) -> float:
    weight, dose = weight_kg(tags), dose_bq(tags)
    check_dose_for_weight(dose, weight)
    seconds = decay_time_s(tags)
    if seconds:
        dose *= 0.5 ** (seconds / half_life_s(tags))
    return 1000 * weight / dose


def _suv_per_count(tags: Tags) -> float:
    """Philips writes 0 for a scale factor that it could not compute."""
    to_bq_ml = positive(tags, "PhilipsActivityScaleFactor")
    to_suv = positive(tags, "PhilipsSUVScaleFactor")
    if to_suv and text(tags, "DecayCorrection").upper() != "NONE":
        # The activity comes first, since it follows a weight or dose that was corrected after the scan.
        if to_bq_ml:
            with suppress(CaseError):
                return to_bq_ml * _suv_per_bq_ml(tags)
        return to_suv
    if to_bq_ml is None:
        try:
            to_bq_ml = _bq_ml_per_count_rate(tags) / frame_duration_s(tags)
        except CaseError as error:
            raise CaseError(
                f"{named('Units')} is CNTS, without Philips' Activity Concentration Scale Factor (7053,1009) "
                f"or its SUV Scale Factor (7053,1000) for decay-corrected values, and {error}"
            ) from None
    return to_bq_ml * _suv_per_bq_ml(tags)


def _bq_ml_per_count_rate(tags: Tags) -> float:
    calibration = 1.0
    if "DCAL" not in _corrections(tags):
        calibration = required_number(tags, "DoseCalibrationFactor")
    voxel_ml = math.prod(numbers(tags, "PixelSpacing")) * required_number(tags, "SliceThickness") / 1000
    return calibration / voxel_ml
