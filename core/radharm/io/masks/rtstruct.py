"""RT structure sets. A voxel is inside an ROI when its centre is inside a contour or on it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, pairwise

import numpy as np
from pydicom.datadict import keyword_dict

from radharm.data.scan import Grid
from radharm.errors import CaseError
from radharm.io.dicom.elements import Elements
from radharm.io.dicom.header import Header, text
from radharm.io.dicom.mask_header import Image, named_images
from radharm.io.dicom.slabs import plane_numbers
from radharm.io.dicom.stream import describe_damage, open_bulk, read_contours
from radharm.io.masks.outlines import Outline, fill, on_centres, trace, without_rounding
from radharm.io.masks.region import SAME_PLACE, NoVolumeError, Region, lie_on_slices, nearest_planes

_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _XOR)
_OPEN = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_TOO_FEW_POINTS = "the ROI's contours have fewer than three points, so they enclose nothing"
_OTHER_POINTS = "ContourData does not hold the points that its contour declares"
_CONTOUR_DATA = keyword_dict["ContourData"]


def is_by_rt_utils(header: Header) -> bool:
    """Whether rt-utils wrote the file. It traces an array that has the series' own voxels."""
    return text(header.tags, "ManufacturerModelName") == "rt-utils"


class StructureSet:
    """An RTSTRUCT file. An ROI's points are parsed only when its shape is asked for."""

    def __init__(self, header: Header) -> None:
        self.rois: Sequence[tuple[int, str]] = header.rois
        self._location = header.location
        self._by_rt_utils = is_by_rt_utils(header)
        self._items: dict[int, list[Elements]] = {}
        with open_bulk(header) as stream:
            for item in read_contours(stream, header):
                self._items.setdefault(item.integer("ReferencedROINumber"), []).append(item)
            if len(dict(self.rois)) < len(self.rois):
                raise CaseError("two ROIs have the same number, so their contours cannot be told apart")

    def shape(self, number: int) -> "Contours":
        try:
            contours = []
            for item in self._items.get(number, []):
                contours += item.items("ContourSequence")
            kinds = [contour.text("ContourGeometricType").upper() for contour in contours]
            if not set(kinds) <= {*_CLOSED, *_OPEN}:
                raise ValueError("a contour has no valid ContourGeometricType")
            closed = [one for one, kind in zip(contours, kinds, strict=True) if kind in _CLOSED]
            polygons = _polygons(closed)
            sources = [named_images(contour.items("ContourImageSequence")) for contour in closed]
        except Exception as error:  # pydicom meets damage with errors of many types
            raise CaseError(f"{self._location}: {describe_damage(error)}") from error
        if not contours:
            raise NoVolumeError("the ROI has no contours")
        if not polygons:
            raise NoVolumeError(
                f"the ROI has only {' and '.join(sorted(set(kinds)))} contours, which enclose nothing"
            )
        # A contour that was written twice would cancel itself.
        distinct: dict[bytes, tuple[np.ndarray, list[Image]]] = {}
        for polygon, images in zip(polygons, sources, strict=True):
            if len(polygon):
                distinct.setdefault(polygon.tobytes(), (polygon, []))[1].extend(images)
        if not distinct:
            raise NoVolumeError(_TOO_FEW_POINTS)
        vertices, named = zip(*distinct.values(), strict=True)
        lengths = np.array([len(polygon) for polygon in vertices])
        return Contours(np.concatenate(vertices), lengths, _XOR in kinds, self._by_rt_utils, named)


def _polygons(contours: Sequence[Elements]) -> list[np.ndarray]:
    """Parse each ContourData from its bytes. This also works for long ones, which are stored as UN."""
    texts, counts = [], []
    for contour in contours:
        element = contour.raw.get(_CONTOUR_DATA)
        data = b""
        if element is not None and element.value:
            data = element.value.rstrip(b" \0")
        counts.append(data.count(b"\\") + 1 if data else 0)
        if counts[-1] != 3 * contour.integer("NumberOfContourPoints"):
            raise ValueError(_OTHER_POINTS)
        if data:
            texts.append(data)
    values = _parse_numbers(b"\\".join(texts)) if texts else np.empty(0)
    if not (np.abs(values) < 1e6).all():
        raise ValueError(_OTHER_POINTS)
    ends = pairwise(accumulate(counts, initial=0))
    return [values[start:stop].reshape(-1, 3) for start, stop in ends]


def _parse_numbers(data: bytes) -> np.ndarray:
    """Read decimals between backslashes. Arrow does so in half the time that NumPy takes, or less."""
    import pyarrow as pa
    import pyarrow.compute as pc

    # `pa.array` and `to_numpy` would import pandas, which workers otherwise do without.
    start_and_end = np.array([0, len(data)], np.int64)
    whole = pa.LargeStringArray.from_buffers(1, pa.py_buffer(start_and_end), pa.py_buffer(data))
    decimals = pc.ascii_trim_whitespace(pc.split_pattern(whole, "\\").values)
    try:
        return np.from_dlpack(decimals.cast(pa.float64()))
    except ValueError:
        raise ValueError("ContourData holds something other than numbers") from None


@dataclass(frozen=True, eq=False)
class Contours:
    """Closed polygons: their vertices in turn, how many each has, and the images that each names."""

    vertices: np.ndarray
    lengths: np.ndarray
    xor: bool = False
    by_rt_utils: bool = False
    sources: Sequence[Collection[Image]] = ()

    def anchors(self) -> np.ndarray:
        return self.vertices[np.cumsum(self.lengths) - self.lengths]

    def only(self, parts: Collection[int]) -> "Contours":
        kept = np.isin(np.arange(len(self.lengths)), list(parts))
        vertices, sources = self.vertices[np.repeat(kept, self.lengths)], list(compress(self.sources, kept))
        return replace(self, vertices=vertices, lengths=self.lengths[kept], sources=sources)

    def points(self) -> np.ndarray:
        return self.vertices

    def content(self) -> bytes:
        return self.vertices.tobytes() + self.lengths.tobytes()

    def region(self, grid: Grid) -> Region:
        """Fill the contours, and give each slice of the grid the nearest plane of them."""
        index, notes = self._indices(grid)
        lengths = self.lengths
        # In contours traced from a mask, one point is a lone voxel and two are a line of voxels.
        # In any other contours, they enclose nothing.
        if lengths.min() < 3 and not on_centres(index[:, 1:]):
            index, lengths = index[np.repeat(lengths >= 3, lengths)], lengths[lengths >= 3]
        if not len(lengths):
            raise NoVolumeError(_TOO_FEW_POINTS)
        plane_of, planes = _group_into_planes(index[:, 0], lengths)
        on_slices = lie_on_slices(planes)
        plane_spacing = 1.0
        if not on_slices and len(planes) > 1:
            plane_spacing = float(np.quantile(np.diff(planes), 0.5, method="lower"))
        chosen = nearest_planes(planes, plane_spacing)
        filled = self._filled(trace(index[:, 1:], lengths), plane_of)
        region = Region.from_planes({slice_index: filled[plane] for slice_index, plane in chosen.items()})
        notes += _skipped_slices(region.mask)
        if on_slices:
            return replace(region, notes=notes)
        notes += ("contours lie between slices: each slice takes the nearest",)
        return replace(region, notes=notes, between_slices=plane_spacing < 1 - SAME_PLACE)

    def _indices(self, grid: Grid) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return the vertices as indices of the grid, and a note if a writer's mistake was undone."""
        # NumPy is several times faster when each coordinate lies in one piece of memory.
        index = np.asfortranarray(grid.to_index(np.asfortranarray(self.vertices)))
        index[:, 1:] = without_rounding(index[:, 1:], self.lengths, grid.spacing[1:])
        if self.by_rt_utils and not on_centres(index[:, 1:]):
            # rt-utils swaps the distance between rows with the distance between columns.
            aspect = grid.spacing[1] / grid.spacing[2]
            meant = without_rounding(index[:, 1:] * (aspect, 1 / aspect), self.lengths, grid.spacing[1:])
            if on_centres(meant):
                index[:, 1:] = meant
                return index, ("rt-utils swapped the row and column spacing: undone",)
        return index, ()

    def _filled(self, outlines: Sequence[Outline], plane_of: np.ndarray) -> dict[int, Region]:
        by_plane: dict[int, list[Outline]] = {}
        for outline, plane in zip(outlines, plane_of.tolist(), strict=True):
            by_plane.setdefault(plane, []).append(outline)
        regions = {}
        for plane, in_plane in by_plane.items():
            pixels, corner = fill(in_plane, self.xor)
            regions[plane] = Region(pixels[None], np.array([0, *corner]))
        return regions


def _group_into_planes(vertex_depths: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the plane that each polygon lies in, and the planes' depths in slices, ascending."""
    starts = np.cumsum(lengths) - lengths
    lowest, highest = np.minimum.reduceat(vertex_depths, starts), np.maximum.reduceat(vertex_depths, starts)
    if (highest - lowest).max() > 0.5:
        raise CaseError(
            "the contours are not parallel to the image's slices: they were drawn on another image"
        )
    depths = (lowest + highest) / 2
    plane_of = plane_numbers(depths, SAME_PLACE)
    return plane_of, np.bincount(plane_of, depths) / np.bincount(plane_of)


def _skipped_slices(mask: np.ndarray) -> tuple[str, ...]:
    """Note the slices left blank between overlapping contours. Refuse an ROI that skips most slices."""
    drawn = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    gaps = []
    for low, high in pairwise(drawn):
        if high > low + 1 and (mask[low] & mask[high]).any():
            gaps.append(high - low - 1)
    if not gaps:
        return ()
    if len(gaps) > max(1, (len(drawn) - 1) / 2):
        raise CaseError(
            f"the ROI has contours on only {len(drawn)} of its {drawn[-1] - drawn[0] + 1} slices: "
            "interpolate them where it was drawn, or give the series of thicker slices that it is for"
        )
    return (f"no contour on {sum(gaps)} slice(s) inside the ROI",)
