"""What radharm keeps of a DICOM file: enough to pair it, to place it and to find its pixels again."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

from radharm.data.columns import matching
from radharm.data.modality import PT
from radharm.errors import CaseError
from radharm.io.dicom.traits import Traits, parse_date
from radharm.io.storage import Location

Value = str | float | tuple[float, ...]
Tags = Mapping[str, Value]
Kind = Literal["image", "rtstruct", "seg", "other", "unknown"]

FORMAT = 1

_GE = re.compile(r"GE\b|GEMS|GENERAL ELECTRIC", re.IGNORECASE)


def number(tags: Tags, keyword: str) -> float | None:
    value = tags.get(keyword)
    return value if isinstance(value, float) else None


def positive(tags: Tags, keyword: str) -> float | None:
    """Return a number above 0, or None. Scanners and anonymisers write 0 for an unknown parameter."""
    value = number(tags, keyword)
    return value if value and value > 0 else None


def numbers(tags: Tags, keyword: str) -> tuple[float, ...]:
    value = tags.get(keyword)
    return value if isinstance(value, tuple) else ()


def as_text(value: Value) -> str:
    """A value as DICOM writes it, with a backslash between several."""
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return "\\".join(f"{part:.10g}" for part in value)
    return f"{value:.10g}"


def text(tags: Tags, keyword: str) -> str:
    return as_text(tags.get(keyword, ""))


def distinct_tags(all_tags: Iterable[Tags]) -> list[Tags]:
    """Drop repeats quickly: slices with equal attributes usually share one mapping object."""
    return list({id(tags): tags for tags in all_tags}.values())


def is_pet(tags: Tags) -> bool:
    return tags.get("Modality") == PT.name


def is_ge(tags: Tags) -> bool:
    return bool(_GE.match(text(tags, "Manufacturer")))


def is_made_by(tags: Tags, *vendors: str) -> bool:
    """Whether the manufacturer's name holds one of these, which are in capitals."""
    manufacturer = text(tags, "Manufacturer").upper()
    return any(vendor in manufacturer for vendor in vendors)


def matches(tags: Tags, rules: Mapping[str, Sequence[str]]) -> bool:
    """Whether each keyword's value, or one of its several values, fits one of the keyword's patterns."""
    for keyword, patterns in rules.items():
        value = text(tags, keyword)
        wanted = list(patterns)
        if isinstance(tags.get(keyword), float | tuple):
            wanted += [pattern.rstrip("0").rstrip(".") for pattern in patterns if "." in pattern]
        if not matching([value, *value.split("\\")], wanted):
            return False
    return True


class Frame(NamedTuple):
    """One plane of pixels. In `tags`, its per-frame attributes override the shared and top-level ones."""

    position: tuple[float, ...]
    tags: Tags


@dataclass(frozen=True, slots=True)
class Header:
    """What is known about one DICOM file without reading its pixels or contours.

    The node stores headers as JSON under these field names, so renaming a field needs a migration.

    Attributes:
        kind: `image` is a slice or volume of a modality that radharm reads, with a position in the patient.
        syntax: The transfer syntax UID.
        offset: Where the pixel data or the contours start.
        rois: The number and name of each ROI of a mask.
        references: The instance UIDs that a mask lists, by series UID ("" if it names no series).
        remark: Why a file of kind `other` is not read.
        damage: What is wrong with the file; empty if nothing is.
        traits: What tells its patient from another with the same PatientID. It is never stored.
        person_id: The ID that its patient has been given, where several people may share the PatientID.
    """

    location: Location
    kind: Kind
    size: int = 0
    instance_uid: str = ""
    instance_number: float = 0
    tags: Tags = field(default_factory=dict)
    frames: tuple[Frame, ...] = ()
    syntax: str = ""
    implicit_vr: bool = False
    offset: int = 0
    pixel_keyword: str = ""
    rois: tuple[tuple[int, str], ...] = ()
    references: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    remark: str = ""
    damage: str = ""
    acquisition_time: str = ""
    traits: Traits = field(default_factory=Traits, compare=False)
    person_id: str = ""

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        # Every header goes to and from a worker, and a frozen dataclass' own way is several times slower.
        return type(self), _header_values(self)

    @property
    def written_id(self) -> str:
        return text(self.tags, "PatientID")

    @property
    def patient_id(self) -> str:
        return self.person_id or self.written_id

    @property
    def study_uid(self) -> str:
        return text(self.tags, "StudyInstanceUID")

    @property
    def series_uid(self) -> str:
        return text(self.tags, "SeriesInstanceUID")

    @property
    def study_date(self) -> str:
        """The date as 2020-01-31; empty if the file has no valid one."""
        day = parse_date(text(self.tags, "StudyDate"))
        return day.isoformat() if day else ""

    @property
    def series_description(self) -> str:
        return text(self.tags, "SeriesDescription")

    @property
    def modality(self) -> str:
        return text(self.tags, "Modality")

    @property
    def frame_of_reference(self) -> str:
        return text(self.tags, "FrameOfReferenceUID")

    @property
    def tells_of_person(self) -> bool:
        """Whether it may add to what is known of a person: a sound image, or a sound mask with traits."""
        return not self.damage and (self.kind == "image" or (self.is_mask and any(self.traits)))

    @property
    def is_mask(self) -> bool:
        return self.kind in ("rtstruct", "seg")

    def to_json(self) -> str:
        state = {part.name: getattr(self, part.name) for part in fields(self) if part.name != "traits"}
        state["frames"] = [
            (frame.position, dict(frame.tags.items() - self.tags.items())) for frame in self.frames
        ]
        return json.dumps({"format": FORMAT, **state}, separators=(",", ":"), sort_keys=True)

    @classmethod
    def from_json(cls, stored: str) -> Self:
        state = _with_tuples(json.loads(stored))
        if state.pop("format") != FORMAT:
            raise CaseError("the stored header was written by another version of radharm")
        tags = state["tags"]
        state["location"] = Location(*state["location"])
        frames = []
        for position, differing_tags in state["frames"]:
            # Frames without tags of their own share one mapping, to save memory.
            frames.append(Frame(position, tags | differing_tags if differing_tags else tags))
        state["frames"] = tuple(frames)
        return cls(**state)


_header_values = attrgetter(*[part.name for part in fields(Header)])


class Slice(NamedTuple):
    """One frame of one file."""

    header: Header
    frame: int

    @property
    def tags(self) -> Tags:
        return self.header.frames[self.frame].tags

    @property
    def position(self) -> tuple[float, ...]:
        return self.header.frames[self.frame].position


def _with_tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_with_tuples, value))
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return value


class DamagedFileError(CaseError):
    """A DICOM file is truncated or corrupted.

    `header` holds what could be read. Give it to `assemble`, which then knows that a slice is damaged.
    """

    def __init__(self, message: str, header: Header | None = None) -> None:
        super().__init__(message)
        self.header = header
