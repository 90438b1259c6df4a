"""Opening any kind of mask, and naming a case's ROIs so that their rows can be told apart."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from radharm.data.columns import matching
from radharm.data.modality import CT
from radharm.errors import CaseError
from radharm.io.case import Case, Mask
from radharm.io.dicom.header import Header, is_pet, text
from radharm.io.images.reading import ImageFile, stem
from radharm.io.masks.labels import LabelMap, OrganMask, whole_labels
from radharm.io.masks.region import MaskFile, NoVolumeError
from radharm.io.masks.rtstruct import StructureSet
from radharm.io.masks.seg import Segmentation


class RoiEntry(NamedTuple):
    """One ROI of a case. `name` is the file's, after `roi_names`, and `row_name` is unique in the case."""

    mask: Mask
    file: MaskFile
    number: int
    name: str
    row_name: str
    aliases: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """All names by which a pattern can choose it."""
        return [self.name, self.row_name, *self.aliases]


def _open_dicom(header: Header, threshold: float) -> MaskFile:
    return StructureSet(header) if header.kind == "rtstruct" else Segmentation(header, threshold)


def fingerprint(header: Header) -> str:
    """Hash a mask's names and shapes, so that copies in different encodings are recognised."""
    digest = hashlib.sha256(repr(header.rois).encode())
    try:
        file = _open_dicom(header, 0.5)
        for number, _ in file.rois:
            try:
                digest.update(file.shape(number).content())
            except NoVolumeError:
                continue
    except CaseError:
        return str(header.location)
    return digest.hexdigest()


def list_rois(case: Case, label: int | None = None) -> tuple[list[RoiEntry], list[str]]:
    """A case's ROIs under unique names, and why some masks cannot be read.

    Only `label` is taken from a label map, unless its manifest row names another.
    """
    entries, errors = [], []
    # A case may have a file for each ROI, so only the label map in use stays in memory.
    read_labels = lru_cache(maxsize=1)(whole_labels)
    for mask in case.masks:
        try:
            file = _open_mask(mask, label, case.options.seg_threshold, read_labels)
        except CaseError as error:
            errors.append(str(error))
            continue
        if not file.rois:
            errors.append(f"{mask.path}: the mask holds no ROI")
        entries += _entries_of(mask, file, case.options.roi_names)
    nearest: dict[str, int] = {}
    for entry in sorted(entries, key=lambda entry: _distance(entry.mask, case)):
        nearest.setdefault(entry.name.casefold(), _distance(entry.mask, case))
    kept = [entry for entry in entries if _distance(entry.mask, case) == nearest[entry.name.casefold()]]
    return _uniquely_named(kept, case.masks), errors


def _distance(mask: Mask, case: Case) -> int:
    """Of ROIs with one name, those drawn on the series itself count, and else for a PET those of a CT."""
    if not mask.drawn_on:
        return 0
    return 1 if is_pet(case.tags) and text(mask.drawn_on[0].tags, "Modality") == CT.name else 2


def _uniquely_named(entries: Sequence[RoiEntry], masks: Sequence[Mask]) -> list[RoiEntry]:
    """Add its number to a name that a file repeats, and the mask's title to one that several masks have."""
    uses = Counter((entry.mask, entry.name.casefold()) for entry in entries)
    names = [
        f"{entry.name} #{entry.number}" if uses[entry.mask, entry.name.casefold()] > 1 else entry.name
        for entry in entries
    ]
    repeated, titles = _repeated(names), _titles(masks)
    return [
        entry._replace(row_name=f"{name} [{titles[entry.mask]}]" if name.casefold() in repeated else name)
        for entry, name in zip(entries, names, strict=True)
    ]


def names_without(entries: Sequence[RoiEntry], faulty: Collection[str]) -> dict[str, str]:
    """Map the other ROIs' row names to those that they would have if the faulty ones were absent."""
    sound = [entry for entry in entries if entry.row_name not in faulty]
    lost = {entry.name.casefold() for entry in entries if entry.row_name in faulty}
    anew = _uniquely_named(sound, list(dict.fromkeys(entry.mask for entry in sound)))
    pairs = zip(sound, anew, strict=True)
    return {old.row_name: new.row_name for old, new in pairs if old.name.casefold() in lost}


def _open_mask(
    mask: Mask, label: int | None, threshold: float, read_labels: Callable[[ImageFile], np.ndarray]
) -> MaskFile:
    if isinstance(mask.source, Header):
        return _open_dicom(mask.source, threshold)
    if mask.in_folder:
        return OrganMask(mask.source, read_labels)
    if mask.label is not None:
        label = mask.label
    return LabelMap(mask.source, read_labels, label, mask.layer)


def _entries_of(mask: Mask, file: MaskFile, roi_names: Mapping[str, Sequence[str]]) -> list[RoiEntry]:
    """List one file's ROIs, whose names may repeat."""
    names = [name or f"ROI {number}" for number, name in file.rois]
    if mask.name and len(names) == 1:
        names = [mask.name]
    aliases = file.aliases if isinstance(file, LabelMap) else {}
    others = [(aliases[number],) if number in aliases else () for number, _ in file.rois]
    names = [renamed(name, roi_names, other) for name, other in zip(names, others, strict=True)]
    return [
        RoiEntry(mask, file, number, name, name, other)
        for (number, _), name, other in zip(file.rois, names, others, strict=True)
    ]


def roi_patterns(patterns: Sequence[str]) -> list[str]:
    """Let a plain number also stand for that label of a label map."""
    return [*patterns, *(f"label_{pattern}" for pattern in patterns if pattern.isdecimal())]


def renamed(name: str, roi_names: Mapping[str, Sequence[str]], aliases: Sequence[str] = ()) -> str:
    """Give the first new name that has a pattern for this ROI, or that it has already in another case."""
    for new_name, patterns in roi_names.items():
        if name.casefold() == new_name.casefold() or matching([name, *aliases], roi_patterns(patterns)):
            return new_name
    return name


def _repeated(names: Sequence[str]) -> set[str]:
    return {name for name, count in Counter(name.casefold() for name in names).items() if count > 1}


def _titles(masks: Sequence[Mask]) -> dict[Mask, str]:
    """Give each mask the first of its descriptions that no other mask has, or else its number."""
    titles = {mask: f"mask {count}" for count, mask in enumerate(masks, start=1)}
    uses: Counter[str] = Counter()
    for mask in masks:
        uses.update(set(map(str.casefold, [*_descriptions(mask), titles[mask]])))
    for mask in masks:
        for description in _descriptions(mask):
            if description and uses[description.casefold()] == 1:
                titles[mask] = description
                break
    return titles


def _descriptions(mask: Mask) -> list[str]:
    if isinstance(mask.source, Path):
        return [stem(mask.source)]
    header = mask.source
    return [text(header.tags, "StructureSetLabel"), header.series_description, header.instance_uid]
