"""Scores of `noise_match` on real CT slices, each at full and at a quarter of the dose."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import ndimage

from radharm import Roi, Scans
from radharm_plugins.extractors.native import Native
from radharm_plugins.image_correctors.noise_match import NoiseMatch
from tests.correctors.dose_pairs import DISC
from tests.correctors.kernel_pairs import CLASSES, read_scan

#: A texture is planted in this many discs of a slice at a time.
LESIONS = 5


class Pair:
    """One slice at both doses, with discs anywhere in its tissue."""

    def __init__(self, path, discs, random):
        self.full, self.quarter = (
            read_scan(path.parents[1] / dose / path.name) for dose in ("full", "quarter")
        )
        tissue = np.argwhere(self.full.read()[:, 14:-110, 14:-15] > -200)
        self.rois = [Roi.from_mask("disc", DISC, tuple(at.tolist())) for at in random.choice(tissue, discs)]
        pattern = ndimage.gaussian_filter(random.normal(size=self.full.grid.shape), (0, 1.5, 1.5))
        self.texture = np.rint(15 * pattern / pattern.std())

    def planted(self, scan):
        """The scan with a faint texture, of SD 15 HU, in the discs."""
        inside = np.any([roi.full_mask(scan.grid) for roi in self.rois], axis=0)
        return replace(scan, source=(scan.read() + inside * self.texture).__getitem__)

    def at_dose(self, fraction):
        """The slice at any lower dose: the noise that the quarter dose adds is scaled."""
        added = np.sqrt((1 / fraction - 1) / 3) * (self.quarter.read() - self.full.read())
        return replace(self.full, source=np.rint(self.full.read() + added).__getitem__)


def read_pairs(data, kernel, discs, step=1):
    random = np.random.default_rng(1)
    return [
        Pair(path, discs, random) for path in sorted(data.glob(f"dose_pairs/*_{kernel}/full/*.dcm"))[::step]
    ]


def matched(scan, target):
    return NoiseMatch().fit(Scans.from_scans([target])).transform(scan).scan


def features(pairs, scan_of):
    """A row for each disc, measured in the scan that `scan_of` gives for its pair."""
    extractor = Native(params={"featureClass": dict.fromkeys(CLASSES), "setting": {"force2D": True}})
    rows = []
    for pair in pairs:
        scan = scan_of(pair)
        if len(pair.rois) > LESIONS:
            scan = replace(scan, source=scan.read().__getitem__)
        rows += [extractor.extract(scan, roi) for roi in pair.rois]
    return pd.DataFrame(rows)


def planted_features(pairs, scan_of):
    """As `features`, with a few discs at a time, so that `planted` leaves most of the tissue as it is."""
    parts = []
    for pair in pairs:
        for start in range(0, len(pair.rois), LESIONS):
            parts.append(copy(pair))
            parts[-1].rois = pair.rois[start : start + LESIONS]
    return features(parts, scan_of)


def agreement(raw, corrected, wanted):
    """The median feature's fall in error, how many have a CCC over 0.9, and how many got worse."""
    falls = (raw - wanted).abs().mean() / (corrected - wanted).abs().mean()
    covariance = ((corrected - corrected.mean()) * (wanted - wanted.mean())).mean()
    spread = corrected.var(ddof=0) + wanted.var(ddof=0) + (corrected.mean() - wanted.mean()) ** 2
    return float(falls.median()), int((2 * covariance / spread > 0.9).sum()), int((falls < 1).sum())


def texture_kept(shifts, full_dose_shifts):
    """How far a planted texture moves the median feature, over how far it does at full dose."""
    return float((shifts.mean() / full_dose_shifts.mean()).median())
