"""A case: one image with the masks that belong to it, described but not yet read."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from radharm.data.columns import DESCRIPTIVE
from radharm.errors import Problem
from radharm.io.dicom.header import Header, Tags
from radharm.io.dicom.mask_header import Image
from radharm.io.dicom.volume import Volume
from radharm.io.images.integrity import data_file
from radharm.options.imaging import ImagingOptions


class Place(NamedTuple):
    """Where an image belongs: its series and the labels of its stack, which are None if it is absent."""

    series_uid: str
    stack: tuple[str, ...] | None
    modality: str = ""


Places = Mapping[Image, tuple[Place, ...]]


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask of a case: an RTSTRUCT or SEG, or a label map with perhaps one `label` and `layer` chosen.

    `drawn_on` holds the volumes of another series, for a mask that is carried over from there.
    `name` is the name of the mask's ROI, if it has only one and a manifest names it.
    `places` says where the images belong that its contours or frames may name.
    `in_folder` is true for a file in a folder with one mask for each ROI.
    """

    source: Header | Path
    drawn_on: tuple[Volume, ...] = ()
    notes: tuple[str, ...] = ()
    label: int | None = None
    layer: int | None = None
    name: str | None = None
    places: Places = field(default_factory=dict, repr=False)
    in_folder: bool = False

    @property
    def state(self) -> tuple[str, ...]:
        """Its notes and, if it is for several series, how they differ from the ones that it names."""
        if not isinstance(self.source, Header):
            return self.notes
        series = {place.series_uid for places in self.places.values() for place in places}
        named = set(filter(None, self.source.references))
        return (*self.notes, *sorted(series ^ named if max(len(series), len(named)) > 1 else ()))

    @property
    def path(self) -> str:
        return str(self.source.location if isinstance(self.source, Header) else self.source)


@dataclass(frozen=True)
class Arrival:
    """How the images of a series compare with the images that its masks list.

    Attributes:
        listed: How many images the masks list; 0 also if none of the listed UIDs is in the series.
        absent: How many of those are missing.
        unlisted: How many images the series has besides.
    """

    listed: int = 0
    absent: int = 0
    unlisted: int = 0

    @property
    def all_listed_arrived(self) -> bool:
        return self.listed > 0 and not self.absent

    @property
    def complete(self) -> bool:
        """Whether the series has exactly the listed images. Some masks list only those they are drawn on."""
        return self.all_listed_arrived and not self.unlisted


@dataclass(frozen=True, eq=False)
class Case:
    """One image with its masks, which `open_case` reads.

    Attributes:
        source: Where the image is, for messages.
        identity: The first columns of each of its rows, such as `patient_id`.
        b_values: The b-values of the whole series.
        borrowed: The `acq_*` values that `parameters_from` takes from another sequence.
        columns: For image correctors, the columns of the scan as a whole, with those that a join gives.
    """

    source: str
    identity: Mapping[str, Any]
    image: Volume | Path
    masks: tuple[Mask, ...]
    options: ImagingOptions
    arrival: Arrival = Arrival()
    b_values: tuple[float, ...] = ()
    borrowed: Mapping[str, float | str | None] = field(default_factory=dict)
    columns: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tags(self) -> Tags:
        """The DICOM attributes of the first slice; none for an image file."""
        return self.image.tags if isinstance(self.image, Volume) else {}

    @property
    def headers(self) -> list[Header]:
        """The DICOM files that the result depends on."""
        headers = []
        if isinstance(self.image, Volume):
            headers += self.image.headers
        for mask in self.masks:
            for volume in mask.drawn_on:
                headers += volume.headers
        return headers + [mask.source for mask in self.masks if isinstance(mask.source, Header)]

    @property
    def files(self) -> list[str]:
        """Every file that the result depends on."""
        files = {header.location.path for header in self.headers}
        for source in (self.image, *(mask.source for mask in self.masks)):
            if isinstance(source, Path):
                files |= {str(source), str(data_file(source))}
        return sorted(files)

    @property
    def key(self) -> str:
        """A unique ID of the case. For DICOM it stays the same when files move or more arrive."""
        files = []
        for mask in self.masks:
            if isinstance(mask.source, Path):
                files.append((str(mask.source), mask.label, mask.layer))
        image = []
        if isinstance(self.image, Path):
            image = [str(self.image), *(mask.path for mask in self.masks)]
        identity = sorted(item for item in self.identity.items() if item[0] not in DESCRIPTIVE)
        return hashlib.sha256(repr((identity, image, files)).encode()).hexdigest()[:32]

    @property
    def state(self) -> str:
        """What the result depends on besides `files` and the config, such as a damaged neighbour."""
        slices = self.image.slices if isinstance(self.image, Volume) else ()
        reasons = [(index, one) for index, one in enumerate(slices) if isinstance(one, str)]
        return repr((reasons, self.b_values, self.borrowed, [mask.state for mask in self.masks]))

    def problem(self, reason: str, roi_name: str = "", failed: bool = True) -> Problem:
        patient_id, series_uid = (str(self.identity.get(name) or "") for name in ("patient_id", "series_uid"))
        return Problem(self.source, reason, patient_id, series_uid, roi_name, failed)
