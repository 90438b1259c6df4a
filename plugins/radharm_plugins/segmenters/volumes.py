"""Shrunk and blurred copies of a scan, and rigid motions between two of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from radharm import Scan
from radharm.toolkit import Grid

_AIR_HU = -1024


@dataclass(frozen=True)
class Motion:
    """A rigid motion, which takes a point of the template to `rotation @ point + shift` in the scan."""

    rotation: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.rotation.T + self.shift

    def undo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) @ self.rotation

    def after(self, turn: np.ndarray, centre: np.ndarray, shift: np.ndarray) -> "Motion":
        """This motion, preceded by a turn about a centre (as a rotation vector) and a shift."""
        rotation = Rotation.from_rotvec(turn).as_matrix()
        return Motion(self.rotation @ rotation, self(centre - rotation @ centre + shift))

    def degrees_from(self, other: "Motion") -> float:
        return float(np.degrees(Rotation.from_matrix(self.rotation.T @ other.rotation).magnitude()))


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in memory, with their place."""

    voxels: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, scan: Scan, step_mm: float) -> "Volume":
        """Read a scan at about this resolution. CT's padding outside the field of view becomes air."""
        voxels = np.nan_to_num(scan.read().astype(np.float32), copy=False, posinf=0, neginf=0)
        if scan.modality in ("CT", ""):
            np.maximum(voxels, _AIR_HU, out=voxels)
        return cls(voxels, scan.grid).shrunk(step_mm)

    @property
    def centre(self) -> np.ndarray:
        return self.grid.to_patient((np.array(self.grid.shape) - 1) / 2)

    def shrunk(self, step_mm: float) -> "Volume":
        """Average blocks of voxels that are about `step_mm` wide."""
        spacing = np.array(self.grid.spacing)
        factors = np.clip(np.rint(step_mm / spacing), 1, np.maximum(np.array(self.grid.shape) // 4, 1))
        image = sitk.BinShrink(sitk.GetImageFromArray(self.voxels), factors[::-1].astype(int).tolist())
        voxels = sitk.GetArrayFromImage(image)
        origin = self.grid.to_patient((factors - 1) / 2)
        return Volume(voxels, Grid(voxels.shape, tuple(spacing * factors), tuple(origin), self.grid.axes))

    def blurred(self, sigma_mm: float, like: Grid | None = None) -> Self:
        """Blur by a Gaussian, and by as much again as the voxels of the grid `like` are wider."""
        spacing = np.array(self.grid.spacing)
        variance = np.full(3, float(sigma_mm) ** 2)
        if like is not None:
            other_widths_squared = (self.grid.axes @ like.axes.T) ** 2 @ np.square(like.spacing)
            variance += np.maximum(other_widths_squared - spacing**2, 0) / 12
        sigmas = np.sqrt(variance) / spacing
        return replace(self, voxels=ndimage.gaussian_filter(self.voxels, sigmas, mode="nearest", truncate=3))

    def at(self, points: np.ndarray, margin_mm: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Interpolate at points of the patient, and tell which of them lie `margin_mm` inside the volume."""
        index = self.grid.to_index(points)
        shape = np.array(self.grid.shape)
        margin = np.minimum(margin_mm / np.array(self.grid.spacing), shape / 5)
        inside = ((index >= margin - 0.5) & (index <= shape - 0.5 - margin)).all(axis=1)
        return ndimage.map_coordinates(self.voxels, index.T, float, order=1, mode="nearest"), inside

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """The change per millimetre along x, y and z at each point."""
        slopes = np.zeros_like(points)
        for axis, step in zip(self.grid.axes, self.grid.spacing, strict=True):
            ahead, behind = self.at(points + axis * step / 2)[0], self.at(points - axis * step / 2)[0]
            slopes += np.outer((ahead - behind) / step, axis)
        return slopes


def grid_points(grid: Grid) -> np.ndarray:
    """The centres of all voxels of a grid, in the patient."""
    return grid.to_patient(np.indices(grid.shape).reshape(3, -1).T)
