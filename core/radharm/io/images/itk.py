"""Giving ITK paths that it can open, and writing an image with it.

ITK gets a path as UTF-8, but on Windows it opens the file by the local code page. So it finds nothing
in a folder named `Müller`. Such a file is read from, or written to, a temporary copy with a plain name.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from radharm.data.scan import Grid
from radharm.errors import CaseError, InputError
from radharm.io.images.integrity import DATA_FILE, LONGEST_HEADER, data_file, text_header
from radharm.runtime import system


def _itk_can_open(path: Path) -> bool:
    name = str(path.absolute())
    if system.WINDOWS:
        return name.isascii()
    return os.fsencode(name) == name.encode("utf-8", errors="replace")


@contextmanager
def _plain_folder() -> Iterator[Path]:
    parent = Path(tempfile.gettempdir())
    if system.WINDOWS and not _itk_can_open(parent):
        # The usual temporary folder has the user's name in its path.
        parent = Path(os.environ["SYSTEMROOT"], "Temp")
    with tempfile.TemporaryDirectory(prefix="radharm-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _copy(source: Path, target: Path, *, only_start: bool) -> None:
    if only_start:
        with source.open("rb") as file:
            target.write_bytes(file.read(LONGEST_HEADER))
    else:
        shutil.copyfile(source, target)


@contextmanager
def path_to_read(path: Path, *, header_only: bool = False) -> Iterator[str]:
    """Give ITK's name for a NRRD or MetaImage file. With `header_only`, the voxels may be cut short."""
    data = data_file(path)
    if _itk_can_open(path) and _itk_can_open(data):
        yield str(path)
        return
    header = text_header(path)
    # To read a header that skips a part of the data, ITK must find its place in the whole file.
    only_start = header_only and b"skip:" not in header
    named = DATA_FILE.search(header)
    with _plain_folder() as folder:
        copy = folder / f"image{path.suffix}"
        if named and data != path:
            _copy(data, folder / "voxels", only_start=only_start)
            copy.write_bytes(header[: named.start(1)] + b" voxels" + header[named.end(1) :])
        elif named and named[1].strip().upper() != b"LOCAL":
            raise CaseError(
                f"{path}: its header names no single data file that exists. If its voxels lie in several "
                "files, move them to a path with only ASCII characters"
            )
        else:
            _copy(path, copy, only_start=only_start)
        yield str(copy)


@contextmanager
def path_to_write(path: Path) -> Iterator[str]:
    """Give ITK's name for a new file that holds both the header and the voxels."""
    if _itk_can_open(path):
        yield str(path)
        return
    ending = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    with _plain_folder() as folder:
        draft = folder / f"image{ending}"
        yield str(draft)
        # `shutil.copyfile` would take two files with inode 0 for one.
        with draft.open("rb") as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)


def write_image(voxels: np.ndarray, grid: Grid, path: Path) -> None:
    """Write voxels with their position, in the format that the file's name ends in.

    Args:
        voxels: The values by slice, row and column.
        grid: Where they lie.
        path: A name that ends in `.nii.gz`, `.nii`, `.nrrd` or `.mha`.

    Example:
        >>> from pathlib import Path
        >>> from radharm.testing import example_scan
        >>> from radharm.toolkit import write_image
        >>> scan = example_scan().scan
        >>> write_image(scan.read(), scan.grid, Path("scan.nii.gz"))
    """
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.SetSpacing([float(step) for step in grid.spacing[::-1]])
    image.SetOrigin([float(place) for place in grid.origin])
    image.SetDirection(grid.axes[::-1].T.ravel().tolist())
    try:
        with path_to_write(path) as name:
            sitk.WriteImage(image, name, useCompression=True)
    except (RuntimeError, OSError) as error:
        raise InputError(f"{path} cannot be written.") from error
