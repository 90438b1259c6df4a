"""A PET slice's tracer and reconstruction, which most vendors give only as free text."""

import re
from collections.abc import Callable

from radharm.errors import CaseError
from radharm.io.dicom.header import Tags, positive, text
from radharm.io.dicom.pet.entries import dose_bq, radionuclide, typed_weight_kg
from radharm.io.dicom.pet.timing import frame_duration_s, uptake_time_s

_FDG = re.compile(r"FDG|FLU(OR)?O?.?DE.?S?OXY.?GLU[CK]OSE", re.IGNORECASE)
# Siemens writes "PSF+TOF 2i21s" or "OSEM3D 4i8s"; others "i3s33" or "3 iterations, 33 subsets".
_ITERATIONS_AND_SUBSETS = (
    re.compile(r"(\d+) ?i(?:t[a-z]*)?[ ,/]*(\d+) ?s", re.IGNORECASE),
    re.compile(r"(?<![a-z])i(\d+) ?s(\d+)", re.IGNORECASE),
)
# GE's VUE Point FX uses time of flight and HD does not. A final S is SharpIR, its point-spread model,
# which Q.Clear (QCFX, QCHD) always has.
_TIME_OF_FLIGHT = re.compile(r"(?<!NON.)(?<!NON)(?<!NO.)TOF|\bTF\b|\b(VP|QC)FX|ULTRAHD")
_POINT_SPREAD = re.compile(r"(?<!NON.)(?<!NON)(?<!NO.)PSF|TRUEX|SHARPIR|\bVP(FX|HD).?S\b|\bQC(FX|HD)|ULTRAHD")
# Names that would mention time of flight and point-spread modelling if these were used.
_KNOWN_METHOD = re.compile(
    r"OSEM|OS-EM|MLEM|RAMLA|BLOB|FBP|BACK.?PROJ|PSF|TOF|TRUEX|\b(VP|QC)(FX|HD)|\b3D IR\b"
)


def tracer(tags: Tags) -> str:
    """Name the tracer. FDG has many spellings, which would otherwise form batches of their own."""
    name = text(tags, "Radiopharmaceutical") or text(tags, "CodedRadiopharmaceutical")
    return "FDG" if _FDG.search(name) else name


def radionuclide_name(tags: Tags) -> str:
    nuclide = radionuclide(tags)
    return nuclide.name if nuclide else text(tags, "RadionuclideName")


def dose_mbq(tags: Tags) -> float | None:
    return _if_known(dose_bq, tags, 1e6)


def patient_weight_kg(tags: Tags) -> float | None:
    return _if_known(typed_weight_kg, tags)


def frame_seconds(tags: Tags) -> float | None:
    return _if_known(frame_duration_s, tags)


def uptake_time_min(tags: Tags) -> float | None:
    return _if_known(uptake_time_s, tags, 60)


def _if_known(read: Callable[[Tags], float], tags: Tags, unit: float = 1) -> float | None:
    try:
        return read(tags) / unit
    except CaseError:
        return None


def reconstruction(tags: Tags) -> str:
    return text(tags, "ReconstructionMethod") or text(tags, "ReconstructionAlgorithm")


def iterations(tags: Tags) -> float | None:
    return positive(tags, "NumberOfIterations") or positive(tags, "GEIterations") or _in_method(tags, 1)


def subsets(tags: Tags) -> float | None:
    return positive(tags, "NumberOfSubsets") or positive(tags, "GESubsets") or _in_method(tags, 2)


def _in_method(tags: Tags, group: int) -> float | None:
    for pattern in _ITERATIONS_AND_SUBSETS:
        found = pattern.search(reconstruction(tags))
        if found:
            return float(found[group])
    return None


def time_of_flight(tags: Tags) -> str:
    """Return `yes` or `no`; or "" if the file does not tell."""
    stated = {"TRUE": "yes", "FALSE": "no"}.get(text(tags, "TimeOfFlightInformationUsed"))
    return stated or _mentions(_TIME_OF_FLIGHT, text(tags, "ReconstructionMethod"))


def point_spread_modelling(tags: Tags) -> str:
    """Return `yes` or `no`; or "" if the file does not tell."""
    return _mentions(_POINT_SPREAD, text(tags, "ReconstructionMethod"))


def _mentions(pattern: re.Pattern[str], method: str) -> str:
    if pattern.search(method.upper()):
        return "yes"
    return "no" if _KNOWN_METHOD.search(method.upper()) else ""


def post_filter(tags: Tags) -> str:
    """Name the smoothing after the reconstruction, such as Siemens' `XYZ Gauss5.50`."""
    width = positive(tags, "GEPostFilterWidth")
    if "ConvolutionKernel" not in tags and width and positive(tags, "GEPostFilter"):
        return f"{width:.3g} mm"
    return text(tags, "ConvolutionKernel")
