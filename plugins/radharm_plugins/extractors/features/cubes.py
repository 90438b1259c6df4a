"""Marching cubes: the triangles of the ROI's surface within each 2 x 2 x 2 cube of voxels.

A cube's case is a number whose bit 4z + 2y + x is set if the corner (z, y, x) is in the ROI. The surface's
polygons are derived from the case: they cross each face of the cube between the midpoints of its edges. If
a face's corners are alternately inside and outside, the corners that differ from the cube's corner
(1, 1, 0) are each cut off separately.

A polygon that is not flat can be split into triangles in several ways, which differ in area. For each case,
`_SPLITS` holds the index of the first of its `triangulations` that gives the area and volume that
pyradiomics reports for that cube alone. A test repeats this comparison.
"""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

Point = tuple[float, ...]
Triangle = tuple[Point, Point, Point]

# The cases whose corner (1, 1, 0) is outside. The others are their complements, with the same triangles.
_PIVOT = 1 << 6
CASES = [case for case in range(256) if not case & _PIVOT]

# fmt: off
_SPLITS = (
    0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 2,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 0, 0, 1, 0, 0, 2, 1, 2, 0, 0, 0, 3, 0, 41, 41, 0, 0, 0, 0, 0, 0, 0,
    0, 1, 0, 0, 2, 2, 3, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 23, 3, 20, 0, 7, 0, 0, 3, 0, 0, 0, 3, 41,
    1, 1, 0, 1, 2, 0, 3, 0, 2, 2, 0, 0, 2, 23, 0, 7, 2, 13, 2, 0, 18, 0, 7, 0,
)
# fmt: on


def _faces() -> Iterator[tuple[list[int], list[Point]]]:
    """Yield each face's corner bits, and the edge midpoint after each, anticlockwise from outside."""
    for axis, side in itertools.product(range(3), (0, 1)):
        square = [(side, 0, 0), (side, 1, 0), (side, 1, 1), (side, 0, 1)]
        if side == 0:
            square.reverse()
        corners = np.roll(square, axis, axis=1)
        midpoints = (corners + np.roll(corners, -1, axis=0)) / 2
        yield (corners @ (4, 2, 1)).tolist(), list(map(tuple, midpoints.tolist()))


_FACES = list(_faces())


def _polygons(case: int) -> Iterator[list[Point]]:
    """Yield the closed polygons in which the surface cuts a cube."""
    next_point = {}
    for bits, midpoints in _FACES:
        inside = [case >> bit & 1 for bit in bits] * 2
        for edge in range(4):
            if inside[edge + 1] > inside[edge]:
                next_point[midpoints[edge]] = midpoints[(inside.index(0, edge + 1) - 1) % 4]
    while next_point:
        polygon = [min(next_point)]
        point = next_point.pop(polygon[0])
        while point != polygon[0]:
            polygon.append(point)
            point = next_point.pop(point)
        yield polygon


def _split_polygon(polygon: list[Point]) -> Iterator[list[Triangle]]:
    """Yield every way to split one polygon into triangles."""
    if len(polygon) < 3:
        yield []
    for apex in range(1, len(polygon) - 1):
        for left, right in itertools.product(
            _split_polygon(polygon[: apex + 1]), _split_polygon(polygon[apex:])
        ):
            yield [*left, (polygon[0], polygon[apex], polygon[-1]), *right]


def triangulations(case: int) -> list[list[Triangle]]:
    """List every way to split all the polygons of one of `CASES` into triangles."""
    splits_by_polygon = [_split_polygon(polygon) for polygon in _polygons(case)]
    return [list(itertools.chain(*splits)) for splits in itertools.product(*splits_by_polygon)]


@cache
def surface_tables() -> tuple[np.ndarray, np.ndarray]:
    """Tabulate the surface of all 256 cases, for cubes of unit size.

    Returns:
        Two tables. The first has the outward normals of up to five triangles, each with the triangle's area
        as its length. The second has four coefficients. Their dot product with (1, z, y, x) is the signed
        volume between the origin and the triangles of the cube at (z, y, x).
    """
    triangles = np.zeros((256, 5, 3, 3))
    for case, split in zip(CASES[1:], _SPLITS, strict=True):
        chosen = triangulations(case)[split]
        triangles[case, : len(chosen)] = chosen
        triangles[255 - case] = triangles[case, :, ::-1]
    first, second, third = triangles.transpose(2, 0, 1, 3)
    normals = np.cross(second - first, third - first) / 2
    return normals, np.column_stack([(normals * first).sum(axis=(1, 2)), normals.sum(axis=1)]) / 3
