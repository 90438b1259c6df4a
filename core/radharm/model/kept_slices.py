"""Keeping corrected slices on disk during a fit, so that its passes over a cohort compute each only once."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Lock
from typing import IO

import numpy as np

from radharm.data.planes import find_slice_axis
from radharm.data.scan import Box, Scan
from radharm.errors import CaseError

_MOST_BYTES = 2**32
_MOST_VOXELS_AT_ONCE = 2**24


class SliceFile:
    """Arrays in a temporary file, up to 4 GB and a quarter of the free space."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, Lock()
        self._room = min(_MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def keep(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Write an array, and give a function that reads it."""
        shape, dtype, size = array.shape, array.dtype, array.nbytes
        with self._lock:
            start = self._file.seek(0, 2)
            self._room -= self._file.write(array.tobytes())

        def read() -> np.ndarray:
            with self._lock:
                self._file.seek(start)
                return np.frombuffer(self._file.read(size), dtype).reshape(shape)

        return read


def without_voxels(scan: Scan) -> Scan:
    """A scan's geometry alone, which holds no memory."""
    return replace(scan, source=np.empty((0, 0, 0)).__getitem__, padded=None)


class KeptSlices:
    """The slices of one scan that have been read. With `all_at_once`, the first reading keeps every slice."""

    def __init__(self, scan: Scan, file: SliceFile, all_at_once: bool) -> None:
        self._bare, self._file, self._reads_ahead = without_voxels(scan), file, all_at_once
        self._axis = find_slice_axis(scan.grid, scan.slice_axis)
        self._voxels: dict[int, Callable[[], np.ndarray]] = {}
        self._padding: dict[int, Callable[[], np.ndarray]] = {}

    def scan(self, computed: Callable[[], Scan]) -> Scan:
        """The scan again. `computed` is called only for a box with a slice that is not kept."""

        def source(box: Box) -> np.ndarray:
            if not self._holds(box, computed):
                return computed().read(box)
            return self._gathered(box, [self._voxels[index] for index in self._indices(box)])

        def padding(box: Box) -> np.ndarray | None:
            if not self._holds(box, computed):
                return computed().stated_padding(box)
            if self._padding.keys().isdisjoint(self._indices(box)):
                return None
            none = np.zeros(np.delete(self._bare.grid.shape, self._axis), dtype=bool).view
            return self._gathered(box, [self._padding.get(index, none) for index in self._indices(box)])

        return replace(self._bare, source=source, padded=(self._bare.grid, padding))

    def _indices(self, box: Box) -> range:
        return range(box[self._axis].start, box[self._axis].stop)

    def _gathered(self, box: Box, planes: Sequence[Callable[[], np.ndarray]]) -> np.ndarray:
        within = box[: self._axis] + box[self._axis + 1 :]
        return np.stack([plane()[within].copy() for plane in planes], self._axis)

    def _holds(self, box: Box, computed: Callable[[], Scan]) -> bool:
        """Keep the box's slices as far as there is room, and say whether all of them are kept."""
        wanted = self._indices(box)
        if self._reads_ahead:
            self._reads_ahead = False
            with suppress(CaseError):  # The fault may lie in a slice that nothing will ask for.
                self._keep(range(self._bare.grid.shape[self._axis]), computed)
        self._keep(wanted, computed)
        return bool(wanted) and all(index in self._voxels for index in wanted)

    def _keep(self, wanted: range, computed: Callable[[], Scan]) -> None:
        shape = self._bare.grid.shape
        most = max(_MOST_VOXELS_AT_ONCE * shape[self._axis] // max(int(np.prod(shape)), 1), 1)
        while not self._file.is_full and (lacking := [one for one in wanted if one not in self._voxels]):
            part = slice(lacking[0], min(lacking[-1] + 1, lacking[0] + most))
            z, y, x = (part if axis == self._axis else slice(None) for axis in range(3))
            voxels, padding = computed().read((z, y, x)), computed().stated_padding((z, y, x))
            for index in lacking:
                if index < part.stop:
                    if padding is not None:
                        self._padding[index] = self._file.keep(padding.take(index - part.start, self._axis))
                    self._voxels[index] = self._file.keep(voxels.take(index - part.start, self._axis))
