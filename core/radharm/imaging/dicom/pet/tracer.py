"""The injected dose and its radionuclide."""

import re
from typing import NamedTuple

from radharm.errors import CaseError
from radharm.imaging.dicom.header import Tags, number, positive, text
from radharm.imaging.dicom.pet.required import named, required_number, unusable

_BECQUERELS_FROM = 1e4


class Radionuclide(NamedTuple):
    """`codes` are its SNOMED RT and SNOMED CT values in DICOM's context group 4020."""

    symbol: str
    element: str
    mass_number: int
    half_life_s: float
    codes: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.symbol}-{self.mass_number}"


_RADIONUCLIDES = (
    Radionuclide("C", "Carbon", 11, 1223, ("C-105A1", "40565003")),
    Radionuclide("N", "Nitrogen", 13, 598, ("C-107A1", "21576001")),
    Radionuclide("O", "Oxygen", 15, 122.24, ("C-B1038", "129504001")),
    Radionuclide("F", "Fluorine", 18, 6586.2, ("C-111A1", "77004003")),
    Radionuclide("Cu", "Copper", 64, 45_723, ("C-127A2", "3932008")),
    Radionuclide("Ga", "Gallium", 68, 4062.6, ("C-131A3", "35337001")),
    Radionuclide("Ge", "Germanium", 68, 23_410_000, ("C-128A2", "53315004")),
    Radionuclide("Rb", "Rubidium", 82, 75.45, ("C-159A2", "79197006")),
    Radionuclide("Zr", "Zirconium", 89, 282_276, ("C-168A4", "63360001")),
    Radionuclide("I", "Iodine", 124, 360_806, ("C-114A5", "40937006")),
)


def radionuclide(tags: Tags) -> Radionuclide | None:
    """Identify the radionuclide by its code, or by a meaning such as `^18^Fluorine` or `F-18`."""
    words = set(re.findall(r"\d+|[a-z]+", text(tags, "RadionuclideName").lower()))
    for nuclide in _RADIONUCLIDES:
        is_named = str(nuclide.mass_number) in words and words & {
            nuclide.symbol.lower(),
            nuclide.element.lower(),
        }
        if is_named or text(tags, "RadionuclideCode") in nuclide.codes:
            return nuclide
    return None


def half_life_s(tags: Tags) -> float:
    """Read the half-life, or else look it up by the radionuclide."""
    stated = positive(tags, "RadionuclideHalfLife")
    if stated:
        return stated
    nuclide = radionuclide(tags)
    if nuclide is None:
        raise unusable(tags, "RadionuclideHalfLife")
    return nuclide.half_life_s


def dose_bq(tags: Tags) -> float:
    """Read the injected activity. A number under 10,000 is in MBq."""
    if (number(tags, "NumberOfInjections") or 1) > 1:
        raise CaseError(f"{named('RadiopharmaceuticalInformationSequence')} holds several injections")
    dose = required_number(tags, "RadionuclideTotalDose")
    if dose < _BECQUERELS_FROM:
        return dose * 1e6
    return dose
