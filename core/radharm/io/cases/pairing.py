"""Finding the series that a mask was drawn on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from radharm.errors import CaseError, InputError
from radharm.io.case import Mask
from radharm.io.cases.people import TRUST_IDS
from radharm.io.dicom.header import Header
from radharm.io.dicom.volume import Volume
from radharm.io.images.reading import ImageFile
from radharm.io.masks.references import BY_FRAME
from radharm.io.masks.region import shares_voxels
from radharm.io.series import Series


class NoImageError(CaseError):
    """The image that a mask belongs to is not there, or not yet."""


class Pairing:
    """Finds a mask's series: by series UID, else by instance UIDs, else by frame of reference.

    Args:
        all_series: The series to choose from.
        by_frame: Whether to take the last step. Turn it off while more series may still arrive: the only
            one in a frame of reference so far may not be the reconstruction that the mask was drawn on.
    """

    def __init__(self, all_series: Iterable[Series], by_frame: bool = True) -> None:
        self._by_frame = by_frame
        self._by_series: dict[str, list[Series]] = defaultdict(list)
        self._by_instance: dict[str, list[Series]] = defaultdict(list)
        self._by_space: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
        for series in all_series:
            self._by_series[series.first.series_uid].append(series)
            for instance_uid in series.instance_uids:
                self._by_instance[instance_uid].append(series)
            if series.volumes and series.first.frame_of_reference:
                self._by_space[_space_of(series.first)].append(series)

    def link(self, header: Header) -> list[tuple[Series, Mask]]:
        """Return each series that a mask belongs to. Raises `NoImageError` if there is none."""
        named = self._named_series(header)
        listed = set(chain.from_iterable(header.references.values()))
        elsewhere = listed.difference(*(series.instance_uids for series in named))
        # Images of a further series count too, unless none is of a named one: then the list is out of date.
        if not named or elsewhere != listed:
            named = list(dict.fromkeys([*named, *self._series_with_images(sorted(elsewhere))]))
        if named:
            return [(series, Mask(header)) for series in _of_the_patient(header, named)]
        return [(self._by_frame_of_reference(header), Mask(header, notes=(BY_FRAME,)))]

    def _named_series(self, header: Header) -> list[Series]:
        named = []
        for series_uid in header.references:
            if series_uid:
                named += self._by_series.get(series_uid, [])
        return named

    def _series_with_images(self, instance_uids: Iterable[str]) -> list[Series]:
        return [series for uid in instance_uids for series in self._by_instance.get(uid, [])]

    def _by_frame_of_reference(self, header: Header) -> Series:
        candidates = self._by_space.get(_space_of(header), [])
        wanted = ", ".join(filter(None, header.references))
        wanted = wanted or f"in frame of reference {header.frame_of_reference}"
        if not candidates:
            raise NoImageError(
                f"the image series of this mask ({wanted}) was not found for its patient, nor any other in "
                "its study and frame of reference. It has not come yet, or was anonymised apart from the mask"
            )
        if not self._by_frame:
            raise NoImageError(
                f"the image series of this mask ({wanted}) has not come. Another shares its frame of "
                "reference: if masks lose their references on the way here, set "
                "`node.pair_by_frame_of_reference`"
            )
        if len(candidates) > 1:
            raise NoImageError(
                "the mask names no image that is present, and several series share its frame of reference: "
                f"{'; '.join(series.source for series in candidates[:6])}. Give one, with the mask as --mask"
            )
        return candidates[0]


def _space_of(header: Header) -> tuple[str, str, str]:
    """A frame of reference may be used again in a later study, when the patient lies differently."""
    return header.patient_id, header.study_uid, header.frame_of_reference


def _of_the_patient(mask: Header, named: Sequence[Series]) -> list[Series]:
    """Narrow the series that a mask names to its patient, then to its frame of reference and its study."""
    candidates = [series for series in named if series.first.patient_id == mask.patient_id]
    if not candidates and len(named) == 1 and not (mask.patient_id and named[0].first.patient_id):
        candidates = list(named)
    with_same_id = [series for series in named if series.first.written_id == mask.written_id]
    if not candidates and with_same_id:
        # A mask that does not tell which of several people it is for follows its references.
        if mask.person_id or len({series.first.patient_id for series in with_same_id}) > 1:
            raise CaseError(
                "the series that the mask names has the mask's PatientID, but another issuer, sex or birth "
                f"date. {TRUST_IDS}"
            )
        candidates = with_same_id
    if not candidates:
        raise CaseError("the series that the mask names has another PatientID than the mask")
    # A mask may also name series that were only looked at, in other frames of reference.
    in_frame = [series for series in candidates if series.first.frame_of_reference == mask.frame_of_reference]
    if in_frame:
        candidates = in_frame
    elif len(candidates) > 1:
        raise CaseError("the mask names several series, and shares a frame of reference with none of them")
    in_study = [series for series in candidates if series.first.study_uid == mask.study_uid]
    return in_study or candidates


def link_label_map(path: Path, all_series: Sequence[Series]) -> list[Series]:
    """The series that a NIfTI, NRRD or MHA mask is for: the only one, or those that have its voxels."""
    usable = [series for series in all_series if series.volumes]
    patients = sorted({series.first.patient_id for series in usable})
    if len(patients) > 1:
        raise InputError(
            f"{path} is one mask, but the input holds {len(patients)} patients. "
            "Give one patient, or a manifest with a mask for each image."
        )
    if len(usable) <= 1:
        return usable
    try:
        grid = ImageFile.open(path).grid
    except CaseError as error:
        raise InputError(str(error)) from error
    fitting = []
    for series in usable:
        if any(shares_voxels(grid, volume.grid) for volume in series.volumes):
            fitting.append(series)
    if not fitting:
        raise InputError(
            f"{path} lies on the grid of none of the input's {len(usable)} series, so it is not clear which "
            "one it is for. Give that series' folder alone."
        )
    return fitting


def volumes_for(mask: Mask, series: Series) -> list[Volume]:
    """Return the series' volumes in the plane of the images that the mask lists, or in its main plane."""
    listed: set[str] = set()
    if isinstance(mask.source, Header):
        listed.update(*mask.source.references.values())
    axes = series.volumes[0].stack.axes
    for volume in series.volumes:
        if any(header.instance_uid in listed for header in volume.headers):
            axes = volume.stack.axes
            break
    return [volume for volume in series.volumes if volume.stack.axes is axes]
