"""What tells two people with one PatientID apart. It is compared in memory, and no birth date is stored."""

from datetime import date
from functools import lru_cache
from typing import NamedTuple, Self

TRAIT_KEYWORDS = ("IssuerOfPatientID", "PatientSex", "PatientBirthDate")
# Anonymisers and forms write this day, or an earlier one, for an unknown birth date.
_LATEST_PLACEHOLDER = date(1901, 1, 1)


class Traits(NamedTuple):
    """The issuer of a patient's ID, their sex and their birth date. Each is empty if unknown."""

    issuer: str = ""
    sex: str = ""
    born: str = ""

    def __repr__(self) -> str:
        return "Traits(...)"

    def contradicts(self, other: Self) -> bool:
        return any(own and others and own != others for own, others in zip(self, other, strict=True))

    def in_common(self, other: Self) -> int:
        return sum(bool(own) and own == others for own, others in zip(self, other, strict=True))

    def completed_by(self, other: Self) -> Self:
        return type(self)(*(own or others for own, others in zip(self, other, strict=True)))


def parse_date(written: str) -> date | None:
    """Read a DICOM date; None unless it is valid. Old files write 2020.01.31."""
    try:
        return date.fromisoformat(written.replace(".", ""))
    except ValueError:
        return None


@lru_cache(maxsize=256)
def traits_from(issuer: str, sex: str, born: str) -> Traits:
    """Make traits of the values of `TRAIT_KEYWORDS`, without those that only stand for unknown."""
    day = parse_date(born) or _LATEST_PLACEHOLDER
    sex = sex.upper() if sex.upper() in ("F", "M") else ""
    return Traits(issuer.upper(), sex, day.isoformat() if day > _LATEST_PLACEHOLDER else "")
