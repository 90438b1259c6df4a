"""The patient's weight, and the other measures of body size by which an SUV may be normalised."""

from radharm.errors import CaseError
from radharm.imaging.dicom.header import Tags, text
from radharm.imaging.dicom.pet.required import named, required_number, unusable

_GRAMS_FROM = 1000
_HEAVIEST_KG = 400
_HEIGHTS_CM = (30, 260)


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
