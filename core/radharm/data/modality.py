"""The modalities that radharm reads, with one record for all that differs between them.

To add a modality, add its name and its record here, and the function that reads its `acq_*` columns to
`radharm.io.dicom.parameters.acquisition`. Each new column gets a line in `radharm.data.parameters`.
"""

from dataclasses import dataclass
from typing import Literal

ModalityName = Literal["CT", "MR", "PT"]


@dataclass(frozen=True, kw_only=True)
class Modality:
    """What radharm needs to know about one modality.

    Args:
        name: The value of DICOM's Modality attribute.
        other_names: What else people call it in a manifest, in capitals.
        storage_classes: The SOP class UIDs of its images.
        default_preset: The extraction preset that is used when no parameters are given.
        procedure_code: The value, scheme and meaning of "Procedure reported" in a structured report.
        display_windows: The darkest and brightest value of each usual window, in order of preference.
        in_hounsfield_units: Whether its values are expected to be HU.
        in_suv: Whether its values are body-weight standardized uptake values (SUV).
        interleaves_slices: Whether a scanner may acquire a volume's odd and even slices in two passes.
        has_sequences: Whether its studies are expected to hold the config's named `sequences`.

    Example:
        >>> find_modality("CT").in_hounsfield_units
        True
    """

    name: ModalityName
    other_names: tuple[str, ...] = ()
    storage_classes: tuple[str, ...]
    default_preset: str
    procedure_code: tuple[str, str, str]
    display_windows: tuple[tuple[float, float], ...] = ()
    in_hounsfield_units: bool = False
    in_suv: bool = False
    interleaves_slices: bool = False
    has_sequences: bool = False

    @property
    def route_name(self) -> str:
        """The name of the node's default route for this modality."""
        return self.name.lower()


CT = Modality(
    name="CT",
    storage_classes=(
        "1.2.840.10008.5.1.4.1.1.2",
        "1.2.840.10008.5.1.4.1.1.2.1",  # enhanced
        "1.2.840.10008.5.1.4.1.1.2.2",  # legacy converted enhanced
    ),
    default_preset="ct-25hu",
    procedure_code=("25045-6", "LN", "CT unspecified body region"),
    display_windows=((-160, 240), (-1100, 300)),  # soft tissue, lung
    in_hounsfield_units=True,
)
MR = Modality(
    name="MR",
    other_names=("MRI",),
    storage_classes=(
        "1.2.840.10008.5.1.4.1.1.4",
        "1.2.840.10008.5.1.4.1.1.4.1",  # enhanced
        "1.2.840.10008.5.1.4.1.1.4.4",  # legacy converted enhanced
    ),
    default_preset="mr-normalized",
    procedure_code=("25056-3", "LN", "MRI unspecified body region"),
    interleaves_slices=True,
    has_sequences=True,
)
PT = Modality(
    name="PT",
    other_names=("PET",),
    storage_classes=(
        "1.2.840.10008.5.1.4.1.1.128",
        "1.2.840.10008.5.1.4.1.1.130",  # enhanced
        "1.2.840.10008.5.1.4.1.1.128.1",  # legacy converted enhanced
    ),
    default_preset="pet-0.25suv",
    procedure_code=("44136-0", "LN", "PET unspecified body region"),
    display_windows=((0, 5), (0, 10), (0, 20)),
    in_suv=True,
)

MODALITIES: dict[str, Modality] = {modality.name: modality for modality in (CT, MR, PT)}


def find_modality(name: str | None) -> Modality | None:
    """The modality with this name or other name, in any letter case; None if radharm does not read it."""
    wanted = (name or "").upper()
    for modality in MODALITIES.values():
        if wanted == modality.name or wanted in modality.other_names:
            return modality
    return None
