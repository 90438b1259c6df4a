"""The scans that an image corrector learns from: a row of columns for each, and voxels only on demand."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.data.fill import with_fill_stated
from radharm.data.planes import Turn, standard_turn
from radharm.data.scan import Acquisition, Box, Roi, Scan, moved_rois
from radharm.data.status import OK
from radharm.errors import CaseError, InputError
from radharm.plugin.fitting.rows import Rows

#: Opens the scan of a table's row, given the row's position, and gives it with its ROIs.
Opener = Callable[[int], tuple[Scan, Sequence[Roi]]]


@dataclass(frozen=True, eq=False)
class OpenScan:
    """One of some `Scans`, ready to be read. It keeps the slices that it decodes, so let go of it soon.

    Args:
        scan: The image.
        rois: Its ROIs. A calibration scan may have none.
        row: Its columns, as `Rows` of length one.
        index: Its position among the `Scans` that it came from.

    Example:
        >>> from radharm.testing import example_scans
        >>> first = example_scans().open(0)
        >>> first.row.labels("acq_kernel")[0], first.rois[0].name
        ('SOFT', 'GTV')
    """

    scan: Scan
    rois: Sequence[Roi]
    row: Rows
    index: int


@dataclass(frozen=True, eq=False)
class Matched:
    """A scan after an image corrector.

    Args:
        scan: The corrected image, which is computed as it is read.
        rois: The ROIs on its grid.
        acquisition: The `acq_*` values that have changed.
        status: `ok`, or `extrapolated: REASON`.

    Example:
        >>> from radharm.testing import example_scan
        >>> Matched(example_scan().scan).status
        'ok'
    """

    scan: Scan
    rois: Sequence[Roi] = ()
    acquisition: Acquisition = field(default_factory=dict)
    status: str = OK


class Scans:
    """Scans with their columns. Each is opened anew when asked for, so a cohort never fills the memory.

    A loop over them gives each as an `OpenScan`, and passes over those that cannot be opened.

    Args:
        table: One row for each scan, with `patient_id`, `acq_*` and any other columns.
        opener: A function from a row's position to its scan and ROIs.
        masked: Which scans come with a mask. By default, all.

    Attributes:
        rows: The scans' columns, with one row for each scan.
        unreadable: Why a scan could not be opened or read, by its position in the table.

    Example:
        >>> from radharm.testing import example_scans
        >>> scans = example_scans(patients=1)
        >>> [(one.row.labels("acq_kernel")[0], one.scan.modality) for one in scans]
        [('SOFT', 'CT'), ('SHARP', 'CT')]
    """

    def __init__(self, table: pd.DataFrame, opener: Opener, masked: np.ndarray | None = None) -> None:
        self._masked = np.ones(len(table), dtype=bool) if masked is None else masked
        self.rows = Rows(table, own_status=True)
        self.unreadable: dict[int, str] = {}
        self._opener = opener

    @classmethod
    def from_scans(
        cls, scans: Sequence[Scan], columns: Any = None, rois: Sequence[Sequence[Roi]] | None = None
    ) -> Self:
        """Gather scans that are in memory.

        Args:
            scans: The scans.
            columns: A DataFrame with a row for each scan, or what makes one, such as a dict of lists.
                Without a `patient_id`, each scan is of another patient.
            rois: The ROIs of each scan. By default there are none.

        Returns:
            The scans, to fit an image corrector on.

        Example:
            >>> import numpy as np, radharm
            >>> scan = radharm.Scan.from_array(np.zeros((1, 8, 8)))
            >>> len(radharm.Scans.from_scans([scan, scan], {"acq_kernel": ["B30f", "B50f"]}))
            2
        """
        table = pd.DataFrame(index=range(len(scans))) if columns is None else pd.DataFrame(columns)
        if len(table) != len(scans):
            raise InputError(f"There are {len(scans)} scans, and columns for {len(table)}.")
        defaults = {
            "patient_id": [f"scan {number}" for number in range(len(scans))],
            "modality": [scan.modality for scan in scans],
        }
        table = table.assign(**{name: cells for name, cells in defaults.items() if name not in table})
        masked = np.array([len(own) > 0 for own in rois]) if rois else None
        return cls(table, lambda position: (scans[position], rois[position] if rois else ()), masked)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[OpenScan]:
        for index in range(len(self)):
            try:
                yield self.open(index)
            except CaseError:
                continue

    @property
    def patients(self) -> np.ndarray:
        """Each scan's `patient_id`. Do not keep these in a corrector's state."""
        return self.rows.labels("patient_id")

    @property
    def masked(self) -> np.ndarray:
        """Which scans come with a mask."""
        return self._masked[self.rows.positions]

    def where(self, chosen: np.ndarray) -> Self:
        """Select scans by a mask or by positions."""
        subset = copy.copy(self)
        subset.rows = self.rows.where(chosen)
        return subset

    def open(self, index: int) -> OpenScan:
        """Open one scan. Its voxels are decoded only as they are read.

        Args:
            index: Its position among these scans.

        Returns:
            The scan, with its ROIs and columns.

        Raises:
            CaseError: It cannot be opened. If `learn` lets this pass, it is run again without that scan.

        Example:
            >>> from radharm.testing import example_scans
            >>> example_scans().open(1).row.labels("acq_kernel")[0]
            'SHARP'
        """
        position = int(self.rows.positions[index])
        try:
            scan, rois = self._opener(position)
        except CaseError as error:
            self.unreadable[position] = str(error)
            raise
        watched = replace(scan, source=partial(self._read, scan, position))
        return OpenScan(watched, rois, self.rows.where(np.array([index])), int(index))

    def _read(self, scan: Scan, position: int, box: Box) -> np.ndarray:
        try:
            return scan.source(box)
        except CaseError as error:
            self.unreadable[position] = str(error)
            raise


def with_new_rows(scans: Scans, check: Callable[[Scan], None]) -> Scans:
    """The same scans in the standard storage order, with nothing refused or noted. `check` may refuse one."""

    def opener(position: int) -> tuple[Scan, Sequence[Roi]]:
        scan, rois = scans._opener(int(scans.rows.positions[position]))
        check(scan)
        turn = standard_turn(scan)
        standard = with_fill_stated(turn.scan(scan))
        if turn == Turn():
            return standard, rois
        return standard, moved_rois(rois, lambda roi: turn.roi(roi, scan.grid))

    return Scans(scans.rows.table, opener, scans.masked)
