"""A simulated body with one lesion. Coordinates are voxel indices."""

from dataclasses import dataclass

import numpy as np

_AIR_HU, _FAT_HU, _MUSCLE_HU = -1000, -90, 45
_OUTLINE_POINTS = 40
# The lesion reaches beyond its outline, so that the outlined voxels are free of partial volume.
_LESION_MARGIN = 1.3


@dataclass(frozen=True, eq=False)
class Lesion:
    """An ellipsoid."""

    centre: np.ndarray
    radii: np.ndarray

    @classmethod
    def draw(cls, shape: tuple[int, int, int], rng: np.random.Generator) -> "Lesion":
        """Choose a random lesion near the centre of the image."""
        size = np.array(shape)
        centre = (size - 1) / 2 + size * rng.uniform(-0.04, 0.04, 3)
        return cls(centre, size * np.array([0.3, 0.17, 0.17]) * rng.uniform(0.85, 1.15, 3))

    def outlines(self) -> dict[int, np.ndarray]:
        """A convex polygon of (row, column) points for each slice that the lesion crosses."""
        angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINTS, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        reach = 0.95 * self.radii[0]
        outlines = {}
        for index in range(int(np.ceil(self.centre[0] - reach)), int(self.centre[0] + reach) + 1):
            scale = np.sqrt(1 - ((index - self.centre[0]) / self.radii[0]) ** 2)
            outlines[index] = (self.centre[1:] + scale * self.radii[1:] * circle).round(3)
        return outlines

    def mask(self, shape: tuple[int, int, int]) -> np.ndarray:
        """The voxels whose centres lie inside the outlines."""
        mask = np.zeros(shape, dtype=bool)
        rows, columns = np.ogrid[: shape[1], : shape[2]]
        for index, points in self.outlines().items():
            mask[index] = True
            for (row, column), (down, right) in zip(points, np.roll(points, -1, 0) - points, strict=True):
                mask[index] &= down * (columns - column) > right * (rows - row)
        return mask


def tissue(shape: tuple[int, int, int], lesion: Lesion, grade: int, rng: np.random.Generator) -> np.ndarray:
    """Air, fat, muscle and the lesion, in HU. A lesion of grade 1 is denser and more mottled than grade 0."""
    z, y, x = np.ogrid[: shape[0], : shape[1], : shape[2]]
    depth = np.hypot(2 * (y + 0.5) / shape[1] - 1, 2 * (x + 0.5) / shape[2] - 1)
    body = np.select([depth < 0.85, depth < 0.95], [_MUSCLE_HU, _FAT_HU], _AIR_HU)
    density = rng.normal(75 + 12 * grade, 7)
    mottle = rng.lognormal(np.log(13 + 7 * grade), 0.15)
    squared_distance = np.zeros(shape)
    for axis, centre, radius in zip((z, y, x), lesion.centre, lesion.radii, strict=True):
        squared_distance += ((axis - centre) / radius) ** 2
    inside = squared_distance < _LESION_MARGIN**2
    return np.where(inside, density + mottle * _smooth_field(shape, rng), body)


def _smooth_field(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    z, y, x = np.ix_(np.fft.fftfreq(shape[0]), np.fft.fftfreq(shape[1]), np.fft.rfftfreq(shape[2]))
    window = np.exp(-2 * np.pi**2 * ((0.9 * z) ** 2 + (2 * y) ** 2 + (2 * x) ** 2))
    field = np.fft.irfftn(np.fft.rfftn(rng.standard_normal(shape)) * window, shape, axes=(0, 1, 2))
    return field / field.std()
