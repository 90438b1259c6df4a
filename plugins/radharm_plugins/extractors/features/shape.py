"""Size and form of the ROI, in three dimensions and in two."""

import math

import numpy as np

from radharm import CaseError
from radharm_plugins.extractors.features.cubes import surface_tables
from radharm_plugins.extractors.features.region import Region
from radharm_plugins.extractors.kernels import geometry


def _axis_lengths(moments: np.ndarray, region: Region) -> list[float]:
    """The lengths of the ellipsoid with the ROI's second moments, shortest first."""
    count, spacing = region.voxels.size, np.array(region.spacing)
    centre = moments[3, :3] / count
    covariance = (moments[:3, :3] / count - centre[:, None] * centre) * spacing[:, None] * spacing
    variances = np.linalg.eigvalsh(covariance, UPLO="L").tolist()
    return [4 * math.sqrt(value) if value > 1e-13 * variances[-1] else 0.0 for value in variances]


def _squared_diameters(x_ends: np.ndarray, y_ends: np.ndarray, region: Region) -> list[float]:
    """The largest within planes of constant z, y and x, and the largest of all."""
    dz, dy, dx = region.spacing
    in_slice, slice_corners = geometry.plane_hulls(x_ends, dy, dx)
    in_column, column_corners = geometry.plane_hulls(x_ends.transpose(0, 2, 1), dz, dx)
    in_row, _ = geometry.plane_hulls(y_ends.transpose(0, 2, 1), dz, dy)
    # A corner of the ROI's hull is a corner within every plane through it.
    side, z, y = (slice_corners & column_corners.transpose(0, 2, 1)).nonzero()
    points = np.array([z * dz, y * dy, x_ends[side, z, y] * dx])
    return [in_slice, in_column, in_row, geometry.widest(points, 0, z.size, (dz, dy, dx), 0.0)]


def shape(region: Region) -> dict[str, float]:
    """The 3D features. The region's margin must be 1: the mesh can have gaps, so its origin matters."""
    dz, dy, dx = region.spacing
    normals, volumes = surface_tables()
    census = geometry.cube_census(region.padded.view(np.uint8))
    areas = np.sqrt(normals.reshape(-1, 3) ** 2 @ np.square([dy * dx, dz * dx, dz * dy]))
    area = float((census[:, 0] @ areas.reshape(256, -1)).sum())
    volume = float(np.vdot(census, volumes)) * dz * dy * dx
    x_ends, y_ends, moments = geometry.extents(region.voxels, *region.padded.shape)
    least, minor, major = _axis_lengths(moments, region)
    in_slice, in_column, in_row, overall = map(math.sqrt, _squared_diameters(x_ends, y_ends, region))
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    return {
        "Compactness1": volume / math.sqrt(math.pi * area**3),
        "Compactness2": sphericity**3,
        "Elongation": minor / major,
        "Flatness": least / major,
        "LeastAxisLength": least,
        "MajorAxisLength": major,
        "Maximum2DDiameterColumn": in_column,
        "Maximum2DDiameterRow": in_row,
        "Maximum2DDiameterSlice": in_slice,
        "Maximum3DDiameter": overall,
        "MeshVolume": volume,
        "MinorAxisLength": minor,
        "SphericalDisproportion": 1 / sphericity if volume else math.nan,
        "Sphericity": sphericity,
        "SurfaceArea": area,
        "SurfaceVolumeRatio": area / volume if volume else math.nan,
        "VoxelVolume": region.voxels.size * dz * dy * dx,
    }


def shape_2d(region: Region, axis: int) -> dict[str, float]:
    """The features of an ROI that lies in one plane across `axis`, by marching squares."""
    if region.mask.shape[axis] > 1:
        raise CaseError(
            f"shape2D needs an ROI in one plane, and this one spans {region.mask.shape[axis]} "
            f"along force2Ddimension {axis}"
        )
    height, width = (size for other, size in enumerate(region.spacing) if other != axis)
    pixels = np.pad(region.mask.squeeze(axis), 1).astype(np.uint8)
    cases = pixels[:-1, :-1] + 2 * pixels[:-1, 1:] + 4 * pixels[1:, :-1] + 8 * pixels[1:, 1:]
    squares = np.bincount(cases.ravel(), minlength=16)

    def count(*cases: int) -> int:
        return int(squares[list(cases)].sum())

    # Pixels that touch only at a corner are cut off singly.
    tips, notches = count(1, 2, 4, 8) + 2 * count(6, 9), count(7, 11, 13, 14)
    across, down = count(3, 12), count(5, 10)
    perimeter = (tips + notches) * math.hypot(height, width) / 2 + across * width + down * height
    surface = (tips / 8 + 7 * notches / 8 + (across + down) / 2 + count(15)) * height * width
    x_ends, y_ends, moments = geometry.extents(region.voxels, *region.padded.shape)
    _, minor, major = _axis_lengths(moments, region)
    sphericity = 2 * math.sqrt(math.pi * surface) / perimeter
    return {
        "Elongation": minor / major,
        "MajorAxisLength": major,
        "MaximumDiameter": math.sqrt(_squared_diameters(x_ends, y_ends, region)[axis]),
        "MeshSurface": surface,
        "MinorAxisLength": minor,
        "Perimeter": perimeter,
        "PerimeterSurfaceRatio": perimeter / surface,
        "PixelSurface": region.voxels.size * height * width,
        "SphericalDisproportion": 1 / sphericity,
        "Sphericity": sphericity,
    }
