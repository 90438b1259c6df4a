"""What is typed at the console and needed for an SUV: the body's size, and the injected tracer."""

import re
from typing import NamedTuple

from pydicom.datadict import keyword_dict

from radharm.errors import CaseError
from radharm.io.dicom.header import Tags, number, positive, text

_GRAMS_FROM = 1000
_HEAVIEST_KG = 400
_HEIGHTS_CM = (30, 260)

_BECQUERELS_FROM = 1e4


def named(keyword: str) -> str:
    """Spell an attribute for a message, as in "PatientWeight (0010,1030)"."""
    group, element = divmod(keyword_dict[keyword], 0x10000)
    return f"{keyword} ({group:04X},{element:04X})"


def unusable(tags: Tags, keyword: str) -> CaseError:
    """Make the error for an attribute that is missing, or whose value cannot be used."""
    value = text(tags, keyword)
    if value:
        return CaseError(f"{named(keyword)} is {value!r:.40}, which cannot be used")
    return CaseError(f"{named(keyword)} is missing")


def required_number(tags: Tags, keyword: str) -> float:
    """Return an attribute's number, which must be above 0."""
    value = positive(tags, keyword)
    if value is None:
        raise unusable(tags, keyword)
    return value


def typed_weight_kg(tags: Tags) -> float:
    """Read the patient's weight, plausible or not. A number of 1000 or more was typed in grams."""
    weight = required_number(tags, "PatientWeight")
    return weight / 1000 if weight >= _GRAMS_FROM else weight


def weight_kg(tags: Tags) -> float:
    """Read the patient's weight, and refuse one that nobody has."""
    weight = typed_weight_kg(tags)
    if weight > _HEAVIEST_KG:
        raise CaseError(f"{named('PatientWeight')} of {weight:g} kg is implausible")
    return weight


def height_cm(tags: Tags) -> float:
    """Read the patient's height, whether it was typed in metres or in centimetres."""
    height = required_number(tags, "PatientSize")
    for centimetres in (height * 100, height):
        if _HEIGHTS_CM[0] <= centimetres <= _HEIGHTS_CM[1]:
            return centimetres
    raise CaseError(f"{named('PatientSize')} of {height:g} m is implausible")


def surface_cm2(tags: Tags) -> float:
    """Compute the body surface area by Du Bois' formula."""
    return 0.007184 * height_cm(tags) ** 0.725 * weight_kg(tags) ** 0.425 * 1e4


def lean_mass_kg(tags: Tags, suv_type: str) -> float:
    """Compute the lean or ideal body mass that an SUVType names. Sex `O` takes the mean of both sexes."""
    male, female = _male_and_female_mass(suv_type, weight_kg(tags), height_cm(tags))
    mass = {"M": male, "F": female, "O": (male + female) / 2}.get(text(tags, "PatientSex").upper())
    if mass is None:
        raise unusable(tags, "PatientSex")
    if mass <= 0:
        raise CaseError(f"{named('PatientWeight')} and {named('PatientSize')} give no positive {suv_type}")
    return mass


def _male_and_female_mass(suv_type: str, weight: float, height: float) -> tuple[float, float]:
    squared_ratio = (weight / height) ** 2
    if suv_type == "LBM":
        return 1.10 * weight - 120 * squared_ratio, 1.07 * weight - 148 * squared_ratio
    if suv_type == "LBMJAMES128":
        return 1.10 * weight - 128 * squared_ratio, 1.07 * weight - 148 * squared_ratio
    if suv_type == "LBMJANMA":
        body_mass_index = weight / (height / 100) ** 2
        return 9270 * weight / (6680 + 216 * body_mass_index), 9270 * weight / (8780 + 244 * body_mass_index)
    if suv_type == "IBW":
        return 48.0 + 1.06 * (height - 152), 45.5 + 0.91 * (height - 152)
    raise CaseError(f"{named('SUVType')} is {suv_type!r:.40}, which does not go with values in g/ml")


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
