"""The image corrector contract: fitted on scans, frozen, and applied to a scan before extraction."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd

from radharm.data.columns import patient_columns
from radharm.data.fill import with_fill_stated
from radharm.data.planes import PLANE_FAULTS, Turn, require_acquired_plane, standard_turn
from radharm.data.scan import Acquisition, Grid, Roi, Scan, moved_rois
from radharm.data.status import Cause, reason_of
from radharm.errors import CaseError, InputError, counted, listed
from radharm.options.roles import Role
from radharm.options.section import Names
from radharm.plugin.fitted_step import FittedStep
from radharm.plugin.fitting.rows import Rows, has_other_label, refusal_counts
from radharm.plugin.image_correctors.scans import Matched, Scans, with_new_rows
from radharm.plugin.image_correctors.voxels import roi_on_grid, same_grid
from radharm.plugin.state import StoredState

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TransferCurve:
    """What an image corrector does to the scans of one batch. Curves with the same labels share a plot.

    Args:
        batch: The batch's name, for the legend.
        x: The positions along the horizontal axis.
        y: The curve's value at each position.
        x_label: The meaning and the unit of `x`.
        y_label: The meaning and the unit of `y`.
        note: What the curve was learned from, in a few words.

    Example:
        >>> import numpy as np
        >>> frequency = np.linspace(0, 1, 50)
        >>> TransferCurve("B50f", frequency, np.exp(-4 * frequency**2), note="from 1 pair").y_label
        'Gain'
    """

    batch: str
    x: np.ndarray
    y: np.ndarray
    x_label: str = "Spatial frequency (cycles/mm)"
    y_label: str = "Gain"
    note: str = ""

    def __post_init__(self) -> None:
        if np.ndim(self.x) != 1 or np.shape(self.x) != np.shape(self.y):
            raise ValueError("A curve's x and y must be one-dimensional and of one length.")


_ANOTHER = "it has another {}"
_FITTED_AS_STORED = "radharm 0.2.0 may have fitted this model in another plane than the scan's; fit it again"


class ImageCorrector(FittedStep):
    """Write `learn` and `correct`; this class picks the scans, moves their ROIs and writes `status`.

    `learn` keeps what it finds in attributes that end in `_`, which a model file stores. To correct by
    batch, subclass `BatchImageCorrector`.

    `learn`, `correct` and `move_roi` see every scan in one storage order: the first axis runs across the
    acquired slices, and each index grows to the patient's left, back or head. The result is turned back.

    Args:
        only: Correct only the scans with these labels, such as `{sequence: T2}`. Others pass unchanged.
        fit_on: Learn only from the scans with these labels, such as `{patient_id: phantom}`.

    Attributes:
        scans_: How many scans the fit used.
        left_out_: How many scans it left out, for each reason.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm.testing import example_scans
        >>> from radharm.toolkit import filtered_scan
        >>> class Centre(radharm.ImageCorrector):
        ...     name = "centre"
        ...     def learn(self, scans):
        ...         self.mean_ = float(np.mean([one.scan.read().mean() for one in scans]))
        ...     def correct(self, scan, row):
        ...         return filtered_scan(scan, lambda voxels: voxels - self.mean_)
        >>> Centre().fit(example_scans(patients=2)).summary()
        'centre: corrects images, fitted on 4 scans'
    """

    corrects_images: ClassVar[bool] = True
    #: Whether scans without a mask, such as a phantom's, take part in the fit.
    learns_from_unmasked_scans: ClassVar[bool] = True
    #: Whether the method treats slices differently from rows and columns. A scan is then refused if its
    #: plane of acquisition is not known, or if it was reformatted to another.
    needs_acquired_plane: ClassVar[bool] = False

    only: Annotated[Mapping[str, Names] | None, Role.FIT_ON] = None
    fit_on: Annotated[Mapping[str, Names] | None, Role.FIT_ON] = None

    state_version = 2
    scans_: int = field(init=False)
    left_out_: dict[str, int] = field(init=False)
    fitted_as_stored_: bool = field(init=False)

    @classmethod
    def upgrade_state(cls, state: StoredState, version: int) -> StoredState:
        return {**state, "fitted_as_stored_": True}

    def learn(self, scans: Scans) -> None:
        """Learn the correction, and keep it in attributes that end in `_`. By default, learn nothing.

        Args:
            scans: The training scans. Keep only one or two open at a time.

        Example:
            >>> from radharm import ImageCorrector
            >>> class Mine(ImageCorrector):
            ...     def learn(self, scans):
            ...         self.highest_ = float(max(one.scan.read().max() for one in scans))
        """

    def correct(self, scan: Scan, row: Rows) -> Scan | Matched:
        """Correct a scan from itself and the learned state alone.

        Args:
            scan: The scan. Do not write to what it reads.
            row: Its columns, as `Rows` of length one. Call `row.mark` for a doubtful scan.

        Returns:
            A scan that computes each box as it is read, or `scan` itself if nothing changes. If it has
            another grid, the ROIs follow by `move_roi`. To state `acq_*` values that only the voxels show,
            give `Matched(scan, acquisition=values)`.

        Raises:
            CaseError: The scan cannot be corrected. The message becomes its rows' status.

        Example:
            >>> from radharm import ImageCorrector
            >>> from radharm.toolkit import filtered_scan
            >>> class Mine(ImageCorrector):
            ...     def correct(self, scan, row):
            ...         return filtered_scan(scan, lambda voxels: voxels / self.highest_)
        """
        raise NotImplementedError

    def changed_acquisition(self, row: Rows) -> Acquisition:
        """Give the `acq_*` values that the corrected scan has in place of its own, for the later steps."""
        return {}

    def move_roi(self, roi: Roi, before: Grid, after: Grid) -> Roi:
        """Move an ROI to the corrected scan's grid, `after`, or raise `CaseError` if nothing is left of it.

        By default it takes the voxels that it half fills.
        """
        return roi_on_grid(roi, before, after)

    def slice_reach_mm(self) -> float:
        """Say how far beyond an ROI's slices the correction looks, so that a node can wait for those slices.

        It is 0 for a filter within slices. The default, infinity, stands for the whole series.
        """
        return math.inf

    def common_scale(self) -> float | None:
        """If all scans are put on one intensity scale, give the width of the range that most voxels lie in.

        An extractor then keeps that scale. The default, None, says that the unit is unchanged.
        """
        return None

    def curves(self) -> list[TransferCurve]:
        """Give what was learned as curves for the report of `run`, usually one for each batch."""
        return []

    def fit(self, scans: Scans) -> Self:
        """Learn from scans. Those that cannot be read are left out.

        Args:
            scans: The training scans.

        Returns:
            This corrector, fitted.

        Raises:
            InputError: An option is wrong, a column is absent, or no scan is usable.

        Example:
            >>> from radharm import ImageCorrector
            >>> from radharm.testing import example_scans
            >>> ImageCorrector().fit(example_scans(patients=1)).scans_
            2
        """
        vars(self).pop("scans_", None)
        self._start_fit()
        self._fit(scans)
        return self

    def adopt(self, scans: Scans) -> Self:
        """Give a copy with the scans' new batches added, or this corrector itself if they have none."""
        return self

    def transform(
        self, scan: Scan, columns: Mapping[str, Any] | None = None, rois: Sequence[Roi] = ()
    ) -> Matched:
        """Correct one scan.

        Args:
            scan: The scan.
            columns: Its values of `columns_needed()`, such as `{"acq_kernel": "B50f"}`.
            rois: ROIs that are to follow it.

        Returns:
            The corrected `scan`, its `rois`, the changed `acquisition` values and a `status`.

        Raises:
            CaseError: The scan cannot be corrected, as when its batch was not seen in the fit.
            InputError: The corrector is not fitted, or a column is absent.

        Example:
            >>> from radharm import ImageCorrector
            >>> from radharm.testing import example_scan, example_scans
            >>> class Same(ImageCorrector):
            ...     def correct(self, scan, row):
            ...         return scan
            >>> Same().fit(example_scans()).transform(example_scan().scan).status
            'ok'
        """
        row = self._checked_row({"modality": scan.modality, **(columns or {})})
        if row is None:
            return Matched(scan, rois)
        self._check_plane(scan)
        turn = standard_turn(scan)
        if self.fitted_as_stored_ and self.needs_acquired_plane and turn.order[0] != 0:
            row.mark(np.array([0]), _FITTED_AS_STORED)
        standard = with_fill_stated(turn.scan(scan))
        corrected = self.correct(standard, row)
        _raise_if_refused(row)
        acquisition = dict(self.changed_acquisition(row))
        if isinstance(corrected, Matched):
            acquisition.update(corrected.acquisition)
            corrected = corrected.scan
        if not isinstance(corrected, Scan):
            raise self._wrong_result(type(corrected).__name__, "a Scan")
        if corrected is standard:
            corrected = scan
        else:
            padded = (scan.grid, turn.back.scan(standard).stated_padding)
            filled = replace(scan, padded=padded, fill_is_stated=standard.fill_is_stated)
            corrected = _turned_back(corrected, turn, filled)
        if not same_grid(scan.grid, corrected.grid):
            rois = moved_rois(rois, lambda roi: follow_step(self, roi, scan, corrected.grid))
        return Matched(corrected, rois, acquisition, row.status[0])

    def summary(self) -> str:
        """Say what the fit learned, in a few lines."""
        self._require_fit()
        scans = counted(self.scans_, "scan")
        # Scans that `only` lets pass are no loss to the fit.
        passing = {_ANOTHER.format(name) for name in self.only or () if name not in (self.fit_on or ())}
        left_out = {reason: count for reason, count in self.left_out_.items() if reason not in passing}
        which = "".join(f" of {name} {listed(labels)}" for name, labels in (self.only or {}).items())
        return self._summary(f"corrects images{which}, fitted on {scans}", "scans", left_out)

    def _fit(self, scans: Scans) -> None:
        for name in patient_columns(self.only or ()):
            raise InputError(
                f"{self.name}: `only` cannot choose by {name}, since a model holds no patient's ID and would "
                "then correct no scan. Choose by another column, or use `fit_on` to learn from these scans."
            )

        def attempt(candidates: Scans) -> None:
            self.prepare_fit(candidates.rows.usable())
            self.check_rows(candidates.rows.usable())
            self.learn(self._usable(candidates))

        rows = self._without_unreadable(scans, attempt)
        self.left_out_, self.fitted_as_stored_ = refusal_counts(rows), False
        self.scans_ = len(rows.usable())

    def _without_unreadable(self, scans: Scans, attempt: Callable[[Scans], None]) -> Rows:
        """Call `attempt` on the training scans, and again without those that turned out to be unreadable."""
        unreadable: dict[int, str] = {}
        while True:
            candidates = with_new_rows(scans, self._check_plane)
            # Any other cause would name files, and a model holds no paths.
            reasons = [
                cause if cause in PLANE_FAULTS else "it cannot be read" for cause in unreadable.values()
            ]
            candidates.rows.refuse(np.array(list(unreadable), dtype=int), reasons)
            for labels in (self.only, self.fit_on):
                _refuse_other_labels(candidates.rows, labels)
            self._usable(candidates)
            try:
                attempt(candidates)
            except (CaseError, InputError):
                if candidates.unreadable.keys() <= unreadable.keys():
                    raise
            if candidates.unreadable.keys() <= unreadable.keys():
                return candidates.rows
            unreadable.update(candidates.unreadable)
            for cause in candidates.unreadable.values():
                log.warning("%s learns without a scan: %s", self.name, cause)

    def _check_plane(self, scan: Scan) -> None:
        if self.needs_acquired_plane:
            require_acquired_plane(scan)

    def _usable(self, scans: Scans) -> Scans:
        usable = scans.where(~scans.rows.refused)
        if not len(usable):
            raise self._too_little_data("has no scan to learn from", scans.rows)
        return usable

    def _checked_row(self, columns: Mapping[str, Any]) -> Rows | None:
        """A scan's row after `check_rows`, or None if the option `only` lets the scan pass unchanged."""
        self._require_fit()
        row = Rows(pd.DataFrame([columns]), own_status=True)
        for name in self.only or ():
            if name not in row or not row.labels(name)[0]:
                raise CaseError(f"{name} {Cause.MISSING}")
        _refuse_other_labels(row, self.only)
        if row.refused[0]:
            return None
        self.check_rows(row)
        _raise_if_refused(row)
        return row

    def _require_fit(self) -> None:
        if not hasattr(self, "scans_"):
            raise InputError(f"Fit {self.name} before correcting with it.")
        self._require_valid_options()


def _turned_back(corrected: Scan, turn: Turn, original: Scan) -> Scan:
    """A corrected scan in the original's storage order, with what the later steps must know of it."""
    result = turn.back.scan(corrected)
    if same_grid(result.grid, original.grid):
        return replace(original, source=result.source, modality=result.modality)
    # New voxels may be cubes, or coarsest along another axis.
    return replace(result, slice_axis=turn.order[0])


def follow_step(step: ImageCorrector, roi: Roi, before: Scan, after: Grid) -> Roi:
    """Move an ROI of a scan to the grid that a step gave it. Both are in the scan's own storage order."""
    turn = standard_turn(before)
    standard = turn.grid(after)
    moved = step.move_roi(turn.roi(roi, before.grid), turn.grid(before.grid), standard)
    return turn.back.roi(moved, standard)


def _refuse_other_labels(rows: Rows, labels: Mapping[str, Sequence[str]] | None) -> None:
    for name, wanted in (labels or {}).items():
        rows.refuse(has_other_label(rows, name, wanted), _ANOTHER.format(name))


def _raise_if_refused(row: Rows) -> None:
    if row.refused[0]:
        raise CaseError(reason_of(row.status[0]))


def acquisition_after(step: ImageCorrector, columns: Mapping[Any, Any]) -> Acquisition:
    """The `acq_*` values that a step changes, without opening the scan. Raises `CaseError` if it refuses."""
    row = step._checked_row(columns)
    if row is None:
        return {}
    return step.changed_acquisition(row)


def common_scale_of(step: ImageCorrector, columns: Mapping[str, Any]) -> float | None:
    """A step's `common_scale`, or None for a scan that it refuses or lets pass unchanged."""
    width = step.common_scale()
    try:
        if width is None or step._checked_row(columns) is None:
            return None
    except CaseError:
        return None
    return width
