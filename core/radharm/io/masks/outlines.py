"""Filling outlines: a pixel is inside when its centre lies inside an outline or on it.

Coordinates are (row, column) indices, so pixel centres are whole numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radharm.errors import CaseError
from radharm.io.limits import MAX_OUTLINE_PIXELS, check_voxels

# Writing a position with two decimals moves it by less than this.
_ROUNDING_MM = 0.01
# In pixels. An outline that leaves another by less than `_TOUCHING` does not cross it.
_TOUCHING = 0.05
_FINE_ROUNDING = 1e-3
_ON_PATH = 1e-6
_POINTS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Outline:
    """A closed polygon with the pixels of its bounding box, the first of which lies at `corner`.

    `covered` marks the centres inside the polygon or on it, and `path` those on it.
    """

    vertices: np.ndarray
    corner: np.ndarray
    covered: np.ndarray
    path: np.ndarray

    def window(self, corner: np.ndarray) -> tuple[slice, slice]:
        """Where the bounding box lies in an array whose first pixel is at `corner`."""
        top, left = (self.corner - corner).tolist()
        rows, columns = self.covered.shape
        return slice(top, top + rows), slice(left, left + columns)


def on_centres(vertices: np.ndarray) -> bool:
    """Whether all vertices lie on pixel centres, as those of an outline traced from a mask do."""
    return bool(np.abs(vertices - np.rint(vertices)).max() < _ON_PATH)


def without_rounding(vertices: np.ndarray, lengths: np.ndarray, pixel_mm: Sequence[float]) -> np.ndarray:
    """Put polygons that were drawn on centres or corners of pixels back exactly on those.

    A single polygon may lie near them by chance, so coarse rounding is undone only if all polygons do.
    """
    nearest = np.rint(2 * vertices) / 2
    apart = np.abs(vertices - nearest)
    row_tolerance, column_tolerance = np.minimum(_ROUNDING_MM / np.array(pixel_mm), _TOUCHING)
    if apart[:, 0].max() <= row_tolerance and apart[:, 1].max() <= column_tolerance:
        return nearest
    furthest = np.maximum.reduceat(np.maximum(*apart.T), np.cumsum(lengths) - lengths)
    return np.where(np.repeat(furthest <= _FINE_ROUNDING, lengths)[:, None], nearest, vertices)


def trace(vertices: np.ndarray, lengths: np.ndarray) -> list[Outline]:
    """Scan-convert consecutive polygons of `lengths` vertices: an edge flips the pixels to its right."""
    starts = np.cumsum(lengths) - lengths
    polygon_of = np.repeat(np.arange(len(lengths)), lengths)
    vertices = vertices.round(6)
    following = np.arange(1, len(vertices) + 1)
    following[starts + lengths - 1] = starts
    # Rows and columns are kept in separate arrays: NumPy is several times slower on an array of pairs.
    rows, columns = vertices.T.copy()

    # The boxes of all polygons lie one after another in a flat array.
    corners = np.floor(np.minimum.reduceat(vertices, starts)).astype(int)
    shapes = np.ceil(np.maximum.reduceat(vertices, starts)).astype(int) - corners + 1
    check_voxels((len(lengths), shapes.prod(axis=1, dtype=float).mean()), "the ROI")
    sizes = shapes.prod(axis=1)
    offsets = np.cumsum(sizes) - sizes

    widths = shapes[:, 1]
    origins = offsets - corners[:, 0] * widths - corners[:, 1]

    def flat_index(edges: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        polygons = polygon_of[edges]
        return origins[polygons] + row.astype(int) * widths[polygons] + column.astype(int)

    edges, row, column = _crossings(rows, columns, following)
    flips = np.sort(flat_index(edges, row, np.ceil(column - _ON_PATH)))
    run_lengths = np.diff(flips, prepend=0, append=sizes.sum())
    covered = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)

    path = np.zeros(len(covered), dtype=bool)
    on_rows = (edges, row, column)
    edges, column, row = _crossings(columns, rows, following)
    on_columns = (edges, row, column)
    on_vertices = (np.arange(len(vertices)), rows, columns)
    for edges, row, column in (on_rows, on_columns, on_vertices):
        is_centre = _is_whole(row) & _is_whole(column)
        path[flat_index(edges[is_centre], np.rint(row[is_centre]), np.rint(column[is_centre]))] = True
    covered |= path

    outlines = []
    for index, shape in enumerate(shapes.tolist()):
        polygon = vertices[starts[index] : starts[index] + lengths[index]]
        box = slice(offsets[index], offsets[index] + sizes[index])
        outlines.append(
            Outline(polygon, corners[index], covered[box].reshape(shape), path[box].reshape(shape))
        )
    return outlines


def _is_whole(coordinates: np.ndarray) -> np.ndarray:
    return np.abs(coordinates - np.rint(coordinates)) < _ON_PATH


def _crossings(
    across: np.ndarray, along: np.ndarray, following: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find where the edges cross the lines of pixel centres. The line at an edge's high end does not count.

    Args:
        across: Each vertex's coordinate across the lines: its row, if the lines are rows.
        along: Each vertex's other coordinate.
        following: For each vertex, the index of the vertex at which its edge ends.

    Returns:
        For each crossing: the edge, the line, and the position along the line.
    """
    next_line = np.ceil(across).astype(int)
    next_line_at_end = next_line[following]
    counts = np.abs(next_line_at_end - next_line)
    if counts.sum() > MAX_OUTLINE_PIXELS:
        raise CaseError(f"the ROI's contours are longer than the limit of {MAX_OUTLINE_PIXELS:,} pixels")
    edges = np.repeat(np.arange(len(across)), counts)
    first_line, first_crossing = np.minimum(next_line, next_line_at_end), np.cumsum(counts) - counts
    lines = (first_line - first_crossing)[edges] + np.arange(len(edges))
    ends = following[edges]
    across_start, along_start = across[edges], along[edges]
    fraction = (lines - across_start) / (across[ends] - across_start)
    return edges, lines, along_start + (along[ends] - along_start) * fraction


def fill(outlines: Sequence[Outline], xor: bool) -> tuple[np.ndarray, np.ndarray]:
    """Combine one plane's outlines into its pixels and the index of the first.

    A nested outline is a hole, and those that cross are united. With `xor`, as for CLOSEDPLANAR_XOR, any two
    cancel where they overlap.
    """
    if len(outlines) == 1:
        return outlines[0].covered, outlines[0].corner
    corner = np.min([one.corner for one in outlines], axis=0)
    shape = np.max([one.corner + one.covered.shape for one in outlines], axis=0) - corner
    check_voxels(shape, "the ROI")
    pixels = np.zeros(shape, dtype=bool)
    if xor:
        for outline in outlines:
            pixels[outline.window(corner)] ^= outline.covered
        for outline in outlines:
            pixels[outline.window(corner)] |= outline.path
        return pixels, corner
    for outline, holes in _solids(outlines).items():
        solid = outline.covered.copy()
        for hole in holes:
            _cut_out(hole, solid, outline.corner)
        pixels[outline.window(corner)] |= solid
    return pixels, corner


def _cut_out(hole: Outline, solid: np.ndarray, corner: np.ndarray) -> None:
    rows, columns = (np.argwhere(hole.covered & ~hole.path) + hole.corner - corner).T
    solid[rows, columns] = False


def _solids(outlines: Sequence[Outline]) -> dict[Outline, list[Outline]]:
    """Map each outline that is not a hole to its holes. An outline inside a hole is solid again."""
    largest_first = sorted(
        outlines, key=lambda one: (np.count_nonzero(one.covered), abs(_signed_area(one))), reverse=True
    )
    vertices = np.concatenate([one.vertices for one in largest_first])
    lengths = np.array([len(one.vertices) for one in largest_first])
    starts = np.cumsum(lengths) - lengths
    lows, highs = np.minimum.reduceat(vertices, starts), np.maximum.reduceat(vertices, starts)
    depths: dict[Outline, int] = {}
    solids: dict[Outline, list[Outline]] = {}
    for rank, outline in enumerate(largest_first):
        if rank == 0:
            depths[outline], solids[outline] = 0, []
            continue
        box_holds = (lows[:rank] <= lows[rank] + _TOUCHING) & (highs[:rank] >= highs[rank] - _TOUCHING)
        candidates = []
        for larger in np.flatnonzero(box_holds.all(axis=1)):
            if largest_first[larger] in depths:  # Repeated outlines were dropped, and have no depth.
                candidates.append(largest_first[larger])
        if any(_repeats(outline, other) for other in candidates):
            continue
        around = [other for other in candidates if _encloses(other, outline)]
        depths[outline] = max((depths[other] + 1 for other in around), default=0)
        if depths[outline] % 2 == 0:
            solids[outline] = []
            continue
        for other in around:
            if depths[other] == depths[outline] - 1:
                solids[other].append(outline)
    return solids


def _signed_area(outline: Outline) -> float:
    rows, columns = (outline.vertices - outline.vertices[0]).T
    return float(rows[:-1] @ columns[1:] - rows[1:] @ columns[:-1]) / 2


def _repeats(outline: Outline, other: Outline) -> bool:
    """Whether one outline was written twice, perhaps from another start or in the other direction."""
    if np.abs(np.subtract(outline.covered.shape, other.covered.shape)).max() > 2:
        return False
    if not (_holds_points(other, outline.vertices) and _holds_points(outline, other.vertices)):
        return False
    # Tracing a ring that is one pixel wide gives one path twice: forwards around it, and backwards
    # around its hole. The path around a hole always has diagonal steps.
    has_diagonal = np.diff(outline.vertices, axis=0).all(axis=1).any()
    backwards = _signed_area(outline) * _signed_area(other) < 0
    return not (backwards and has_diagonal and on_centres(outline.vertices))


def _encloses(outer: Outline, inner: Outline) -> bool:
    """Whether all pixels and all vertices of one outline lie inside another."""
    start = np.maximum(outer.corner, inner.corner)
    stop = np.minimum(outer.corner + outer.covered.shape, inner.corner + inner.covered.shape).clip(start)
    in_outer = outer.covered[tuple(map(slice, start - outer.corner, stop - outer.corner))]
    in_inner = inner.covered[tuple(map(slice, start - inner.corner, stop - inner.corner))]
    if np.count_nonzero(in_outer & in_inner) < np.count_nonzero(inner.covered):
        return False
    return _holds_points(outer, inner.vertices)


def _covers(outline: Outline, pixels: np.ndarray) -> np.ndarray:
    index = pixels.astype(int) - outline.corner
    clipped = index.clip(0, np.array(outline.covered.shape) - 1)
    return outline.covered[clipped[:, 0], clipped[:, 1]] & (index == clipped).all(axis=1)


def _holds_points(outline: Outline, points: np.ndarray) -> bool:
    """Whether all points lie inside the outline, or on it but for rounding."""
    low, high = np.floor(points), np.ceil(points)
    neighbours = [
        low,
        high,
        np.column_stack([low[:, 0], high[:, 1]]),
        np.column_stack([high[:, 0], low[:, 1]]),
    ]
    well_inside = _covers(outline, np.vstack(neighbours)).reshape(4, -1).all(axis=0)
    doubtful = points[~well_inside]
    if not len(doubtful):
        return True
    steps = np.roll(outline.vertices, -1, axis=0) - outline.vertices
    squared_lengths = np.maximum((steps**2).sum(axis=1), 1e-12)
    for first in range(0, len(doubtful), _POINTS_AT_ONCE):
        to_point = doubtful[first : first + _POINTS_AT_ONCE, None] - outline.vertices
        spans_row = (to_point[..., 0] >= 0) != (to_point[..., 0] >= steps[:, 0])
        side = to_point[..., 1] * steps[:, 0] - to_point[..., 0] * steps[:, 1]
        inside = (spans_row & (side * steps[:, 0] > 0)).sum(axis=1) % 2 == 1
        outside = to_point[~inside]
        along = ((outside * steps).sum(axis=2) / squared_lengths).clip(0, 1)
        distances = np.linalg.norm(outside - along[..., None] * steps, axis=2).min(axis=1)
        if (distances > _TOUCHING).any():
            return False
    return True
