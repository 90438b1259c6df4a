"""NIfTI-1, NIfTI-2 and Analyze files, single or as a .hdr/.img pair, read and written with nibabel."""

import gzip
import logging
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from radharm.data.scan import Box, Grid
from radharm.errors import CaseError, InputError
from radharm.io.grids import same_box, skew
from radharm.io.images.integrity import data_file
from radharm.io.storage import READ_ERRORS

SUFFIXES = (".nii", ".nii.gz", ".hdr", ".hdr.gz")

_LONGEST_HEADER = 540
_LONGEST_EXTENSIONS = 1 << 22
_RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_SLAB = 16
_UNIT_BITS = 0b111
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # By code: metres and microns. Anything else is read as millimetres.
# nibabel reports each harmless repair of a header, by default on the terminal.
_SILENT_LOGGER = logging.Logger("nibabel", level=logging.CRITICAL)


@dataclass(frozen=True, eq=False)
class Nifti:
    """A file whose header has been read.

    Attributes:
        grids: Where the voxels lie, followed by the other ways in which programs read this header.
        is_ambiguous: Whether the sform and the qform differ by more than the qform's lack of shear.
        has_position: Whether there is an sform or a qform at all.
    """

    path: Path
    header: Any
    grids: tuple[Grid, ...]
    is_ambiguous: bool
    has_position: bool

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read the header of a .nii or .hdr file. Raises CaseError if that fails or gives no grid."""
        from nibabel.spatialimages import HeaderDataError

        try:
            header = _read_header(path)
            forms = _forms(header)
            if not forms:
                # ITK puts such a file at the origin, and nibabel around it.
                forms = [np.diag([*(_RAS_TO_LPS * header["pixdim"][1:4]), 1]), header.get_base_affine()]
            unit = _MM_PER_UNIT.get(_field(header, "xyzt_units") & _UNIT_BITS, 1.0)
            # A mask that was made from an image's affine has its numbers, but often not its unit.
            scales = dict.fromkeys([unit, 1.0])
            grids = tuple(_grid(header, form, scale) for scale in scales for form in forms)
        except (*READ_ERRORS, HeaderDataError, ValueError, KeyError) as error:
            raise CaseError(f"{path}: the file cannot be read as NIfTI or Analyze ({error})") from error
        has_position = bool(_field(header, "sform_code") or _field(header, "qform_code"))
        is_ambiguous = has_position and len(forms) == 2 and _disagree(grids[0], grids[1])
        return cls(path, header, grids, is_ambiguous, has_position)

    @property
    def layers(self) -> int:
        """The number of volumes or colour channels."""
        return math.prod(self.header.get_data_shape()[3:]) * max(len(self.header.get_data_dtype()), 1)

    @property
    def step(self) -> float:
        """The distance between two values that scaled integers can hold; 0 for any other voxels."""
        slope, _ = self.header.get_slope_inter()
        if slope and self.header.get_data_dtype().kind in "iu":
            return abs(slope)
        return 0

    def extensions(self) -> bytes:
        """The bytes between the header and the voxels."""
        end = int(self.header.get_data_offset()) if _is_single(self.path) else _LONGEST_EXTENSIONS
        try:
            with _opened(self.path) as stream:
                return bytes(stream.read(min(end, _LONGEST_EXTENSIONS))[self.header.sizeof_hdr :])
        except READ_ERRORS as error:
            raise CaseError(f"{self.path}: the file is truncated or corrupted ({error})") from error

    def read(self) -> np.ndarray:
        """The scaled voxels by layer, slice, row and column, in the type that ITK would give them."""
        from nibabel.arrayproxy import ArrayProxy
        from numpy.lib.recfunctions import structured_to_unstructured

        data = data_file(self.path)
        if data == self.path and not _is_single(self.path):
            raise CaseError(f"{self.path}: the .img file that holds its voxels is missing")
        try:
            with _opened(data) as stream:
                voxels = ArrayProxy(stream, self.header, mmap=False).get_unscaled()
                stream.read(1 << 16)  # Reaching the end verifies the checksum.
        except READ_ERRORS as error:
            cause = " ".join(str(error).split())
            raise CaseError(f"{self.path}: the file is truncated or corrupted ({cause})") from error
        if voxels.dtype.names:
            voxels = structured_to_unstructured(voxels)
        voxels = voxels.T.reshape(self.layers, *self.grids[0].shape)
        voxels = np.require(voxels, voxels.dtype.newbyteorder("="), ["C", "W"])
        slope, intercept = self.header.get_slope_inter()
        if slope is None or (slope == 1 and not intercept):
            return voxels
        scaled = np.empty(voxels.shape, voxels.dtype if voxels.dtype.kind in "fc" else np.float32)
        for plane in np.ndindex(voxels.shape[:2]):
            scaled[plane] = voxels[plane] * np.float64(slope) + (intercept or 0)
        return scaled


class UnwritableError(InputError):
    """A file cannot be written, as on a full disk."""


def write_slabs(
    read: Callable[[Box], np.ndarray], grid: Grid, path: Path, dtype: np.dtype | None = None
) -> None:
    """Write a .nii.gz file with only a few slices in memory. Floats get 32 bits. An error leaves no file."""
    # The fastest level packs noisy voxels almost as well as any. The `wbits` ask for gzip's framing.
    packer = zlib.compressobj(level=1, wbits=31)
    try:
        for start in range(0, grid.shape[0], _SLAB):
            slab = read(np.s_[start : start + _SLAB, :, :])
            needed = np.result_type(slab, slab if dtype is None else dtype)
            needed = np.dtype(np.float32) if needed.kind == "f" else needed
            if not start:
                dtype = needed
                _put(packer.compress(_header_bytes(grid, dtype)), path, "wb")
            elif needed != dtype:  # Each slice of a DICOM series has its own scaling.
                write_slabs(read, grid, path, needed)
                return
            _put(packer.compress(np.ascontiguousarray(slab, dtype).data), path, "ab")
        _put(packer.flush(), path, "ab")
    except BaseException:
        with suppress(OSError):
            path.unlink()
        raise


def _put(content: bytes, path: Path, mode: str) -> None:
    try:
        with path.open(mode) as file:
            file.write(content)
    except OSError as error:
        raise UnwritableError(f"{path} cannot be written.") from error


def _header_bytes(grid: Grid, dtype: np.dtype) -> bytes:
    import nibabel

    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = (grid.axes.T * grid.spacing)[:, ::-1], grid.origin
    affine[:3] *= _RAS_TO_LPS[:, None]
    header: Any = nibabel.Nifti1Header()
    header.set_data_shape(grid.shape[::-1])
    header.set_data_dtype(dtype)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header.set_data_offset(header.single_vox_offset)
    return bytes(header.binaryblock.ljust(header.single_vox_offset, b"\0"))


def _is_single(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a file, unpacking it if its content is gzip. Some plain files are wrongly named .gz."""
    with path.open("rb") as file:
        is_packed = path.suffix.lower() != ".img" and file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if is_packed else path.open("rb") as stream:
        yield stream


def _read_header(path: Path) -> Any:
    import nibabel

    with _opened(path) as stream:
        block = stream.read(_LONGEST_HEADER)
    kinds: list[Any] = [nibabel.Nifti1Header, nibabel.Nifti2Header]
    if not _is_single(path):
        kinds.append(nibabel.Spm2AnalyzeHeader)
    for kind in kinds:
        if kind.may_contain_header(block):
            break
    else:
        raise ValueError("it does not start with such a header")
    header = kind(block[: kind.sizeof_hdr], check=False)
    header.check_fix(logger=_SILENT_LOGGER)
    if _is_single(path):
        header.set_data_offset(max(header.get_data_offset(), kind.single_vox_offset))
    if min(header.get_data_shape(), default=0) < 1:
        raise ValueError("it has no voxels")
    header.get_slope_inter()  # Raises if the scaling is not valid.
    return header


def _field(header: Any, name: str) -> int:
    """A NIfTI field, which is 0 for Analyze."""
    return int(header.get(name, 0))


def _forms(header: Any) -> list[np.ndarray]:
    """The sform and the qform, as far as they are set and span a volume."""
    from nibabel.spatialimages import HeaderDataError

    stated = []
    if _field(header, "sform_code"):
        stated.append(header.get_sform())
    if _field(header, "qform_code"):
        try:
            stated.append(header.get_qform())
        except (HeaderDataError, ValueError):
            if not stated:
                raise
    forms = []
    for form in stated:
        if len(header.get_data_shape()) < 3 and not form[:3, 2].any():
            normal = np.cross(form[:3, 0], form[:3, 1])
            form[:3, 2] = normal / (np.linalg.norm(normal) or 1)
        if np.isfinite(form).all() and np.linalg.matrix_rank(form[:3, :3], rtol=1e-6) == 3:
            forms.append(form)
    if stated and not forms:
        raise ValueError("its sform or qform gives the voxels no volume")
    return forms


def _grid(header: Any, form: np.ndarray, mm_per_unit: float) -> Grid:
    steps = form[:3, :3].T * _RAS_TO_LPS
    lengths = np.linalg.norm(steps, axis=1)
    # Where pixdim agrees with the form, it is the less rounded, and what ITK and so pyradiomics take.
    pixdim = header["pixdim"][1:4].astype(float)
    spacing = np.where(np.isclose(pixdim, lengths, rtol=1e-5, atol=0), pixdim, lengths)
    columns, rows, slices = (*header.get_data_shape(), 1, 1)[:3]
    column_mm, row_mm, slice_mm = (spacing * mm_per_unit).tolist()
    x, y, z = (form[:3, 3] * _RAS_TO_LPS * mm_per_unit).tolist()
    axes = (steps / lengths[:, None])[::-1].copy()
    return Grid((slices, rows, columns), (slice_mm, row_mm, column_mm), (x, y, z), axes)


def _disagree(sform: Grid, qform: Grid) -> bool:
    # A qform cannot hold shear, so beside a sheared sform only its origin can agree.
    if skew(sform) > 1e-4:
        return bool(np.abs(sform.to_index(np.array(qform.origin))).max() > 0.5)
    return not (same_box(sform, qform) and np.allclose(sform.axes, qform.axes, atol=0.1))
