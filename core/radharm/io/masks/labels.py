"""Label maps in NIfTI, NRRD or MetaImage files: one ROI for each value other than 0."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from radharm.data.scan import Grid
from radharm.errors import CaseError
from radharm.io import limits
from radharm.io.images.reading import ImageFile, stem
from radharm.io.masks.region import NoVolumeError, Region, moved

# How far arithmetic in single precision, or a scale factor, may have moved a label.
_LEAST_ROUNDING, _MOST_ROUNDING = 1e-3, 0.1


def whole_labels(file: ImageFile) -> np.ndarray:
    """Read the file's layers, and round their values if all are very close to whole numbers."""
    layers = file.read().layers
    if layers.dtype.kind == "f":
        used = layers != 0
        values = layers[used]
        tolerance = np.clip(0.51 * file.step, _LEAST_ROUNDING, _MOST_ROUNDING)
        if np.isfinite(values).all() and (np.abs(values - np.rint(values)) <= tolerance).all():
            layers[used] = np.rint(values)
    return layers


def _distinct(values: np.ndarray) -> np.ndarray:
    if values.size and values.min() == values.max():
        return values[:1]  # Most masks have one label, and this saves sorting their voxels.
    return np.unique(values)


def label_boxes(labels: np.ndarray, background: int = 0) -> dict[int, tuple[slice, ...]]:
    """Each label's bounding box, in one pass however many labels there are."""
    used = Region.cropped(labels != background, (0, 0, 0))
    box = tuple(map(slice, used.corner, used.corner + used.mask.shape))
    present = labels[box][used.mask]
    values = _distinct(present)
    if not np.isfinite(values).all() or (values != np.rint(values)).any():
        raise CaseError("the mask holds values that are not whole numbers: threshold it first")
    if len(values) > limits.MAX_LABELS:
        raise CaseError(f"the mask holds {len(values):,} labels; the limit is {limits.MAX_LABELS:,}")
    if len(values) <= 1:
        return {int(value): box for value in values}

    from scipy.ndimage import find_objects

    ranks = np.zeros(used.mask.shape, dtype=np.uint16)
    ranks[used.mask] = np.searchsorted(values, present) + 1
    boxes = {}
    for value, cropped_box in zip(values, find_objects(ranks), strict=True):
        start, stop = np.array([(part.start, part.stop) for part in cropped_box]).T + used.corner
        boxes[int(value)] = tuple(map(slice, start, stop))
    return boxes


def label_region(labels: np.ndarray, value: int, box: tuple[slice, ...]) -> Region:
    return Region(labels[box] == value, np.array([part.start for part in box]))


@dataclass(frozen=True, eq=False)
class LabelShape:
    """One ROI of a label map, as voxels of that file's own grid."""

    voxels: Region
    grid: Grid

    def points(self) -> np.ndarray:
        return self.grid.to_patient(self.voxels.corners())

    def content(self) -> bytes:
        return self.points().tobytes() + self.voxels.mask.tobytes()

    def region(self, grid: Grid) -> Region:
        return moved(self.voxels, self.grid, grid)


class _Label(NamedTuple):
    layer: int
    value: int
    box: tuple[slice, ...]


class LabelMap:
    """ROIs are named `label_1`, `label_2`..., or as the file's header names them.

    The voxels are not kept here. `read` gives them, and is `whole_labels` behind the caller's cache.
    """

    def __init__(
        self, path: Path, read: Callable[[ImageFile], np.ndarray], label: int | None, layer: int | None
    ) -> None:
        self.file = ImageFile.open(path)
        self._read = read
        layers = read(self.file)
        all_labels = []
        try:
            for layer_index, labels in enumerate(layers):
                if layer in (None, layer_index):
                    for value, box in label_boxes(labels).items():
                        all_labels.append(_Label(layer_index, value, box))
        except CaseError as error:
            raise CaseError(f"{path}: {error}") from error
        if not all_labels:
            raise CaseError(f"{path}: the mask is empty")
        self._labels = [one for one in all_labels if label in (None, one.value)]
        if not self._labels:
            present = ", ".join(str(one.value) for one in all_labels[:30])
            raise CaseError(f"{path}: the mask has no label {label}; its labels are {present}")
        slicer_names, table = _slicer_names(self.file.metadata), _label_table(self.file)
        rois = []
        #: A label that a NIfTI file's header names can still be chosen by its number.
        self.aliases: dict[int, str] = {}
        for number, one in enumerate(self._labels, start=1):
            name = f"label_{one.value}"
            if self.file.layers > 1:
                name = f"layer_{one.layer}_{name}"
            elif one.value in table:
                self.aliases[number], name = name, table[one.value]
            rois.append((number, slicer_names.get((one.layer, one.value)) or name))
        self.rois: Sequence[tuple[int, str]] = rois

    def shape(self, number: int) -> LabelShape:
        layer, value, box = self._labels[number - 1]
        return LabelShape(label_region(self._read(self.file)[layer], value, box), self.file.grid)


class OrganMask:
    """A file in a folder of masks. It is named after its one ROI, and read only if that is chosen."""

    def __init__(self, path: Path, read: Callable[[ImageFile], np.ndarray]) -> None:
        self.rois: Sequence[tuple[int, str]] = [(1, stem(path))]
        self._path = path
        self._read = read

    @cached_property
    def file(self) -> ImageFile:
        return ImageFile.open(self._path)

    def shape(self, number: int) -> LabelShape:
        layers = self._read(self.file)
        try:
            boxes = label_boxes(layers[0])
        except CaseError as error:
            raise CaseError(f"{self._path}: {error}") from error
        if len(boxes) > 1 or len(layers) > 1:
            raise CaseError(
                f"{self._path} holds several labels or layers, but each file in a folder of masks must be "
                "one ROI. If it is a label map, give it as the mask"
            )
        if not boxes:  # Programs write an empty mask for an organ that the scan does not show.
            raise NoVolumeError("its mask is empty")
        ((value, box),) = boxes.items()
        return LabelShape(label_region(layers[0], value, box), self.file.grid)


def _label_table(file: ImageFile) -> dict[int, str]:
    """The labels' names in a NIfTI header's extension, as TotalSegmentator and Workbench write them."""
    _, start, rest = file.extensions().partition(b"<LabelTable>")
    body, end, _ = rest.partition(b"</LabelTable>")
    try:
        table = ElementTree.fromstring(start + body + end)
    except ElementTree.ParseError:
        return {}
    names = {label.get("Key", ""): (label.text or "").strip() for label in table.iter("Label")}
    return {int(key): name for key, name in names.items() if key.isdecimal() and name}


def _slicer_names(metadata: dict[str, str]) -> dict[tuple[int, int], str]:
    """The segments' names in a .seg.nrrd file, by layer and label."""
    names = {}
    for key, name in metadata.items():
        match = re.fullmatch(r"Segment(\d+)_Name", key)
        if match:
            layer = metadata.get(f"Segment{match[1]}_Layer", match[1])
            value = metadata.get(f"Segment{match[1]}_LabelValue", "1")
            if layer.isdecimal() and value.isdecimal():
                names[int(layer), int(value)] = name
    return names
