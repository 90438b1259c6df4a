"""Writing voxels to an image file."""

from pathlib import Path

import numpy as np

from radharm.errors import InputError
from radharm.imaging.itk_paths import path_to_write
from radharm.scan import Grid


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
