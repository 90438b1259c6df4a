"""The largest inputs that radharm reads. Anything larger is refused before it is loaded."""

import math
from collections.abc import Iterable

from radharm.errors import CaseError, InputError

MAX_VOXELS = 2**31
MAX_LABELS = 10_000
MAX_ROI_SLICES = 100_000
MAX_OUTLINE_PIXELS = 50_000_000
MAX_ARCHIVE_MEMBERS = 1_000_000
MAX_ARCHIVE_BYTES = 500 * 2**30
MAX_UNPACKED_FILE_BYTES = 4 * 2**30

MAX_TABLE_BYTES = 4 * 2**30
MAX_TABLE_CELLS = 250_000_000
MAX_TABLE_COLUMNS = 50_000


def check_voxels(shape: Iterable[float], what: str) -> None:
    """Raise `CaseError`, naming `what`, if an array of this shape would exceed the limit."""
    sizes = list(map(float, shape))
    if not math.prod(sizes) <= MAX_VOXELS:
        extent = " x ".join(f"{size:.0f}" for size in sizes)
        raise CaseError(f"{what} spans {extent} voxels; the limit is {MAX_VOXELS:,} in all")


def check_table(*, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table that is over a limit. `size` is in bytes, unpacked."""
    if size > MAX_TABLE_BYTES or columns > MAX_TABLE_COLUMNS or rows * columns > MAX_TABLE_CELLS:
        raise InputError(
            f"over the limit for a table: 4 GB unpacked, {MAX_TABLE_COLUMNS:,} columns "
            f"and {MAX_TABLE_CELLS:,} cells"
        )
