"""Weight, dose and times are typed by hand. The impossible is refused, and the unusual gets a note."""

from contextlib import suppress

from radharm.errors import CaseError
from radharm.io.dicom.header import Tags
from radharm.io.dicom.pet.entries import dose_bq, half_life_s, height_cm, named, radionuclide, typed_weight_kg
from radharm.io.dicom.pet.timing import injection_notes, uptake_time_s, vendor_time_note

_POSSIBLE_MBQ_PER_KG = (0.02, 100)
_USUAL_MBQ_PER_KG = (0.5, 15)
_USUAL_KG = (20, 200)
_USUAL_BODY_MASS_INDEX = (11, 50)
# Mice and rats get far more for their weight than people do.
_RODENT_KG, _RODENT_MBQ = 0.9, 80
_SHORTEST_USUAL_UPTAKE_S = 300
# Delayed imaging ends about here. The limits in half-lives are for C-11 and Rb-82, and for Zr-89.
_LONGEST_USUAL_UPTAKE_S = 4.5 * 3600
# Tracers with a shorter half-life are imaged from the injection on.
_SHORT_HALF_LIFE_S = 1800


def check_dose_for_weight(dose: float, weight: float) -> None:
    """Refuse a dose in Bq and a weight in kg of which one must be in another unit, or a placeholder."""
    megabecquerels = dose / 1e6
    lowest, highest = _POSSIBLE_MBQ_PER_KG
    is_rodent = weight <= _RODENT_KG and megabecquerels <= _RODENT_MBQ
    if megabecquerels / weight < lowest or (megabecquerels / weight > highest and not is_rodent):
        raise CaseError(
            f"{named('RadionuclideTotalDose')} of {megabecquerels:.4g} MBq is implausible for a "
            f"{named('PatientWeight')} of {weight:.4g} kg"
        )


def unusual_values(tags: Tags) -> list[str]:
    """Name what a reader should check. This holds too where the scanner has computed the SUV itself."""
    notes = injection_notes(tags)
    for check in (_weight_note, _build_note, _dose_note, _half_life_note, _uptake_note, vendor_time_note):
        with suppress(CaseError):  # Where the SUV needs the attribute, the slice is refused instead.
            notes.append(check(tags))
    return [note for note in notes if note]


def _weight_note(tags: Tags) -> str:
    weight = typed_weight_kg(tags)
    if _USUAL_KG[0] <= weight <= _USUAL_KG[1]:
        return ""
    return f"unusual PatientWeight of {weight:.4g} kg"


def _build_note(tags: Tags) -> str:
    weight, height = typed_weight_kg(tags), height_cm(tags) / 100
    if _USUAL_BODY_MASS_INDEX[0] <= weight / height**2 <= _USUAL_BODY_MASS_INDEX[1]:
        return ""
    return f"PatientWeight of {weight:.4g} kg is unusual for a PatientSize of {height:.3g} m"


def _dose_note(tags: Tags) -> str:
    megabecquerels, weight = dose_bq(tags) / 1e6, typed_weight_kg(tags)
    if _USUAL_MBQ_PER_KG[0] <= megabecquerels / weight <= _USUAL_MBQ_PER_KG[1]:
        return ""
    return f"unusual RadionuclideTotalDose of {megabecquerels:.4g} MBq for {weight:.4g} kg"


def _half_life_note(tags: Tags) -> str:
    nuclide, half_life = radionuclide(tags), half_life_s(tags)
    if nuclide is None or abs(half_life / nuclide.half_life_s - 1) < 0.05:
        return ""
    return f"RadionuclideHalfLife of {half_life:g} s is not that of {nuclide.name}"


def _uptake_note(tags: Tags) -> str:
    uptake, half_life = uptake_time_s(tags), half_life_s(tags)
    shortest = -60 if half_life < _SHORT_HALF_LIFE_S else _SHORTEST_USUAL_UPTAKE_S
    if uptake < shortest:
        return "unusually short uptake time: check RadiopharmaceuticalStartTime"
    if uptake > min(5 * half_life, max(2.5 * half_life, _LONGEST_USUAL_UPTAKE_S)):
        return "unusually long uptake time: check RadiopharmaceuticalStartTime"
    return ""
