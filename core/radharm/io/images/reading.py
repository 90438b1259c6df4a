"""Image files: NIfTI and Analyze, which nibabel reads, and NRRD and MetaImage, which SimpleITK reads."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from radharm.data.scan import Box, Grid, Roi
from radharm.errors import CaseError
from radharm.io.grids import is_sheared, nearest_voxels, shear_degrees, upright
from radharm.io.images import nifti
from radharm.io.images.integrity import check_whole, text_header
from radharm.io.images.itk import path_to_read
from radharm.io.limits import check_voxels

SUFFIXES = (*nifti.SUFFIXES, ".nrrd", ".nhdr", ".mha", ".mhd")

# NRRD's units of the space or else of the array's axes, and MetaImage's one unit.
_UNITS = [
    re.compile(rf"^{field}(.*)$", re.MULTILINE | re.IGNORECASE)
    for field in ("space ?units: ", "units: ", "DistanceUnits *=")
]
_MM_PER_UNIT = {
    **dict.fromkeys(["mm", "millimeter", "millimetre", "", "?", "???", "pixel", "voxel", "none"], 1.0),
    **dict.fromkeys(["m", "meter", "metre"], 1000.0),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 10.0),
    **dict.fromkeys(["um", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometer", "micrometre"], 1e-3),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-6),
    **dict.fromkeys(["in", "inch", "inche"], 25.4),
}


def is_image_file(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def default_ids(paths: Sequence[str]) -> list[str]:
    """Make patient IDs for image files: each file's name, or its whole path if names repeat."""
    stems = {path: stem(Path(path)) for path in paths}
    if len(set(stems.values())) < len(stems):
        return list(paths)
    return [stems[path] for path in paths]


@dataclass(frozen=True, eq=False)
class ImageFile:
    """A file whose header has been read.

    Attributes:
        grids: Where the voxels lie, followed by the other ways in which programs read this header.
        layers: The number of volumes or channels.
        is_ambiguous: Whether the header names two places, as a NIfTI file's sform and qform can.
        has_position: Whether the header names a place at all.
        step: The distance between two values that scaled integers can hold; 0 for any other voxels.
        extensions: Reads what a NIfTI file holds between its header and its voxels.
        is_2d: Whether the header has only two axes, and so need not say where its slice lies.
    """

    path: Path
    grids: tuple[Grid, ...]
    layers: int
    _read: Callable[[], np.ndarray]
    metadata: dict[str, str] = field(default_factory=dict)
    is_ambiguous: bool = False
    has_position: bool = True
    step: float = 0
    extensions: Callable[[], bytes] = bytes
    is_2d: bool = False

    @classmethod
    def open(cls, path: Path) -> "ImageFile":
        """Read a file's header. Raises `CaseError` if that fails, or the image is too large."""
        if not path.is_file():
            raise CaseError(f"{path}: there is no such file")
        file = _open_nifti(path) if _is_nifti(path) else _open_with_itk(path)
        check_voxels((*file.grid.shape[::-1], file.layers), str(path))
        return file

    @property
    def grid(self) -> Grid:
        """The grid of the stored voxels, which may be sheared."""
        return self.grids[0]

    @property
    def notes(self) -> list[str]:
        """What a reader of the features should know about this image."""
        notes = []
        if self.is_ambiguous:
            notes.append("the image's sform and qform differ: the sform is used")
        if is_sheared(self.grid):
            notes.append(f"shear of {shear_degrees(self.grid):.1f} degrees: slices shifted by whole voxels")
        return notes

    def read(self) -> "FileVoxels":
        """The voxels as they are stored. Raises `CaseError` if the file is damaged."""
        voxels = self._read()
        if voxels.dtype.kind == "c":
            raise CaseError(f"{self.path}: the voxels are complex numbers")
        voxels = voxels.reshape(self.layers, *self.grid.shape)
        if not _is_nifti(self.path) or voxels.dtype.kind != "f" or np.isfinite(voxels).all():
            return FileVoxels(voxels)
        # As in ITK, so that a background of NaN does not spread into the ROI through a filter.
        zeroed = ~np.isfinite(voxels)
        voxels[zeroed] = 0
        return FileVoxels(voxels, zeroed[0])

    def read_upright(self) -> "FileVoxels":
        """The first layer on the grid `upright(self.grid)`, padded with its edge voxels."""
        stored = self.read()
        if not is_sheared(self.grid):
            return stored
        resampled = partial(nearest_voxels, source=self.grid, target=upright(self.grid))
        return FileVoxels(
            resampled(stored.layers[0], mode="nearest")[None],
            zeroed=None if stored.zeroed is None else resampled(stored.zeroed),
            padding=~resampled(np.ones(self.grid.shape, dtype=bool)),
        )


@dataclass(frozen=True, eq=False)
class FileVoxels:
    """The voxels of an image file, as a `Scan`'s source.

    Attributes:
        layers: The values by layer, slice, row and column. The scan is the first layer.
        zeroed: Where NaN or infinity was replaced by 0.
        padding: Where voxels were added to make a sheared image upright.
    """

    layers: np.ndarray
    zeroed: np.ndarray | None = None
    padding: np.ndarray | None = None

    def __call__(self, box: Box) -> np.ndarray:
        return self.layers[0][box]

    def unmeasured(self, box: Box) -> np.ndarray | None:
        """Where a box was zeroed or padded. None if the image is neither."""
        parts = [voxels[box] for voxels in (self.zeroed, self.padding) if voxels is not None]
        return np.any(parts, axis=0) if parts else None

    def check(self, roi: Roi) -> None:
        """Raise `CaseError` if the ROI has voxels without a number."""
        faults = {"are NaN or infinite": self.zeroed, "lie beside the image's tilted slices": self.padding}
        for fault, voxels in faults.items():
            if voxels is None:
                continue
            count = np.count_nonzero(voxels[roi.box] & roi.mask)
            if count:
                raise CaseError(f"{count} of the ROI's {roi.voxel_count} voxels {fault}")


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(nifti.SUFFIXES)


def _open_nifti(path: Path) -> ImageFile:
    file = nifti.Nifti.open(path)
    return ImageFile(
        path,
        file.grids,
        file.layers,
        file.read,
        is_ambiguous=file.is_ambiguous,
        has_position=file.has_position,
        step=file.step,
        extensions=file.extensions,
        is_2d=len(file.header.get_data_shape()) == 2,
    )


def _open_with_itk(path: Path) -> ImageFile:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    try:
        with path_to_read(path, header_only=True) as name:
            reader.SetFileName(name)
            reader.ReadImageInformation()
    except (RuntimeError, OSError) as error:
        raise _unreadable(path, error) from error
    size, dimensions = reader.GetSize(), reader.GetDimension()
    layers = reader.GetNumberOfComponents() * math.prod(size[3:])
    spatial = min(dimensions, 3)
    direction = np.eye(3)
    direction[:spatial, :spatial] = np.reshape(reader.GetDirection(), (dimensions, -1))[:spatial, :spatial]
    columns, rows, slices = (*size, 1)[:3]
    column_mm, row_mm, slice_mm = (*reader.GetSpacing(), 1.0)[:3]
    x, y, z = (*reader.GetOrigin(), 0.0)[:3]
    grid = Grid((slices, rows, columns), (slice_mm, row_mm, column_mm), (x, y, z), direction.T[::-1].copy())
    if not abs(np.linalg.det(grid.axes)) > 1e-6:
        raise CaseError(f"{path}: its directions give the voxels no volume")
    metadata = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    # ITK drops the units, so a mask that it made from this image has the same numbers without them.
    scale = _mm_per_unit(path, spatial)
    grids = (grid,) if (scale == 1).all() else (_scaled(grid, scale), grid)
    return ImageFile(path, grids, layers, partial(_read_with_itk, path), metadata, is_2d=dimensions == 2)


def _mm_per_unit(path: Path, spatial: int) -> np.ndarray:
    """The length of the header's unit along x, y and z."""
    header = re.split(rb"\n\r?\n", text_header(path), maxsplit=1)[0].decode(errors="replace")
    stated = next(filter(None, (pattern.search(header) for pattern in _UNITS)), None)
    units = (re.findall(r'"(.*?)"', stated[1]) or stated[1].split()) if stated else []
    scales = [_MM_PER_UNIT.get(re.sub(r"(?<=\w{4})s$", "", unit.strip().casefold())) for unit in units]
    if stated and stated.re is not _UNITS[0]:
        # Among the array's axes may be channels or time.
        lengths = {scale for scale, unit in zip(scales, units, strict=True) if scale and unit.strip("?")}
        if len(lengths) > 1:
            raise CaseError(f"{path}: its axes have different units ({', '.join(units)}): save it in mm")
        scales = [max(lengths, default=1.0)] * spatial
    if None in scales[:3]:
        raise CaseError(f"{path}: its space units ({', '.join(units)}) are no known lengths: save it in mm")
    return np.array([*scales, 1.0, 1.0, 1.0][:3])


def _scaled(grid: Grid, scale: np.ndarray) -> Grid:
    steps = grid.axes * scale
    stretch = np.linalg.norm(steps, axis=1)
    slice_mm, row_mm, column_mm = (stretch * grid.spacing).tolist()
    x, y, z = (scale * grid.origin).tolist()
    return Grid(grid.shape, (slice_mm, row_mm, column_mm), (x, y, z), steps / stretch[:, None])


class _Buffer:
    """Lends an ITK image's memory to a writable array, and keeps it alive. A copy would double the peak."""

    def __init__(self, image: object, view: np.ndarray) -> None:
        self._owners = image, view
        self.__array_interface__ = {**view.__array_interface__, "data": (view.ctypes.data, False)}


def _read_with_itk(path: Path) -> np.ndarray:
    import SimpleITK as sitk

    check_whole(path)
    try:
        with path_to_read(path) as name:
            image = sitk.ReadImage(name)
    except (RuntimeError, OSError) as error:
        raise _unreadable(path, error) from error
    voxels = np.asarray(_Buffer(image, sitk.GetArrayViewFromImage(image)))
    if image.GetNumberOfComponentsPerPixel() > 1:
        return np.moveaxis(voxels, -1, 0)  # The channels become layers.
    return voxels


def _unreadable(path: Path, error: Exception) -> CaseError:
    cause = str(error).strip().splitlines()[-1].rpartition("ERROR: ")[2]
    return CaseError(f"{path}: the file cannot be read as NRRD or MetaImage ({cause})")
