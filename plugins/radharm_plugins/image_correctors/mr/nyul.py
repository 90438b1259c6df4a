"""Nyúl and Udupa's standardization of MR intensities by histogram landmarks."""

from collections import defaultdict
from dataclasses import field
from functools import cache

import numpy as np

from radharm import CaseError, InputError, Rows, Scan, Scans
from radharm.toolkit import TransferCurve, filtered_scan
from radharm_plugins.citations import NYUL
from radharm_plugins.image_correctors.mr.base import MrCorrector, body_mask, finite_voxels, is_centred

PERCENTILES = np.array([1.0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 99])


class Nyul(MrCorrector):
    """Puts MR scans on one scale of brightness. Percentiles are mapped, and what lies between them linearly.

    The landmarks are the 1st and 99th percentile and the deciles of the body, without the air. The standard
    scale is their mean over the training scans, each stretched to run from `low` to `high`. Each of the
    config's `sequences` has a scale of its own.

    Args:
        low: The value that the 1st percentile gets.
        high: The value that the 99th percentile gets.

    Attributes:
        scales_: The value that each landmark gets, by sequence. The name is empty without sequences.
        scale_sizes_: How many scans each scale was learned from.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm_plugins.image_correctors.mr.nyul import Nyul
        >>> scan = radharm.Scan.from_array(np.arange(100.0, 612).reshape(8, 8, 8), modality="MR")
        >>> standard = Nyul().fit(radharm.Scans.from_scans([scan])).transform(scan).scan.read()
        >>> np.percentile(standard, [1, 99]).round().tolist()
        [1.0, 100.0]
    """

    name = "nyul"
    citations = NYUL

    low: float = 1.0
    high: float = 100.0

    state_version = 1
    scales_: dict[str, list[float]] = field(init=False)
    scale_sizes_: dict[str, int] = field(init=False)

    def learn(self, scans: Scans) -> None:
        if not self.low < self.high:
            raise InputError(f"nyul's low ({self.low:g}) must be less than its high ({self.high:g}).")
        stretched = defaultdict(list)
        for one in scans:
            try:
                marks = self._landmarks(one.scan)
            except CaseError:
                one.row.refuse(np.array([0]), "it has no distinct, positive landmarks")
                continue
            stretched[_sequence(one.row)].append(np.interp(marks, marks[[0, -1]], [self.low, self.high]))
        if not stretched:
            raise InputError(
                "nyul has no scan to learn from: none has distinct percentiles above zero. "
                "Were the scans normalized before?"
            )
        self.scales_ = {name: np.mean(marks, axis=0).tolist() for name, marks in sorted(stretched.items())}
        self.scale_sizes_ = {name: len(stretched[name]) for name in self.scales_}

    def correct(self, scan: Scan, row: Rows) -> Scan:
        sequence = _sequence(row)
        if sequence not in self.scales_ and "" in self.scales_:
            sequence = ""
        if not sequence and sequence not in self.scales_:
            raise CaseError("sequence is missing")
        if sequence not in self.scales_:
            raise CaseError(f"nyul was not fitted on the sequence {sequence!r}")
        # The landmarks need the whole scan, so they are put off until a voxel is read.
        marks, scale = cache(lambda: self._landmarks(scan)), np.array(self.scales_[sequence])
        return filtered_scan(scan, lambda voxels: _mapped(voxels, marks(), scale))

    def common_scale(self) -> float:
        return self.high - self.low

    def findings(self) -> list[str]:
        lines = super().findings()
        for sequence, scale in self.scales_.items():
            values = ", ".join(f"{value:.4g}" for value in scale)
            lines.append(f"standard scale{f' of {sequence}' if sequence else ''}: {values}")
        return lines

    def curves(self) -> list[TransferCurve]:
        curves = []
        for sequence, scale in self.scales_.items():
            labels = ("Percentile", "Standard intensity")
            note = f"scans in the fit: {self.scale_sizes_[sequence]}"
            curves.append(TransferCurve(sequence or "all scans", PERCENTILES, np.array(scale), *labels, note))
        return curves

    def _landmarks(self, scan: Scan) -> np.ndarray:
        """Compute the percentiles of the body. Raises CaseError if they are all equal."""
        voxels, padding = finite_voxels(scan)
        # In a z-scored scan, the darker tissue is negative and would pass for air.
        if self.finds_body_ and (voxels > 0).any() and is_centred(voxels):
            raise CaseError("nyul needs positive intensities in the body. Was the scan normalized before?")
        body = voxels[body_mask(voxels, padding) if self.finds_body_ else voxels > 0].astype(np.float64)
        if not body.size:
            raise CaseError("the scan has no voxel above zero and above its noise")
        marks = np.percentile(body, PERCENTILES, overwrite_input=True)
        if marks[0] == marks[-1]:
            raise CaseError("the scan's landmarks are equal: nearly all of the body has one value")
        return marks


def _mapped(voxels: np.ndarray, marks: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Map values linearly between the landmarks, and continue the first and the last line beyond them.

    Landmarks can be equal where a scan has few distinct values. Their value then gets
    the lowest of their places on the scale.
    """
    starts = np.flatnonzero(np.diff(marks) > 0)
    slopes = np.diff(scale)[starts] / np.diff(marks)[starts]
    line = np.searchsorted(marks[starts], voxels).clip(1) - 1
    at_start = np.where(voxels <= marks[0], scale[0], scale[starts][line])
    return at_start + slopes[line] * (voxels - marks[starts][line])


def _sequence(row: Rows) -> str:
    return str(row.labels("sequence")[0]) if "sequence" in row else ""
