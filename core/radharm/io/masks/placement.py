"""Masks whose header puts them somewhere other than where they were drawn."""

import itertools
from dataclasses import replace

import numpy as np

from radharm.data.scan import Grid
from radharm.errors import CaseError
from radharm.io.dicom.header import Header, text
from radharm.io.dicom.volume import Volume
from radharm.io.grids import index_map, is_sheared, same_box
from radharm.io.images.reading import ImageFile
from radharm.io.masks.labels import LabelShape
from radharm.io.masks.region import Shape, lie_on_slices, moved, shares_voxels
from radharm.io.masks.rtstruct import is_by_rt_utils

_OTHER_FRAME = "the mask states another frame of reference"


def place_label_map(shape: LabelShape, mask: ImageFile, image: Volume | ImageFile) -> LabelShape:
    """Put an ROI of a label map where it was drawn, or raise CaseError if the headers do not tell.

    A NIfTI header can be read in several ways, and the program that wrote the mask took one of them. If the
    mask has the image's voxels by any reading of the two headers, it was drawn on those voxels.
    """
    image_grids = (image.grid,) if isinstance(image, Volume) else image.grids
    readings = list(itertools.product(image_grids, mask.grids))
    if mask.is_2d and image.grid.shape[0] == 1:
        readings += [(own, _on_slice_of(own, flat)) for own, flat in readings if not flat.origin[2]]
    both_have_position = mask.has_position and (isinstance(image, Volume) or image.has_position)
    same_space, cropped = [], []
    for image_grid, mask_grid in readings:
        # A made-up position may fill the right space by chance, but mirrored.
        trust_direction = both_have_position or np.allclose(mask_grid.axes, image_grid.axes, atol=1e-3)
        if trust_direction and same_box(mask_grid, image_grid):
            same_space.append((image_grid, mask_grid))
        if shares_voxels(mask_grid, image_grid):
            cropped.append((image_grid, mask_grid))
    if not same_space:
        _check_position_is_kept(mask, image)
    if same_space or cropped:
        image_grid, mask_grid = (same_space or cropped)[0]
    else:
        check_unambiguous(mask)
        check_unambiguous(image)
        image_grid, mask_grid = readings[0]
    if isinstance(image, Volume):
        _check_slices_were_regular(mask, mask_grid, image)
    region = shape.voxels
    if mask.is_ambiguous:
        region = replace(region, notes=("the mask's sform and qform differ: the one that fits is used",))
    if image_grid is image.grid:
        return LabelShape(region, mask_grid)
    return LabelShape(moved(region, mask_grid, image_grid), image.grid)


def _on_slice_of(image: Grid, flat: Grid) -> Grid:
    """A 2D file's grid with the height and thickness of a single slice, which such a file does not keep."""
    spacing, origin = (image.spacing[0], *flat.spacing[1:]), (*flat.origin[:2], image.origin[2])
    return replace(flat, spacing=spacing, origin=origin)


def check_unambiguous(file: Volume | ImageFile) -> None:
    """Raise `CaseError` for an image file that states no position, or two different ones."""
    _check_has_position(file)
    if isinstance(file, ImageFile) and file.is_ambiguous:
        raise CaseError(
            f"the sform and the qform of {file.path} differ, and image and mask are not on one grid by "
            "either, so it is not clear where the mask lies. Set both to the one that is right"
        )


def _matrix(image: Volume | ImageFile) -> tuple[int, ...]:
    """Return the shape of the array that other programs get when they load the image."""
    if isinstance(image, Volume):
        return len(image.stack.slices), *image.acquired.shape[1:]
    return image.grid.shape


def _check_position_is_kept(mask: ImageFile, image: Volume | ImageFile) -> None:
    """For two files that do not fill the same space: refuse one that was saved without its position."""
    if sorted(mask.grid.shape) == sorted(_matrix(image)):
        mask_is_at_origin = not any(mask.grid.origin) and not is_sheared(mask.grid)
        # Of two files at the origin, the one with a spacing of 1 mm is the one that lost its geometry.
        if mask_is_at_origin and _is_unit_grid(mask.grid):
            raise _saved_from_an_array(mask, "image")
        if isinstance(image, ImageFile) and _is_unit_grid(image.grid) and not _is_parallel(mask, image):
            raise _saved_from_an_array(image, "mask")
        if mask_is_at_origin:
            raise _saved_from_an_array(mask, "image")
    _check_has_position(mask)
    _check_has_position(image)


def _is_unit_grid(grid: Grid) -> bool:
    return not any(grid.origin) and grid.spacing == (1, 1, 1)


def _is_parallel(mask: ImageFile, image: ImageFile) -> bool:
    """Whether the two grids differ only by a shift."""
    return bool(np.allclose(index_map(mask.grid, image.grid)[0], np.eye(3), atol=1e-3))


def _saved_from_an_array(file: ImageFile, other: str) -> CaseError:
    return CaseError(
        f"{file.path} has the {other}'s size but not its position: its origin is 0, as when it is saved "
        f"from an array. Give it the {other}'s origin, spacing and direction"
    )


def _check_has_position(file: Volume | ImageFile) -> None:
    if isinstance(file, ImageFile) and not file.has_position:
        raise CaseError(
            f"{file.path} has neither an sform nor a qform, and image and mask differ in size or spacing, "
            "so it is not clear where the mask lies"
        )


def _check_slices_were_regular(mask: ImageFile, grid: Grid, image: Volume) -> None:
    """A mask with the series' matrix was drawn on it voxel by voxel, so its header must say the same."""
    if sorted(grid.shape) != sorted(_matrix(image)):
        return
    lacks_tilt = image.shifts is not None and not is_sheared(grid)
    is_uneven = len(image.stack.slices) != image.acquired.shape[0]
    if lacks_tilt or (is_uneven and not shares_voxels(grid, image.acquired)):
        raise CaseError(
            f"{mask.path} was drawn on the series' slices as if they were upright and evenly spaced, which "
            "they are not. Give the image file that it was drawn on, or the mask as RTSTRUCT or SEG"
        )


def check_frame_of_reference(mask: Header, image: Volume, ignore: bool) -> tuple[str, ...]:
    """Refuse an RTSTRUCT or SEG in another frame than the series', or with `ignore` give its rows' notes."""
    mask_frame, image_frame = mask.frame_of_reference, text(image.tags, "FrameOfReferenceUID")
    if not mask_frame or not image_frame or mask_frame == image_frame:
        return ()
    # Early releases of rt-utils made a frame of reference up, but used the series' coordinates.
    if ignore or (is_by_rt_utils(mask) and text(image.tags, "SeriesInstanceUID") in mask.references):
        return (_OTHER_FRAME,)
    raise CaseError(
        f"{mask.location} lies in another frame of reference ({mask_frame}) "
        f"than its series ({image_frame}), and "
        "registrations are not applied. Export the mask on this series; or, if only the UID was changed, "
        "as by anonymising the two apart, set `ignore_frame_of_reference: true`"
    )


def check_traced_slices(mask: Header, shape: Shape, image: Volume) -> None:
    """Refuse contours by rt-utils on tilted or uneven slices, which it takes for a regular stack."""
    if not is_by_rt_utils(mask):
        return
    skips_gaps = image.gaps and not lie_on_slices(image.grid.to_index(shape.points())[:, 0])
    if image.shifts is not None or not image.is_whole_stack or skips_gaps:
        raise CaseError(
            f"rt-utils wrote {mask.location} as if the series' slices were upright and evenly spaced, which "
            "they are not. Give the mask as a SEG, or as a label map with the image file that it was drawn on"
        )
