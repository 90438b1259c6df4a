"""The config keys that say how images and masks are read."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from radharm.data.modality import ModalityName
from radharm.errors import nearest
from radharm.options.section import Names, Section

_NUMBERED_TAG = re.compile(r"\(?(?:0x)?([0-9A-F]{4})\s*[,|]?\s*(?:0x)?([0-9A-F]{4})\)?", re.IGNORECASE)
_TAG_WITH_CREATOR = re.compile(
    r'\(?([0-9A-F]{3}[13579BDF]),\s*"?([^"]+?)"?,\s*([0-9A-F]{2})\)?', re.IGNORECASE
)
_FIRST_PRIVATE_ELEMENT = 0x1000


def _checked_keyword(keyword: str) -> str:
    """A standard attribute's keyword, or a private tag as `0053,1040` or `0053,GEHC_CT_ADVAPP_001,40`."""
    from pydicom.datadict import dictionary_VR, keyword_dict, keyword_for_tag

    by_creator, numbered = _TAG_WITH_CREATOR.fullmatch(keyword), _NUMBERED_TAG.fullmatch(keyword)
    if by_creator:
        return f"{by_creator[1].upper()},{by_creator[2]},{by_creator[3].upper()}"
    if numbered:
        group, element = int(numbered[1], 16), int(numbered[2], 16)
        if group % 2 and element >= _FIRST_PRIVATE_ELEMENT:
            return f"{group:04X},{element:04X}"
        keyword = keyword_for_tag(group << 16 | element) or keyword
    if re.search(r"^\(?\d", keyword) and keyword not in keyword_dict:
        raise ValueError(
            f'{keyword!r} is not a DICOM tag. Write a private one in quotes, as "0053,1040" or, with its '
            'creator, as "0053,GEHC_CT_ADVAPP_001,40"'
        )
    if not keyword or keyword not in keyword_dict:
        raise ValueError(f"{keyword!r} is not a DICOM keyword. {nearest(keyword, keyword_dict)}")
    representation = dictionary_VR(keyword)
    if representation == "PN":
        raise ValueError(f"{keyword} holds a person's name, which radharm never reads")
    is_binary = any(vr.startswith("O") for vr in representation.split(" or "))
    if is_binary or representation in ("SQ", "UN", "AT", "NONE"):
        raise ValueError(f"{keyword} holds neither text nor numbers")
    return keyword


Keyword = Annotated[str, AfterValidator(_checked_keyword)]
SequenceName = Annotated[str, StringConstraints(pattern=r"^\w[\w+-]*$")]


class SequenceRule(Section):
    """How to recognise one MR sequence, CT phase or modality among a study's series."""

    match: dict[Keyword, Names] = Field(
        default_factory=dict,
        description="DICOM keywords, each with patterns. Its value must match one of them.",
    )
    b_value: Literal["highest", "lowest"] | float | None = Field(
        None, description="Which stack of a diffusion series to take."
    )
    parameters_from: str | None = Field(
        None, description="The sequence whose MR parameters this one reports, as an ADC map does its DWI's."
    )


class ImagingOptions(Section):
    """The top-level keys that imaging input reads."""

    tags: Annotated[Names, AfterValidator(lambda names: [_checked_keyword(name) for name in names])] = Field(
        default_factory=list,
        description="More DICOM keywords or private tags to report, each as a column `acq_<Keyword>`.",
    )
    sequences: Mapping[SequenceName, SequenceRule] = Field(
        default_factory=dict,
        description="Named sequences or phases. A mask drawn on one is carried to the others.",
    )
    wide: bool | Literal["patient"] = Field(
        False, description="One row per study or patient and ROI, with each sequence's columns prefixed."
    )
    roi_names: dict[Annotated[str, StringConstraints(min_length=1)], Names] = Field(
        default_factory=dict, description="New names for ROIs, each with patterns of the names it replaces."
    )
    modality: ModalityName | None = Field(
        None, description="The modality of NIfTI, NRRD and MHA images, which do not record one."
    )
    max_outside: float = Field(
        0.05, ge=0, le=1, description="The largest share of an ROI that may lie outside the image."
    )
    ignore_frame_of_reference: bool = Field(
        False, description="Apply an RTSTRUCT or SEG that states another frame of reference than its series."
    )
    trust_patient_ids: bool = Field(
        False, description="Take one PatientID for one person, even if the issuer, sex or birth date differs."
    )
    seg_threshold: float = Field(
        0.5, gt=0, le=1, description="The fraction from which a voxel of a FRACTIONAL SEG is inside."
    )

    @field_validator("wide", mode="wrap")
    @classmethod
    def _name_the_choices(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"write true, false or patient, not {value!r}") from None

    @model_validator(mode="after")
    def _check_sequence_names(self) -> Self:
        for name, rule in self.sequences.items():
            if rule.parameters_from is not None and rule.parameters_from not in self.sequences:
                raise ValueError(
                    f"sequence {name} takes its parameters from {rule.parameters_from!r}, which is not "
                    f"a sequence. {nearest(rule.parameters_from, self.sequences)}"
                )
        return self

    def header_keywords(self) -> Sequence[str]:
        """The DICOM keywords that `tags` and `sequences` need from each file, beyond the usual ones."""
        keywords = list(self.tags)
        for rule in self.sequences.values():
            keywords.extend(rule.match)
        return keywords

    def imaging_values(self) -> dict[str, Any]:
        """The values of this class's keys alone, also of a whole config."""
        return {name: getattr(self, name) for name in ImagingOptions.model_fields}
