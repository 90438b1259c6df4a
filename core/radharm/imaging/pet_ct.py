"""Carrying the masks that were drawn on the CT of a PET/CT to its PET."""

from collections.abc import Sequence

from radharm.imaging.dicom.header import is_pet
from radharm.imaging.sequences import StudyVolume, masks_for
from radharm.modality import CT


def with_ct_masks_on_pet(study: Sequence[StudyVolume]) -> list[StudyVolume]:
    """Give each PET series without a mask of its own those of the CT in its study and frame of reference."""
    drawn_on = {one.series for one in study if one.masks}
    volumes = []
    for one in study:
        if is_pet(one.volume.tags) and one.series not in drawn_on:
            one = one._replace(masks=masks_for(one, _drawn_cts(study, one.series.first.study_uid)))
        volumes.append(one)
    return volumes


def _drawn_cts(volumes: Sequence[StudyVolume], study_uid: str) -> list[StudyVolume]:
    drawn = []
    for one in volumes:
        if one.masks and (one.series.first.modality, one.series.first.study_uid) == (CT.name, study_uid):
            drawn.append(one)
    return drawn
