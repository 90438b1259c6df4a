"""What a scan's values mean to a filter: body, padding, clipping and rounding."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from radharm import Scan
from radharm.toolkit import Box, find_modality

AIR_HU = -1000.0
#: Scanners fill the corners outside the field of view with values such as -2000 and -3024.
_PADDING_HU = -1500.0
_USUAL_PADDING_HU = -2000.0
_LUNG_HU = -930.0
_LOWEST_STORED_HU = -1024.0
_DENSE_BONE_HU = 1500.0
_PILED_SHARE, _FEWEST_PILED = 0.001, 20


@dataclass(frozen=True)
class Storage:
    """How a reconstruction stores its values: whether it rounds them, and where it clips them."""

    whole_numbers: bool = False
    floor: float | None = None


@dataclass(frozen=True)
class Window:
    """The HU that a scan was clipped to after its reconstruction, such as -160 and 240."""

    low: float = -np.inf
    high: float = np.inf

    def as_padding(self, scan: Scan) -> Scan:
        """The scan with its clipped voxels stated as padding."""

        def padding(box: Box) -> np.ndarray:
            voxels = scan.read(box)
            return scan.padding(box, voxels) | (voxels <= self.low) | (voxels >= self.high)

        return scan if self == Window() else replace(scan, padded=(scan.grid, padding))

    def clipped(self, scan: Scan) -> Scan:
        """The scan, clipped to this window but for its padding."""

        def source(box: Box) -> np.ndarray:
            voxels = scan.read(box)
            inside = voxels.clip(self.low, self.high).astype(voxels.dtype)
            return np.where(scan.padding(box, voxels), voxels, inside)

        return scan if self == Window() else replace(scan, source=source)


def window_of(voxels: np.ndarray) -> Window:
    """Find the window at whose limits some voxels pile up. Padding is NaN."""
    low, high = float(np.nanmin(voxels)), float(np.nanmax(voxels))
    least = max(_PILED_SHARE * voxels.size, _FEWEST_PILED)
    return Window(
        low if low > AIR_HU and np.count_nonzero(voxels == low) > least else -np.inf,
        high if high < _DENSE_BONE_HU and np.count_nonzero(voxels == high) > least else np.inf,
    )


def may_be_rounded(scan: Scan) -> bool:
    """Whether whole numbers in a scan show that it was rounded. SUVs never are."""
    modality = find_modality(scan.modality)
    return modality is None or not modality.in_suv


def storage_of(voxels: np.ndarray) -> Storage:
    """Find out from some voxels how they were stored."""
    values = voxels[voxels > _PADDING_HU]
    if not values.size:
        return Storage()
    lowest = float(values.min())
    clipped = _LOWEST_STORED_HU <= lowest <= AIR_HU and np.count_nonzero(values == lowest) > 2
    return Storage(bool((values == np.rint(values)).all()), lowest if clipped else None)


def common_storage(storages: list[Storage]) -> Storage:
    """What all of some scans have in common."""
    floors = [storage.floor for storage in storages if storage.floor is not None]
    return Storage(all(storage.whole_numbers for storage in storages), min(floors, default=None))


def is_padding(voxels: np.ndarray) -> np.ndarray:
    """Which voxels lie outside the field of view."""
    return voxels <= _PADDING_HU


def unreliable(voxels: np.ndarray) -> np.ndarray:
    """Which voxels are padding, clipped or not numbers, and so follow no linear filter."""
    floor = storage_of(voxels).floor
    return ~np.isfinite(voxels) | (voxels <= (_PADDING_HU if floor is None else floor))


def with_air(voxels: np.ndarray) -> np.ndarray:
    """A copy with air in place of padding and of what is not a number."""
    return np.where(np.isfinite(voxels) & ~is_padding(voxels), voxels, AIR_HU)


def in_hounsfield_units(scan: Scan, voxels: np.ndarray) -> bool:
    """Whether the values are HU. If the modality is not known, negative values show it."""
    modality = find_modality(scan.modality)
    if modality is not None:
        return modality.in_hounsfield_units
    return bool((voxels < -100).any())


def body_mask(scan: Scan, plane: np.ndarray) -> np.ndarray:
    """Which pixels of one of the scan's slices show the patient or phantom."""
    smooth = scipy.ndimage.uniform_filter(with_air(plane), 5)
    if in_hounsfield_units(scan, plane):
        return smooth > _LUNG_HU
    return smooth > 0.5 * np.maximum(smooth, 0).mean()


def spread_evenly(count: int, wanted: int, margin: int = 0) -> list[int]:
    """Pick up to `wanted` of `count` positions evenly, and none within `margin` of the ends."""
    usable = count - 2 * margin
    wanted = min(wanted, usable)
    return [margin + int((step + 0.5) * usable / wanted) for step in range(wanted)]


def read_slices(scan: Scan, centre: int, radius: int = 0) -> np.ndarray:
    """Read a slice with `radius` neighbours on each side. In HU, all padding is given its usual value."""
    box = (slice(centre - radius, centre + radius + 1), slice(None), slice(None))
    voxels, stated = scan.read(box).astype(np.float64), scan.stated_padding(box)
    if stated is not None and stated.any():
        voxels[stated] = _USUAL_PADDING_HU if in_hounsfield_units(scan, voxels) else 0.0
    return voxels
