"""CT parameters that each vendor records differently: units, exposure, pitch, the kind of reconstruction."""

import math
import re

from radharm.data.columns import EXPOSURE_PER_REVOLUTION, EXPOSURE_PER_TIME
from radharm.io.dicom.header import Tags, is_ge, is_made_by, number, positive, text
from radharm.io.dicom.pixels.rescale import is_mapped

_TRUSTED_EXPOSURE_TAG = ("SIEMENS", "PHILIPS")
_MAPS = {"EFF_ATOMIC_NUM", "ELECTRON_DENSITY", "MAT_SPECIFIC", "MAT_FRACTIONAL", "VALUE_BASED"}
# US stands for unspecified.
_NO_OTHER_UNITS = ("", "HU", "US", "UNSPECIFIED")
_HU_IN_UCUM = "[hnsf'U]"
_GE_PITCH = re.compile(r"(\d*\.?\d+):1")
# A higher ratio is the table's feed in detector rows, and not in beam widths.
_HIGHEST_GE_PITCH = 2
_GE_ITERATIVE = ("GEIterativeAnnotation", "GEIterativeConfiguration", "GEIterativeMode", "GEIterativeLevel")
_NOT_ITERATIVE = "none"
# Canon's image filters for filtered back-projection, such as 3D-Q06. ORG is no filter.
_CANON_FBP = re.compile(r"([23]D-)?Q\d+|ORG")
_SPECTRAL_KINDS = _MAPS | {"VMI", "MAT_REMOVED", "MAT_MODIFIED"}
_KEV_IN_WORDS = re.compile(r"(?<![\d.,])(\d{2,3}(?:\.\d+)?)[ _]?keV", re.IGNORECASE)
_VNC_IN_WORDS = re.compile(r"(?<![A-Z])VNC(?![A-Z])")


def units(tags: Tags) -> str:
    """What a CT image's values are: HU unless it says otherwise."""
    mapped = text(tags, "RealWorldValueUnits")
    if mapped and is_mapped(tags):
        return "HU" if mapped == _HU_IN_UCUM else mapped
    declared = text(tags, "RescaleType").upper()
    if declared not in _NO_OTHER_UNITS and not declared.startswith("HOUNSFIELD"):
        return declared
    if "RescaleIntercept" not in tags and number(tags, "PixelRepresentation") == 0:
        return "unscaled"  # Unsigned values cannot be HU without an intercept.
    return min(_MAPS.intersection(text(tags, "ImageType").split("\\")), default="HU")


def revolution_time(tags: Tags) -> float | None:
    """The seconds of one turn of the gantry."""
    return positive(tags, "RevolutionTime") or positive(tags, "GERevolutionTime")


def _is_helical(tags: Tags) -> bool:
    mode = f"{text(tags, 'ScanOptions')} {text(tags, 'AcquisitionType')}".upper()
    if "HELI" in mode or "SPIRAL" in mode:
        return True
    return "SpiralPitchFactor" in tags and not re.search("AXIAL|CINE|SEQUENCED|STATIONARY", mode)


def pitch(tags: Tags) -> float | None:
    """The table's feed in one turn over the beam's width."""
    stated = positive(tags, "SpiralPitchFactor")
    if stated or not (is_ge(tags) and _is_helical(tags)):
        return stated
    feed, width = positive(tags, "TableFeedPerRotation"), positive(tags, "TotalCollimationWidth")
    if feed and width:
        return feed / width
    ratio = _GE_PITCH.search(text(tags, "GEPitch"))
    if ratio and 0 < float(ratio[1]) <= _HIGHEST_GE_PITCH:
        return float(ratio[1])
    return None


def exposure(tags: Tags) -> tuple[float | None, str]:
    """One slice's mAs and where it comes from, or None and why.

    GE's Exposure tag holds other quantities, and in a helical scan so does its ExposureTime. Siemens' and
    Philips' Exposure tag holds the effective mAs. Any other vendor's is used unless current and time
    contradict it. ExposureTime is never divided by the pitch: the standard has already done so.
    """
    if units(tags) != "HU":
        return None, "none: not HU"
    current, time = positive(tags, "XRayTubeCurrent"), positive(tags, "ExposureTime")
    if current and is_ge(tags) and _is_helical(tags):
        seconds, spiral_pitch = revolution_time(tags), pitch(tags)
        if seconds and spiral_pitch:
            return current * seconds / spiral_pitch, EXPOSURE_PER_REVOLUTION
    product = current * time / 1000 if current and time else None
    tag = positive(tags, "Exposure") or (positive(tags, "ExposureInuAs") or 0) / 1000
    if not tag or is_ge(tags):
        if product:
            return product, EXPOSURE_PER_TIME
        return None, ""
    if product and not is_made_by(tags, *_TRUSTED_EXPOSURE_TAG):
        expected = (product, product / (pitch(tags) or 1))
        if not any(math.isclose(tag, value, rel_tol=0.1, abs_tol=1) for value in expected):
            return None, "none: Exposure tag and mA x time disagree"
    return tag, "Exposure tag"


def iterative(tags: Tags) -> str:
    """The iterative reconstruction and its level, `none` without one, or "" if the file does not tell.

    GE states it in (0053,xx40) to (0053,xx43), Philips in (01F7,xx9B) or an IMR kernel's name, Canon in
    (7005,xx0B) and (7005,xx92), and Siemens in the kernel's second value.
    """
    kernel = text(tags, "ConvolutionKernel")
    if any(name in tags for name in _GE_ITERATIVE):
        return _ge_iterative(tags)
    if "CanonImageFilter" in tags or "CanonReconstruction" in tags:
        return _canon_iterative(tags)
    if kernel.upper().startswith("IMR"):
        return kernel.split(",")[0]
    if "PhilipsIterativeLevel" in tags:
        level = text(tags, "PhilipsIterativeLevel")
        if level in ("", "0"):
            return _NOT_ITERATIVE
        return f"iDose {level}"
    if kernel and is_made_by(tags, "SIEMENS"):
        strength = re.fullmatch(r".+\\(\d)", kernel)
        if strength:
            return f"strength {strength[1]}"
        # The I and J kernels are iterative, so here the strength is missing from the file.
        return "" if kernel[0] in "IJ" else _NOT_ITERATIVE
    # GE omits these tags without iterative reconstruction. But an anonymiser may also remove just these.
    untouched = "GERevolutionTime" in tags and text(tags, "PatientIdentityRemoved") != "YES"
    return _NOT_ITERATIVE if untouched else ""


def _ge_iterative(tags: Tags) -> str:
    annotation, configuration, mode, level = (text(tags, name) for name in _GE_ITERATIVE)
    name = annotation or configuration
    if level not in name:
        name = f"{name or 'level'} {level}"
    numbers = re.findall(r"\d+", name)
    if numbers and not any(map(int, numbers)):
        return _NOT_ITERATIVE
    return name or mode or _NOT_ITERATIVE


def _canon_iterative(tags: Tags) -> str:
    # What follows a slash is another correction, as in STD/BHC for beam hardening.
    level = text(tags, "CanonImageFilter").partition("/")[0].strip()
    if "AICE" in text(tags, "CanonReconstruction").upper():
        return f"AiCE {level}".strip()
    return _NOT_ITERATIVE if _CANON_FBP.fullmatch(level) else level


def spectral_kind(tags: Tags) -> str:
    """ImageType's term for a spectral image, such as VMI, or `none` for a conventional image.

    Scanners from before the standard had these terms say it only in the series' description.
    """
    image_type = text(tags, "ImageType").upper()
    stated = _SPECTRAL_KINDS.intersection(image_type.split("\\"))
    if stated:
        return min(stated)
    if _VNC_IN_WORDS.search(f"{image_type} {text(tags, 'SeriesDescription').upper()}"):
        return "MAT_REMOVED"
    return "VMI" if _stated_kev(tags) else "none"


def kev(tags: Tags) -> float | None:
    """The energy of a virtual monoenergetic image."""
    return _stated_kev(tags) if spectral_kind(tags) == "VMI" else None


def _stated_kev(tags: Tags) -> float | None:
    described = _KEV_IN_WORDS.search(text(tags, "SeriesDescription"))
    return positive(tags, "MonoenergeticEnergyEquivalent") or (float(described[1]) if described else None)
